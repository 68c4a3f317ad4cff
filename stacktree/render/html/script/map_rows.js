// The rows of the map: {label, host, ranks, order}.
// A rank keeps its place when others are missing, so a stride stays a stripe.

const LONGEST_ROW = 32;
const USUAL_ROW = 8; // where no host is known
const MOST_RANKS_WITH_EMPTY_ROWS = 65536;
const NO_RANK = -1; // a slot whose rank is in another row

function mapRows(report) {
  const { hosts, size } = report;
  const shorten = hostNameShortener(hosts.list.map((host) => host.name));
  const shown = hosts.list.filter((host) => host.ranks.length || host.silent);
  const placed = hosts.indexOfRank.map((index) => index >= 0);
  const complete = !placed.includes(0);
  const slotsOf = complete ? (host) => host.ranks : slotFinder(shown, placed);
  const rows = [];
  let rowLength = 0;
  for (const host of shown) {
    const ranks = slotsOf(host);
    for (let start = 0; start === 0 || start < ranks.length; start += LONGEST_ROW) {
      const part = ranks.length > LONGEST_ROW ? ranks.subarray(start, start + LONGEST_ROW) : ranks;
      rows.push({ label: shorten(host.name), host, ranks: part, order: ranks[0] ?? size });
      rowLength = Math.max(rowLength, part.length);
    }
  }
  const hostless = complete ? [] : rowsWithoutHost(report, placed, rowLength || USUAL_ROW);
  // By rank: by name, node10 would come before node2.
  return rows.concat(hostless).sort((a, b) => a.order - b.order);
}

// A function that returns a host's ranks with the gaps that its launcher's pattern implies, and marks those placed.
function slotFinder(hosts, placed) {
  const occupied = hosts.filter((host) => host.ranks.length);
  const pattern = blockPattern(occupied) ?? cyclicPattern(occupied, placed.length);
  return (host) => {
    if (!pattern || !host.ranks.length) return host.ranks;
    const ranks = pattern(host).filter((rank) => rank < placed.length);
    for (const rank of ranks) placed[rank] = 1;
    return ranks;
  };
}

// If each host has a block of neighbouring ranks, a function that returns a host's whole block.
function blockPattern(hosts) {
  const widest = hosts.reduce((most, { ranks }) => Math.max(most, ranks.at(-1) - ranks[0] + 1), 1);
  for (let length = widest; length <= Math.min(2 * widest, 8 * LONGEST_ROW); length++) {
    const blockOf = (rank) => Math.floor(rank / length);
    if (eachHasItsOwn(hosts, blockOf)) return (host) => progression(blockOf(host.ranks[0]) * length, 1, length);
  }
  return null;
}

// If ranks were dealt to the hosts in turn, a function that returns all that a host was dealt.
function cyclicPattern(hosts, size) {
  const length = Math.ceil(size / hosts.length);
  const turnOf = (rank) => rank % hosts.length;
  if (length > 8 * LONGEST_ROW || !eachHasItsOwn(hosts, turnOf)) return null;
  return (host) => progression(turnOf(host.ranks[0]), hosts.length, length);
}

// Whether all ranks of a host have one key, which no other host has.
function eachHasItsOwn(hosts, keyOf) {
  const keys = new Set(hosts.map(({ ranks }) => keyOf(ranks[0])));
  if (keys.size < hosts.length) return false;
  return hosts.every(({ ranks }) => ranks.every((rank) => keyOf(rank) === keyOf(ranks[0])));
}

function progression(first, step, length) {
  return Int32Array.from({ length }, (_, index) => first + index * step);
}

function rowsWithoutHost(report, placed, length) {
  const { size, seen, suspects } = report;
  const known = indexByRank([{ members: seen }, { members: suspects }, ...report.views[0].classes], size);
  const rows = [];
  for (let first = 0; first < size; first += length) {
    const last = Math.min(first + length, size) - 1;
    if (size > MOST_RANKS_WITH_EMPTY_ROWS && known.subarray(first, last + 1).every((index) => index < 0)) continue;
    const ranks = progression(first, 1, last - first + 1).map((rank) => (placed[rank] ? NO_RANK : rank));
    if (ranks.every((rank) => rank === NO_RANK)) continue;
    const label = first === last ? `rank ${first}` : `ranks ${first}-${last}`;
    rows.push({ label, host: null, ranks, order: first });
  }
  return rows;
}
