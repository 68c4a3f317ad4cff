// The panel that tells all that is known of the selection: one rank, a class, or any other ranks.

const SHELL_WORD = /^[\w@%+=:,./-]+$/;

class Details {
  constructor(report, view, traces, search, select) {
    Object.assign(this, { report, view, traces, search, select });
  }

  show(selection) {
    this.selection = selection;
    this.rank = onlyRank(selection);
    byId("details").scrollTop = 0;
    if (isEmpty(selection)) {
      fill(byId("selected"), this.search.active ? "Nothing matches" : "Nothing is selected");
      fill(byId("details"), el("p", "quiet", "Click a rank, a class or a wait to see its details here."));
      return;
    }
    const classes = this.view.classes.filter((rankClass) => overlap(rankClass.members, selection));
    const inOneClass = classes.length === 1 && sizeOf(intersect(classes[0].members, selection)) === sizeOf(selection);
    fill(byId("selected"), who(selection, 4), " ", el("span", "where", this.where()));
    fill(byId("details"), inOneClass ? this.oneClass(classes[0]) : this.severalClasses(classes), this.allRanks());
  }

  where() {
    const { hosts } = this.report;
    if (this.rank !== undefined) return hosts.whereIs(this.rank);
    const names = hosts.namesOf(this.selection);
    if (names.length > 2) return `on ${count(names.length, "host")}`;
    return names.length ? `on ${names.join(", ")}` : "";
  }

  oneClass(rankClass) {
    const { representative } = rankClass;
    const ownProcess = representative?.rank === null || contains(this.selection, representative?.rank);
    // Threads and workers were read on the representative. Say so, unless it is the whole selection.
    const source = ownProcess && sizeOf(this.selection) === 1 ? "" : ` of ${representative?.name}`;
    const frames = this.ownStack() ?? rankClass.frames;
    const site = frames.includes(rankClass.site) ? rankClass.site : siteOf(frames, rankClass);
    const locals = site === rankClass.site ? rankClass.locals : "";
    const notes = rankClass.details.map((detail) => this.detail(detail));
    const unselected = sizeOf(rankClass.members) - sizeOf(this.selection);
    const others = unselected > 0 && el("span", "quiet", `with ${count(unselected, "other")}`);
    return [
      classChip(rankClass, this.select, others),
      site && el("div", "excerpt", frameRow(site, { locals })),
      ownProcess && notes,
      this.facts(),
      this.command(rankClass, ownProcess),
      titled("Stack", stackRows(frames, { matches: this.search.frames })),
      !ownProcess && titled(`From the class${source}`, notes),
      titled(`Other threads${source}`, this.helpers(rankClass.threads)),
      titled(`Child processes${source}`, this.helpers(rankClass.children)),
    ];
  }

  severalClasses(classes) {
    const row = (rankClass) => {
      const ranks = el("span", "ranks quiet", who(intersect(rankClass.members, this.selection), 3));
      return el("div", "", classChip(rankClass, this.select, ranks));
    };
    const suspect = !classes.length && overlap(this.selection, this.report.suspects);
    return [
      suspect && el("p", "suspect", `Suspect: ${who(intersect(this.selection, this.report.suspects))}`),
      !classes.length && el("p", "quiet", `There is no stack for ${who(this.selection)}.`),
      paged(classes, LISTED_CLASSES, ["more class", "more classes"], row),
      this.facts(),
    ];
  }

  // The ranks of a class that runs are at different lines.
  ownStack() {
    if (this.rank === undefined) return undefined;
    const own = this.traces.filter((trace) => !trace.thread && contains(trace.members, this.rank));
    return (own.find((trace) => trace.latest) ?? own[0])?.frames;
  }

  detail(detail) {
    const { text, location, locals } = detail;
    const marked = this.search.findsDetail(detail);
    return [
      el("p", "note", prose(text)),
      location && el("div", "excerpt", frameRow(location, { locals, marked })),
    ];
  }

  facts() {
    const { report, selection, select } = this;
    const steps = report.steps.filter((step) => overlap(step.members, selection));
    const stepRow = (step) => el("p", "", el("code", "values", step.label), " on ", ranksLink(step.members, select, 3));
    const waitsOf = report.waits.filter((wait) => overlap(wait.waiter, selection));
    const waitsOn = report.waits.filter((wait) => overlap(wait.awaited, selection) && !waitsOf.includes(wait));
    const waitRows = (waits) => paged(waits, 4, ["more wait"], (wait) => waitRow(wait, select));
    const ofLastSample = [
      titled("Waits for", waitRows(waitsOf)),
      titled("Holds up", waitRows(waitsOn)),
      titled("Step", paged(steps, 3, ["more value"], stepRow)),
    ];
    return [
      !this.view.sample && ofLastSample,
      titled("Locals that differ", localTables(this.view, selection, report.suspects, select)),
    ];
  }

  command(rankClass, ownProcess) {
    if (!rankClass.readable) return null;
    if (ownProcess && rankClass.command) {
      const { name, program } = rankClass.representative;
      return titled(`Look deeper at ${name}${program && ` (${program})`}`, copyable(rankClass.command));
    }
    const rank = firstRank(this.selection);
    const command = commandFor(this.report, rank);
    return titled(`Look deeper at rank ${rank}`, command && copyable(command));
  }

  helpers(helpers) {
    const row = (helper) => {
      const summary = helper.doing ? `${helper.name}: ${helper.doing}` : helper.name;
      const rows = () => stackRows(helper.frames, { matches: this.search.frames });
      return disclosure(helper.idle ? "quiet" : "", summary, rows, this.search.findsHelper(helper));
    };
    const weight = (helper) => (this.search.findsHelper(helper) ? -1 : Number(helper.idle));
    const ordered = helpers.toSorted((a, b) => weight(a) - weight(b));
    return paged(ordered, 8, ["more", "more"], row);
  }

  // The whole list, where the title had to cut it.
  allRanks() {
    const { spans, unranked } = this.selection;
    if (spans.length <= 4 && unranked.length <= 4) return null;
    const list = () => el("p", "ranks all-ranks", [spansText(spans), ...unranked].filter(Boolean).join(", "));
    return el("section", "", disclosure("", `List all ${thousands(sizeOf(this.selection))}`, list));
  }
}

// The innermost frame of the user's own code.
function siteOf(frames, rankClass) {
  return frames.findLast((location) => !location.library && !location.note) ?? rankClass.site;
}

// The command that looks deeper at any rank, or "". A host name that the shell could take for code gets none.
function commandFor(report, rank) {
  const { text, host: hostMark, pid: pidMark } = report.commandTemplate;
  const host = report.hosts.nameOf(rank);
  const pid = report.hosts.pidOf(rank);
  if (!pid) return "";
  if (text.includes(hostMark) && !SHELL_WORD.test(host)) return "";
  return text.replaceAll(pidMark, pid).replaceAll(hostMark, host);
}
