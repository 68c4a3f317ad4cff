// Sets of processes, called members as in the Python code: {spans, unranked}.
// Spans are sorted [first, last] pairs of ranks that do not touch. Processes of unknown rank go by a name.

const NOBODY = { spans: [], unranked: [] };

function membersOfSpans(spans, unranked = []) {
  const joined = [];
  for (const [first, last] of spans.sort((a, b) => a[0] - b[0])) {
    const previous = joined.at(-1);
    if (previous && first <= previous[1] + 1) previous[1] = Math.max(previous[1], last);
    else joined.push([first, last]);
  }
  return { spans: joined, unranked };
}

// From a list of ranks and names.
function membersOf(processes) {
  const ranks = processes.filter((process) => typeof process === "number");
  const names = processes.filter((process) => typeof process === "string");
  const spans = ranks.map((rank) => [rank, rank]);
  return membersOfSpans(spans, names);
}

function union(sets) {
  const distinct = [...new Set(sets)].filter((members) => !isEmpty(members));
  if (distinct.length === 0) return NOBODY;
  if (distinct.length === 1) return distinct[0];
  const spans = distinct.flatMap((members) => members.spans);
  const names = new Set(distinct.flatMap((members) => members.unranked));
  return membersOfSpans(spans, [...names]);
}

// The index of the first span that does not end below `rank`.
function spanReaching(spans, rank) {
  let low = 0;
  let high = spans.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (spans[middle][1] < rank) low = middle + 1;
    else high = middle;
  }
  return low;
}

// `process` is a rank or a name.
function contains(members, process) {
  if (typeof process === "string") return members.unranked.includes(process);
  const span = members.spans[spanReaching(members.spans, process)];
  return span !== undefined && span[0] <= process;
}

function intersect(members, others) {
  if (members === others) return members;
  if (members.spans.length > others.spans.length) return intersect(others, members);
  const spans = [];
  for (const [first, last] of members.spans) {
    let index = spanReaching(others.spans, first);
    while (index < others.spans.length && others.spans[index][0] <= last) {
      const [otherFirst, otherLast] = others.spans[index++];
      spans.push([Math.max(first, otherFirst), Math.min(last, otherLast)]);
    }
  }
  return { spans, unranked: members.unranked.filter((name) => others.unranked.includes(name)) };
}

function overlap(members, others) {
  return !isEmpty(intersect(members, others));
}

function isEmpty(members) {
  return !members.spans.length && !members.unranked.length;
}

function sizeOf(members) {
  let size = members.unranked.length;
  for (const [first, last] of members.spans) size += last - first + 1;
  return size;
}

function* ranksOf(members) {
  for (const [first, last] of members.spans) {
    for (let rank = first; rank <= last; rank++) yield rank;
  }
}

function firstRank(members) {
  return members.spans[0]?.[0];
}

// The rank, if `members` is just one rank.
function onlyRank(members) {
  return sizeOf(members) === 1 ? firstRank(members) : undefined;
}

// For each rank below `size`, the index of the last item that has it among its members, or -1.
function indexByRank(items, size) {
  const indices = new Int32Array(size).fill(-1);
  items.forEach((item, index) => {
    for (const [first, last] of item.members.spans) indices.fill(index, first, last + 1);
  });
  return indices;
}

// The members that "0-2,4" stands for, or null for any other text.
function parseRanks(text) {
  const spans = [];
  for (const part of text.split(",")) {
    const match = part.match(/^\s*(\d+)\s*(?:-\s*(\d+)\s*)?$/);
    if (!match) return null;
    const first = Number(match[1]);
    const last = Number(match[2] ?? first);
    if (last < first) return null;
    spans.push([first, last]);
  }
  return membersOfSpans(spans);
}

// "0-2,4"
function spansText(spans) {
  return spans.map(([first, last]) => (first === last ? first : `${first}-${last}`)).join(",");
}

// "rank 3", or "ranks 0-2,4,… (512)" with at most `limit` spans.
function who(members, limit = 6) {
  const size = sizeOf(members);
  const parts = members.unranked.slice(0, limit);
  if (members.spans.length) {
    const noun = size - members.unranked.length === 1 ? "rank" : "ranks";
    parts.unshift(`${noun} ${spansText(members.spans.slice(0, limit))}`);
  }
  const text = parts.join(", ");
  if (members.spans.length > limit || members.unranked.length > limit) return `${text},… (${thousands(size)})`;
  return size > 8 ? `${text} (${thousands(size)})` : text;
}
