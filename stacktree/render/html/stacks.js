// Frames as rows, and the choice of stacks that the controls and the search make.

const LONGEST_STACK = 40;

function place({ path, line }) {
  const name = path.slice(path.lastIndexOf("/") + 1);
  return line ? `${name}:${line}` : name;
}

function frameRow(location, { values = "", marked = false } = {}) {
  const code = [location.source, values && el("span", "values", ` ${values}`)].filter(Boolean);
  const row = el("div", "frame",
    el("span", "name", location.note ? `[${location.name}]` : location.name), " ",
    el("span", "place", place(location)), " ",
    code.length && el("span", "source", code));
  row.classList.toggle("library", location.library);
  row.classList.toggle("match", marked);
  row.title = location.line ? `${location.file}:${location.line}` : location.file;
  return row;
}

// Runs of library frames are folded, and so is the middle of a very deep stack. A match never is.
function stackRows(frames, { fold = true, matches = new Set() } = {}) {
  const row = (location) => frameRow(location, { marked: matches.has(location) });
  const deep = (at) => at >= LONGEST_STACK / 4 && at < frames.length - (LONGEST_STACK * 3) / 4;
  const matchesInDepth = new Set(frames.flatMap((each, at) => (matches.has(each) ? [at] : [])).slice(-LONGEST_STACK));
  const foldable = (at) =>
    at < frames.length - 1 && !matchesInDepth.has(at) && (deep(at) || (fold && frames[at].library && !frames[at].note));
  const rows = [];
  for (let start = 0, end = 1; start < frames.length; start = end++) {
    while (foldable(start) && foldable(end)) end++;
    const run = frames.slice(start, end);
    rows.push(run.length === 1 ? row(run[0]) : foldRow(run, row));
  }
  return rows;
}

function foldRow(run, row) {
  const opener = reveal(foldLabel(run), () => paged(run, 200, ["more frame"], row));
  opener.classList.add("fold");
  return opener;
}

function foldLabel(run) {
  const origins = [...new Set(run.map(({ path }) => path.split("/").at(path[0] === "/" ? -1 : 0)))].filter(Boolean);
  const names = origins.slice(0, 3).join(", ") + (origins.length > 3 ? ", …" : "");
  const size = count(run.length, run.every((location) => location.library) ? "library frame" : "frame");
  return names ? `… ${size} in ${names}` : `… ${size}`;
}

// What the text in the search box stands for: ranks, or else hosts and frames.
function interpretSearch(report, typed) {
  const text = typed.trim().toLowerCase();
  const spans = parseRanks(text);
  if (!text || spans) return { active: Boolean(text), spans: spans ?? [], frames: new Set(), names: () => false };
  const has = (name) => name.toLowerCase().includes(text);
  const exact = report.hosts.filter((host) => host.name.toLowerCase() === text); // gpu1 is not gpu10
  const hosts = exact.length ? exact : report.hosts.filter((host) => has(host.name));
  return {
    active: true,
    spans: joinSpans(hosts.flatMap((host) => Array.from(host.ranks, (rank) => [rank, rank]))),
    frames: new Set(report.locations.filter((each) => has(`${each.file}:${each.line} ${each.name} ${each.source}`))),
    names: has,
  };
}

// The members of a trace or a class that the search finds.
function found(search, group, frames, name) {
  if (!search.active || search.names(name) || frames.some((location) => search.frames.has(location))) return group;
  return { ...intersect(group, search.spans), unranked: group.unranked.filter(search.names) };
}

function chooseStacks(report, view) {
  const wanted = (trace) =>
    (view.allThreads || !trace.thread) &&
    (!view.sample || trace.samples.includes(view.sample - 1)) &&
    (!view.only || trace.rankClass === view.only);
  const stackOf = (trace) => ({
    frames: shownFrames(trace, view),
    group: found(view.search, trace.group, trace.frames, `${trace.rankClass.label} ${trace.thread}`),
    rankClass: trace.rankClass,
    otherThread: Boolean(trace.thread),
    latest: trace.latest,
  });
  return report.traces.filter(wanted).map(stackOf).filter((stack) => sizeOf(stack.group));
}

function shownFrames(trace, { fullStacks, libraries, search }) {
  const wanted = (location, at) =>
    search.frames.has(location) ||
    ((fullStacks || at < trace.shown || trace.frames.slice(at).some((deeper) => search.frames.has(deeper))) &&
      !(libraries === "hidden" && location.library));
  return [...(trace.threadNote ? [trace.threadNote] : []), ...trace.frames.filter(wanted)];
}
