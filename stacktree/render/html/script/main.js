// Holds the selection, and ties the controls to the map, the tree and the details.

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

class Explorer {
  constructor(report) {
    this.report = report;
    this.selection = NOBODY;
    this.select = this.select.bind(this);
    showVerdict(report.verdict);
    offerControls(report);
    writeControls(report.options);
    this.defaults = readControls();
    this.map = new RankMap(report, this.select);
    showWaits(report, this.select);
    showCollectives(report, this.select, (call) => this.showOnMap(call));
    this.listen();
    this.followLink();
  }

  listen() {
    const redrawMap = () => this.map.layOut();
    byId("search").oninput = debounced(() => this.onSearch());
    byId("sample").onchange = () => this.onSample();
    byId("colour").onchange = () => this.onControl(() => this.showMap());
    byId("tree-controls").onchange = () => this.onControl(() => this.showTree(OPENING.start));
    byId("expand").onclick = () => this.showTree(OPENING.expanded);
    byId("collapse").onclick = () => this.showTree(OPENING.collapsed);
    byId("sheet").onclick = () => openSheet(!byId("panel").classList.contains("open"));
    byId("theme").onclick = () => {
      switchTheme();
      redrawMap();
    };
    systemIsDark.onchange = redrawMap;
    window.onresize = debounced(redrawMap);
    window.onhashchange = () => this.followLink();
    document.onkeydown = focusSearchOnSlash;
  }

  followLink() {
    const link = readLink();
    writeControls({ ...this.defaults, ...link });
    this.readView();
    this.selection = linkedSelection(link, this.view.classes, this.report.size);
    if (isEmpty(this.selection)) this.selection = this.firstChoice();
    else openSheet(true);
    this.showAll();
  }

  // Works out all that follows from the controls.
  readView() {
    const { report } = this;
    this.controls = readControls();
    const sample = Number(this.controls.sample);
    // A sample has a view of its own only if it differs from the last.
    this.view = report.views.find((view) => view.sample === sample) ?? report.views[0];
    this.traces = tracesOfSample(this.view, sample);
    this.search = new Search(report, this.controls.search);
    this.found = this.search.active ? this.search.inJob(this.traces, report.collectives) : null;
  }

  // What is selected when the user has not chosen: what the search found, or else the first suspects.
  firstChoice() {
    if (this.found) return this.found;
    const [first] = this.view.classes;
    if (first?.suspect) return first.members;
    if (!isEmpty(this.report.suspects)) return this.report.suspects;
    return first?.members ?? NOBODY;
  }

  onSearch() {
    this.readView();
    this.selection = this.firstChoice();
    this.showAll();
    if (this.found) openSheet(true);
    this.saveLink();
  }

  // Selected ranks stay selected. A selected class may not exist in another sample.
  onSample() {
    const wasClass = this.selectsClass();
    this.readView();
    if (wasClass && onlyRank(this.selection) === undefined) this.selection = this.firstChoice();
    this.showAll();
    this.saveLink();
  }

  onControl(show) {
    this.controls = readControls();
    show();
    this.saveLink();
  }

  select(members) {
    const litBefore = this.lit();
    this.selection = members;
    if (this.lit() !== litBefore) this.showMap();
    if (this.controls.onlySelection) this.showTree(OPENING.start);
    this.showSelection();
    openSheet(true);
    this.saveLink();
  }

  showOnMap(call) {
    byId("colour").value = `call${this.report.collectives.indexOf(call)}`;
    this.onControl(() => this.showMap());
    byId("ranks").scrollIntoView({ block: "nearest" });
  }

  saveLink() {
    writeLink(this.selection, this.view.classes, this.defaults);
  }

  selectsClass() {
    return this.view.classes.some((rankClass) => rankClass.members === this.selection);
  }

  // The ranks that the map does not fade, or null for all. One rank has its ring, and a class its colour.
  lit() {
    if (this.found) return this.found;
    const showsAnyway = sizeOf(this.selection) < 2 || this.selectsClass() || this.selection === this.report.suspects;
    return showsAnyway ? null : this.selection;
  }

  showAll() {
    const { found } = this;
    let outcome = "";
    if (found) outcome = isEmpty(found) ? "Nothing matches." : `Only ${who(found, 4)}.`;
    byId("matches").textContent = outcome;
    const classes = this.view.classes.filter((rankClass) => !found || overlap(rankClass.members, found));
    showClassList(classes, this.select);
    this.showMap();
    this.showTree(OPENING.start);
    this.showSelection();
  }

  showMap() {
    const colouring = new Colouring(this.controls.colour, this.report, this.view);
    colouring.showLegend(this.select);
    this.map.show(this.view, colouring, this.lit());
  }

  showTree(opening) {
    const stacks = chooseStacks(this.traces, this.controls, this.search, this.selection);
    new TreeView(this.controls, this.search, this.select, opening).show(stacks);
  }

  showSelection() {
    new Details(this.report, this.view, this.traces, this.search, this.select).show(this.selection);
    markSelection(this.selection);
    this.map.markSelection(this.selection);
  }
}

// A control that could change nothing is not offered.
function offerControls(report) {
  const { traces } = report.views[0];
  const offer = (id, useful) => (byId(id).closest("label").hidden = !useful);
  for (let sample = 1; sample <= report.sampleCount; sample++) byId("sample").append(new Option(sample));
  offer("sample", report.sampleCount > 1);
  offer("allThreads", traces.some((trace) => trace.thread));
  for (const id of ["focus", "hide"]) {
    offer(id, report.options[id]);
    byId(id).nextElementSibling.textContent = report.options[id];
  }
  const colour = byId("colour");
  if (report.steps.length) colour.append(new Option("step", "step"));
  if (report.collectives.length) colour.append(new Option("group", "group"));
  for (const [index, call] of report.collectives.entries()) {
    colour.append(new Option(`${call.title}, ${call.group}`, `call${index}`));
  }
  offer("colour", colour.length > 1);
  byId("call-tree").hidden = !report.hasStacks;
  byId("ranks").hidden = !report.size && !report.views[0].classes.length;
}

// On a narrow screen, the details are a sheet at the bottom.
function openSheet(open) {
  byId("panel").classList.toggle("open", open);
  byId("sheet").textContent = open ? "Hide" : "Details";
  byId("sheet").setAttribute("aria-expanded", open);
}

function switchTheme() {
  const { style } = document.documentElement;
  const dark = style.colorScheme ? style.colorScheme === "dark" : systemIsDark.matches;
  style.colorScheme = dark ? "light" : "dark";
}

function focusSearchOnSlash(event) {
  if (event.key !== "/" || event.target === byId("search") || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  byId("search").focus();
}

function showFallback(shown) {
  byId("fallback").hidden = !shown;
  document.querySelector("main").hidden = shown;
}

async function start() {
  showFallback(false);
  try {
    new Explorer(await loadReport());
  } catch (error) {
    showFallback(true);
    throw error;
  }
}

start();
