// The list of classes, and all that is known of the chosen one.

function classKey(rankClass) {
  const key = el("span", "key", rankClass.letter);
  Object.assign(key.style, { background: rankClass.colour, color: rankClass.ink });
  return key;
}

function classLabel(rankClass) {
  return el("span", rankClass.suspect ? "suspect" : "", rankClass.label, rankClass.suspect && " (suspect)");
}

function classChip(rankClass, choose, ...more) {
  return button("chip", () => choose(rankClass), classKey(rankClass), classLabel(rankClass), more);
}

function showClassList(classes, chosen, choose) {
  const row = (rankClass) => {
    const site = rankClass.site && el("div", "ranks quiet", `${place(rankClass.site)} ${rankClass.site.name}`);
    const text = el("div", "", classLabel(rankClass), " ", el("span", "ranks", who(rankClass.group, 4)), site);
    const choice = button("class", () => choose(rankClass), classKey(rankClass), text);
    return Object.assign(choice, { rankClass, ariaPressed: rankClass === chosen() });
  };
  // Those with a colour come first, or 10,000 suspects would bury the class that waits for them.
  const ordered = [...classes.filter((each) => each.letter), ...classes.filter((each) => !each.letter)];
  const rows = paged(ordered, 30, ["more class", "more classes"], row);
  byId("classes").replaceChildren(...(rows.length ? rows : [el("p", "quiet", "None.")]));
}

function showClass(rankClass) {
  for (const row of byId("classes").querySelectorAll(".class")) row.ariaPressed = row.rankClass === rankClass;
  byId("class").hidden = !rankClass;
  if (!rankClass) return;
  byId("class").replaceChildren(
    el("h2", "", classKey(rankClass), classLabel(rankClass)),
    el("p", "ranks", who(rankClass.group, 2000).split(/(?<=,)/).flatMap((part) => [part, el("wbr")])),
    ...(rankClass.site ? [frameRow(rankClass.site, { values: rankClass.locals })] : []),
    ...rankClass.details.flatMap(detailRows),
    ...titled("Locals that differ", rankClass.variables.map(variableRow)),
    ...titled("Representative", representativeRows(rankClass)),
    ...titled("Stack", stackRows(rankClass.frames)),
    ...titled("Other threads", strandRows(rankClass.threads)),
    ...titled("Child processes", strandRows(rankClass.children)),
  );
}

function detailRows({ text, location, values }) {
  return [el("p", "", text), ...(location ? [frameRow(location, { values })] : [])];
}

function variableRow([name, values]) {
  return el("div", "frame", el("span", "name", name), el("span", "values", values));
}

function representativeRows({ representative, command }) {
  return [representative && el("p", "", representative), command && copyable(command)].filter(Boolean);
}

function strandRows(strands) {
  const row = ({ name, doing, frames, idle }) =>
    disclosure(idle ? "quiet" : "", doing ? `${name}: ${doing}` : name, () => stackRows(frames));
  return paged([...strands].sort((a, b) => a.idle - b.idle), 8, ["more", "more"], row);
}
