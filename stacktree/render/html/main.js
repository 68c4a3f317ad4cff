// Ties the controls to the map, the tree and the classes.

const OPEN_BRANCHES = { start: { budget: 24 }, expanded: { budget: 400, everywhere: true }, collapsed: { budget: 0 } };

class Explorer {
  constructor(report) {
    this.report = report;
    this.chosen = report.classes[0];
    this.choose = this.choose.bind(this);
    this.map = new RankMap(report, this.choose);
    showVerdict(report.verdict);
    showClass(this.chosen);
    this.showLegend();
    this.setControls(report.options);
    this.listen();
    this.update();
  }

  showLegend() {
    const { classes } = this.report;
    const coloured = classes.filter((each) => each.letter);
    const plain = classes.filter((each) => !each.letter);
    const others = [...groupBy(plain, (each) => each.suspect)].map(([suspect, rest]) => {
      const size = count(rest.length, "other class", "other classes");
      return el("span", "chip", classKey(rest[0]), size, suspect && " (suspect)");
    });
    byId("legend").append(...coloured.map((each) => classChip(each, this.choose)), ...others);
  }

  setControls(options) {
    for (let sample = 1; sample <= this.report.sampleCount; sample++) byId("sample").append(new Option(sample));
    for (const id of ["by", "sample", "search"]) byId(id).value = options[id];
    for (const id of ["allThreads", "fullStacks"]) byId(id).checked = options[id];
    // A control that could change nothing is not offered.
    byId("allThreads").parentElement.hidden = !this.report.traces.some((trace) => trace.thread);
    byId("sample").parentElement.hidden = this.report.sampleCount < 2;
  }

  listen() {
    const redraw = () => this.map.draw(this.lit);
    byId("controls").onchange = () => this.update();
    byId("search").oninput = whenQuiet(() => this.update());
    byId("expand").onclick = () => this.showTree(OPEN_BRANCHES.expanded);
    byId("collapse").onclick = () => this.showTree(OPEN_BRANCHES.collapsed);
    byId("theme").onclick = () => {
      switchTheme();
      redraw();
    };
    systemIsDark.onchange = window.onresize = whenQuiet(redraw);
    document.onkeydown = focusSearchOnSlash;
  }

  choose(rankClass) {
    this.chosen = rankClass;
    showClass(rankClass);
    if (byId("focus").checked) this.narrow();
  }

  update() {
    this.search = interpretSearch(this.report, byId("search").value);
    const listed = (each) => sizeOf(found(this.search, each.group, each.frames, each.label));
    const classes = this.report.classes.filter(listed);
    if (classes.length && !classes.includes(this.chosen)) showClass((this.chosen = classes[0]));
    showClassList(classes, () => this.chosen, this.choose);
    this.narrow();
  }

  narrow() {
    this.view = this.readControls();
    this.stacks = chooseStacks(this.report, this.view);
    this.lit = this.search.active || this.view.only ? this.matchingRanks() : null;
    byId("matches").textContent = !this.lit ? "" : sizeOf(this.lit) ? `Only ${who(this.lit)}.` : "Nothing matches.";
    this.showTree(OPEN_BRANCHES.start);
    this.map.draw(this.lit);
  }

  // A dead or unreached rank has no stack, but can still be looked for.
  matchingRanks() {
    const classes = this.view.only ? [this.view.only] : this.report.classes;
    const stackless = classes.filter((each) => !each.frames.length);
    const groups = stackless.map((each) => found(this.search, each.group, [], each.label));
    return union([...groups, ...this.stacks.map((stack) => stack.group)]);
  }

  readControls() {
    return {
      search: this.search,
      by: byId("by").value,
      sample: Number(byId("sample").value),
      libraries: byId("libraries").value,
      allThreads: byId("allThreads").checked,
      fullStacks: byId("fullStacks").checked,
      only: byId("focus").checked ? this.chosen : null,
    };
  }

  showTree(openBranches) {
    const inspect = (rankClass) => {
      this.choose(rankClass);
      byId("class").firstChild.scrollIntoView({ block: "nearest" });
    };
    new TreeView(this.view, inspect, openBranches).show(this.stacks);
  }
}

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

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

// Once for a burst of events, such as typing.
function whenQuiet(action) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, 120);
  };
}

async function start() {
  const showFallback = (shown) => {
    byId("fallback").hidden = !shown;
    document.querySelector("main").hidden = shown;
  };
  showFallback(false);
  try {
    new Explorer(await loadReport());
  } catch (error) {
    showFallback(true);
    throw error;
  }
}

start();
