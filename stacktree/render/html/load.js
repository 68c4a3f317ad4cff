// Unpacks what data.py wrote, and turns its indices back into references.

async function loadReport() {
  const packed = Uint8Array.from(atob(byId("data").textContent), (char) => char.charCodeAt(0));
  const data = await new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  const groups = data.groups.map(unpackGroup);
  const locations = data.locations.map(withKeys);
  const classes = data.classes.map((each) => unpackClass(each, groups, locations));
  const traces = data.traces.map((each) => unpackTrace(each, groups, locations, classes));
  markLatest(traces);
  const classOf = classByRank(classes);
  const hosts = unpackHosts(data.hosts, classOf);
  return { ...data, locations, classes, traces: traces.sort(leadingFirst), classOf, hosts };
}

// Frames with equal keys merge in the tree, wherever they were installed.
function withKeys(location) {
  const functionKey = `${location.path}\n${location.name}`;
  return { ...location, functionKey, lineKey: `${functionKey}\n${location.line}` };
}

function unpackClass(packed, groups, locations) {
  const stack = (frames) => frames.map((at) => locations[at]);
  const strand = (each) => ({ ...each, frames: stack(each.frames) });
  return {
    ...packed,
    group: groups[packed.group],
    frames: stack(packed.frames),
    site: locations[packed.site],
    details: packed.details.map(([text, at, values]) => ({ text, location: locations[at], values })),
    threads: packed.threads.map(strand),
    children: packed.children.map(strand),
  };
}

function unpackTrace(packed, groups, locations, classes) {
  const note = { name: packed.thread, file: "", path: "", line: 0, source: "", library: false, note: true };
  return {
    ...packed,
    group: groups[packed.group],
    frames: packed.frames.map((at) => locations[at]),
    classIndex: packed.rankClass,
    rankClass: classes[packed.rankClass],
    threadNote: packed.thread && withKeys(note),
  };
}

// A class is named after what its ranks did last, which says nothing of their earlier stacks.
function markLatest(traces) {
  const lastSample = new Map();
  for (const { rankClass, samples } of traces) {
    lastSample.set(rankClass, Math.max(lastSample.get(rankClass) ?? 0, samples.at(-1)));
  }
  for (const trace of traces) trace.latest = trace.samples.at(-1) === lastSample.get(trace.rankClass);
}

// Branches appear in the order of their first stack.
function leadingFirst(a, b) {
  return !b.thread - !a.thread || !a.rankClass.letter - !b.rankClass.letter || a.classIndex - b.classIndex;
}

function classByRank(classes) {
  const size = classes.reduce((most, { group }) => Math.max(most, (group.spans.at(-1)?.[1] ?? -1) + 1), 0);
  const classOf = new Array(size).fill(undefined);
  for (const rankClass of classes) {
    for (const [first, last] of rankClass.group.spans) classOf.fill(rankClass, first, last + 1);
  }
  return classOf;
}

function unpackHosts({ names, sizes, silent, ranks: steps }, classOf) {
  const ranks = runningTotals(steps);
  const unanswered = new Set(silent);
  let end = 0;
  const hosts = names.map((name, at) => host(name, ranks.subarray(end, (end += sizes[at])), unanswered.has(at)));
  const placed = new Uint8Array(classOf.length);
  for (const rank of ranks) placed[rank] = 1;
  const unplaced = [];
  classOf.forEach((rankClass, rank) => rankClass && !placed[rank] && unplaced.push(rank));
  hosts.sort((a, b) => (a.ranks[0] ?? 2 ** 31) - (b.ranks[0] ?? 2 ** 31)); // by name, node10 would precede node2
  return [...hosts, host("", Int32Array.from(unplaced), false)].filter((each) => each.ranks.length || each.silent);
}

function host(name, ranks, silent) {
  return { name, label: name || "unknown host", ranks, silent };
}
