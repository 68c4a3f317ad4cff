// Where each rank runs, and which hosts a list such as gpu[01-04] names.

const LONG_HOST_NAME = 24;

class Hosts {
  constructor(packed, size) {
    this.ranks = runningTotals(packed.ranks);
    this.pids = runningTotals(packed.pids);
    this.indexOfRank = new Int32Array(size).fill(-1);
    this.pidOfRank = new Int32Array(size);
    this.list = [];
    const silent = new Set(packed.silent);
    let start = 0;
    packed.names.forEach((name, index) => {
      const end = start + packed.sizes[index];
      for (let position = start; position < end; position++) {
        this.pidOfRank[this.ranks[position]] = this.pids[position];
        if (name) this.indexOfRank[this.ranks[position]] = this.list.length;
      }
      if (name) this.list.push({ name, ranks: this.ranks.subarray(start, end), silent: silent.has(index) });
      start = end;
    });
  }

  // The name of a rank's host, or "" if it is unknown.
  nameOf(rank) {
    return this.list[this.indexOfRank[rank]]?.name ?? "";
  }

  // The pid of a rank, or 0 if it is unknown.
  pidOf(rank) {
    return this.pidOfRank[rank] ?? 0;
  }

  // "on gpu018, pid 15102", as far as that is known.
  whereIs(rank) {
    const parts = [];
    if (this.nameOf(rank)) parts.push(`on ${this.nameOf(rank)}`);
    if (this.pidOf(rank)) parts.push(`pid ${this.pidOf(rank)}`);
    return parts.join(", ");
  }

  namesOf(members) {
    const indices = new Set();
    for (const [first, last] of members.spans) {
      for (const index of this.indexOfRank.subarray(first, last + 1)) indices.add(index);
    }
    indices.delete(-1);
    return Array.from(indices, (index) => this.list[index].name);
  }

  withPid(pid) {
    return membersOf([...this.ranks.filter((_, position) => this.pids[position] === pid)]);
  }

  // The ranks of the hosts that lower-case `text` lists, or else of those whose name contains it: gpu1 is not gpu10.
  matching(text) {
    const tests = text.split(/,(?![^[]*\])/).map((pattern) => hostPatternTest(pattern.trim()));
    let hosts = this.list.filter((host) => tests.some((test) => test(host.name.toLowerCase())));
    if (!hosts.length) hosts = this.list.filter((host) => host.name.toLowerCase().includes(text));
    return membersOf(hosts.flatMap((host) => [...host.ranks]));
  }
}

// A test for the names that a pattern such as rack[1-2]gpu[01-04,07] stands for.
function hostPatternTest(pattern) {
  const parts = pattern.split(/\[([\d,-]+)\]/);
  if (parts.length === 1) return (name) => name === pattern;
  const literals = parts.filter((_, index) => index % 2 === 0);
  const ranges = parts.filter((_, index) => index % 2 === 1).map((text) => parseRanks(text) ?? NOBODY);
  const escaped = literals.map((literal) => literal.replace(/[^\w]/g, "\\$&"));
  const shape = new RegExp(`^${escaped.join("(\\d+)")}$`);
  return (name) => {
    const numbers = name.match(shape)?.slice(1);
    return numbers !== undefined && numbers.every((number, index) => contains(ranges[index], Number(number)));
  };
}

// A function that shortens long names, such as those of pods, to the words in which they differ and one before.
function hostNameShortener(names) {
  if (names.length < 2 || names.every((name) => name.length <= LONG_HOST_NAME)) return (name) => name;
  let prefix = names[0];
  let suffix = names[0];
  for (const name of names) {
    while (!name.startsWith(prefix)) prefix = prefix.slice(0, -1);
    while (!name.endsWith(suffix)) suffix = suffix.slice(1);
  }
  const droppedStart = prefix.replace(/[^-._]*[-._]?[^-._]*$/, "");
  const droppedEnd = suffix.replace(/^[^-._]*/, "");
  return (name) => {
    const middle = name.slice(droppedStart.length, name.length - droppedEnd.length);
    return (droppedStart && "…") + middle + (droppedEnd && "…");
  };
}
