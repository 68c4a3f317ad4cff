// The locals that differ between ranks: a table for each, of its values and who holds them.

const SHOWN_LOCALS = 6;
const SHOWN_VALUES = 4;

// One local of all processes. A value is a number: the local itself, or the index of its text.
// Each of 100,000 ranks may have its own, so a value's holders are looked up only when it is shown.
class LocalValues {
  constructor(packed) {
    this.name = packed.name;
    this.function = packed.function;
    this.texts = packed.texts;
    this.ranks = runningTotals(packed.ranks);
    this.unranked = packed.unranked;
    this.values = runningTotals(packed.numbers, Float64Array); // those of `ranks`, then those of `unranked`
  }

  textOf(value) {
    return this.texts ? this.texts[value] : String(value);
  }

  // A rank or a name.
  holderAt(position) {
    return this.ranks[position] ?? this.unranked[position - this.ranks.length];
  }

  holdersOf(value) {
    const holders = [];
    for (let position = 0; position < this.values.length; position++) {
      if (this.values[position] === value) holders.push(this.holderAt(position));
    }
    return membersOf(holders);
  }

  // The commonest value among these members, or undefined if none of them has this local.
  commonestOf(members) {
    const theirs = this.values.filter((_, position) => contains(members, this.holderAt(position)));
    return commonestFirst(theirs)[0];
  }

  distinctValues() {
    this.distinct ??= commonestFirst(this.values);
    return this.distinct;
  }
}

// Each of the numbers once.
function commonestFirst(numbers) {
  const sorted = numbers.toSorted();
  const repeated = [];
  const single = [];
  let start = 0;
  while (start < sorted.length) {
    let end = start + 1;
    while (end < sorted.length && sorted[end] === sorted[start]) end++;
    if (end - start > 1) repeated.push({ number: sorted[start], times: end - start });
    else single.push(sorted[start]);
    start = end;
  }
  repeated.sort((a, b) => b.times - a.times);
  return repeated.map(({ number }) => number).concat(single);
}

function localTables(view, selection, suspects, select) {
  const held = view.locals().filter((local) => local.commonestOf(selection) !== undefined);
  return paged(held, SHOWN_LOCALS, ["more local"], (local) => localTable(local, selection, suspects, select));
}

function localTable(local, selection, suspects, select) {
  function row(value) {
    const members = local.holdersOf(value);
    const ofSuspect = overlap(members, suspects);
    const holders = el("span", ofSuspect ? "holders suspect" : "holders", ranksLink(members, select, 3));
    return el("div", "local-value", el("code", "values", local.textOf(value)), " ", holders);
  }
  const values = orderedValues(local, selection, suspects);
  const title = el("div", "frame", el("span", "name", local.name), " ", el("span", "place", `in ${local.function}`));
  return el("div", "local", title, paged(values, SHOWN_VALUES, ["more value"], row));
}

// A single selected rank's value comes first. Otherwise it is the suspects', then the selection's, then the commonest.
function orderedValues(local, selection, suspects) {
  const leading = sizeOf(selection) === 1 ? [selection, suspects] : [suspects, selection];
  const first = new Set(leading.map((members) => local.commonestOf(members)));
  first.delete(undefined);
  const others = local.distinctValues().filter((value) => !first.has(value));
  return [...first].concat(others);
}
