// Groups of processes: {spans, unranked}, where spans are sorted [first, last] pairs that do not touch.

function runningTotals(steps) {
  let total = 0;
  return Int32Array.from(steps, (step) => (total += step));
}

function unpackGroup({ spans, unranked }) {
  const ends = runningTotals(spans);
  return { spans: Array.from({ length: ends.length / 2 }, (_, at) => [ends[2 * at], ends[2 * at + 1]]), unranked };
}

function joinSpans(spans) {
  const joined = [];
  for (const [first, last] of spans.sort((a, b) => a[0] - b[0])) {
    const previous = joined.at(-1);
    if (previous && first <= previous[1] + 1) previous[1] = Math.max(previous[1], last);
    else joined.push([first, last]);
  }
  return joined;
}

function union(groups) {
  const distinct = [...new Set(groups)];
  if (distinct.length === 1) return distinct[0];
  const unranked = [...new Set(distinct.flatMap((group) => group.unranked))];
  return { spans: joinSpans(distinct.flatMap((group) => group.spans)), unranked };
}

// The index of the first span that does not end below `rank`.
function spanReaching(spans, rank) {
  let [low, high] = [0, spans.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (spans[middle][1] < rank) low = middle + 1;
    else high = middle;
  }
  return low;
}

function intersect(group, wanted) {
  const spans = [];
  for (const [first, last] of group.spans) {
    for (let at = spanReaching(wanted, first); at < wanted.length && wanted[at][0] <= last; at++) {
      spans.push([Math.max(first, wanted[at][0]), Math.min(last, wanted[at][1])]);
    }
  }
  return { spans, unranked: [] };
}

function sizeOf(group) {
  return group.spans.reduce((size, [first, last]) => size + last - first + 1, group.unranked.length);
}

// "ranks 0-2,4", or null for any other text.
function parseRanks(text) {
  const parts = text.replace(/^ranks?/, "").split(",").map((part) => part.match(/^\s*(\d+)\s*(?:-\s*(\d+)\s*)?$/));
  return parts.every(Boolean) ? joinSpans(parts.map(([, first, last]) => [+first, +(last ?? first)])) : null;
}

function who(group, limit = 6) {
  const size = sizeOf(group);
  const spans = group.spans.slice(0, limit).map(([first, last]) => (first === last ? first : `${first}-${last}`));
  const ranks = spans.length ? [`${size - group.unranked.length === 1 ? "rank" : "ranks"} ${spans.join(",")}`] : [];
  const cut = group.spans.length > limit || group.unranked.length > limit;
  const text = [...ranks, ...group.unranked.slice(0, limit)].join(", ") + (cut ? ",…" : "");
  return size > 8 || cut ? `${text} (${thousands(size)})` : text;
}
