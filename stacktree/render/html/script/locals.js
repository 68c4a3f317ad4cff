// The locals that differ between ranks: a table for each, of its values and who holds them.

const SHOWN_LOCALS = 6;
const SHOWN_VALUES = 4;

function localTables(locals, selection, suspects, select) {
  const held = locals.filter((local) => ownersOf(local).some((owner) => contains(selection, owner)));
  return paged(held, SHOWN_LOCALS, ["more local"], (local) => localTable(local, selection, suspects, select));
}

function localTable(local, selection, suspects, select) {
  function row([value, owners]) {
    const members = membersOf(owners);
    const ofSuspect = overlap(members, suspects);
    const holders = el("span", ofSuspect ? "holders suspect" : "holders", ranksLink(members, select, 3));
    return el("div", "local-value", el("code", "values", String(value)), " ", holders);
  }
  const values = orderedValues(local, selection, suspects);
  const title = el("div", "frame", el("span", "name", local.name), " ", el("span", "place", `in ${local.function}`));
  return el("div", "local", title, paged(values, SHOWN_VALUES, ["more value"], row));
}

// The ranks and names that the values belong to, in the same order.
function ownersOf(local) {
  local.owners ??= Array.from(runningTotals(local.ranks)).concat(local.unranked);
  return local.owners;
}

// [value, owners] pairs, the commonest first.
function valuesOf(local) {
  if (!local.byValue) {
    const values = local.texts ?? runningTotals(local.numbers, Float64Array);
    const owners = groupBy(ownersOf(local), (_, index) => values[index]);
    local.byValue = [...owners].sort((a, b) => b[1].length - a[1].length);
  }
  return local.byValue;
}

// The value of a selected rank comes first, then a suspect's, then the commonest.
function orderedValues(local, selection, suspects) {
  const values = valuesOf(local);
  const heldBy = (members) => values.find(([, owners]) => owners.some((owner) => contains(members, owner)));
  const leading = [heldBy(suspects), heldBy(selection)];
  if (sizeOf(selection) === 1) leading.reverse();
  const first = [...new Set(leading.filter(Boolean))];
  return first.concat(values.filter((value) => !first.includes(value)));
}
