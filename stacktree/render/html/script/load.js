// Unpacks what data.py wrote, and turns its indices back into references.

async function loadReport() {
  const data = await readData();
  const tables = {
    members: data.memberSets.map(unpackMembers),
    locations: data.locations.map(withKeys),
  };
  const views = data.views.map((view) => unpackView(view, tables, data.size));
  return {
    ...data,
    locations: tables.locations,
    views,
    seen: tables.members[data.seen],
    suspects: tables.members[data.suspects],
    hosts: new Hosts(data.hosts, data.size),
    waits: data.waits.map((wait) => withMembers(wait, tables, "waiter", "awaited")),
    waitNodes: data.waitGraph.nodes.map((node) => withMembers(node, tables, "members")),
    collectives: data.collectives.map((call) => unpackCollective(call, tables)),
    steps: data.steps.map((step) => withMembers(step, tables, "members")),
  };
}

function readData() {
  const text = atob(byId("data").textContent);
  const packed = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) packed[index] = text.charCodeAt(index);
  const unpacked = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(unpacked).json();
}

function runningTotals(differences, ArrayType = Int32Array) {
  const totals = new ArrayType(differences.length);
  let total = 0;
  for (let index = 0; index < differences.length; index++) {
    total += differences[index];
    totals[index] = total;
  }
  return totals;
}

function unpackMembers(packed) {
  const ends = runningTotals(packed.spans);
  const spans = [];
  for (let index = 0; index < ends.length; index += 2) spans.push([ends[index], ends[index + 1]]);
  return { spans, unranked: packed.unranked };
}

// A copy in which these keys hold members in place of indices.
function withMembers(packed, tables, ...keys) {
  const unpacked = { ...packed };
  for (const key of keys) unpacked[key] = tables.members[packed[key]];
  return unpacked;
}

// Frames with equal keys merge in the tree, wherever they were installed.
function withKeys(location) {
  const functionKey = `${location.path}\n${location.name}`;
  return { ...location, functionKey, lineKey: `${functionKey}\n${location.line}` };
}

// A row that stands among frames and is none.
function noteLocation(text) {
  return withKeys({ name: text, file: "", path: "", line: 0, source: "", library: false, note: true });
}

function unpackCollective(packed, tables) {
  const call = withMembers(packed, tables, "members", "entered", "missing");
  return { ...call, site: tables.locations[packed.site] };
}

// A view is the classes, stacks and locals of one sample. The first is the last sample's, with the stacks of all.
function unpackView(packed, tables, size) {
  const classes = packed.classes.map((rankClass) => unpackClass(rankClass, tables));
  const traces = packed.traces.map((trace) => unpackTrace(trace, tables, classes));
  markLatest(traces);
  let classIndices;
  function classOf(rank) {
    classIndices ??= indexByRank(classes, size);
    return classes[classIndices[rank]];
  }
  let localValues;
  function locals() {
    localValues ??= packed.locals.map((local) => new LocalValues(local));
    return localValues;
  }
  return { sample: packed.sample, classes, classOf, traces: traces.sort(leadingFirst), locals };
}

function unpackClass(packed, tables) {
  const stack = (frames) => frames.map((index) => tables.locations[index]);
  const helper = (packedHelper) => ({ ...packedHelper, frames: stack(packedHelper.frames) });
  return {
    ...packed,
    members: tables.members[packed.members],
    frames: stack(packed.frames),
    site: tables.locations[packed.site],
    details: packed.details.map((detail) => ({ ...detail, location: tables.locations[detail.location] })),
    threads: packed.threads.map(helper),
    children: packed.children.map(helper),
  };
}

function unpackTrace(packed, tables, classes) {
  return {
    ...packed,
    members: tables.members[packed.members],
    frames: packed.frames.map((index) => tables.locations[index]),
    rankClass: classes[packed.classIndex],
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

// Branches appear in the order of their first stack: other threads last, and classes with a letter first.
function leadingFirst(a, b) {
  const byThread = Boolean(a.thread) - Boolean(b.thread);
  const byLetter = Boolean(b.rankClass.letter) - Boolean(a.rankClass.letter);
  return byThread || byLetter || a.classIndex - b.classIndex;
}
