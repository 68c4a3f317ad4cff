// The page's address holds the selection, and the controls that were changed: report.html#ranks=137&colour=step

const LINKED_CONTROLS = [
  "search", "sample", "colour", "by", "libraries", "allThreads", "fullStacks", "onlySelection", "focus", "hide",
];

// The value of each control, by its id. A ticked box is "1".
function readControls() {
  const values = {};
  for (const id of LINKED_CONTROLS) {
    const control = byId(id);
    if (control.type === "checkbox") values[id] = control.checked ? "1" : "";
    else values[id] = control.value;
  }
  return values;
}

function writeControls(values) {
  for (const id of LINKED_CONTROLS) {
    const control = byId(id);
    if (control.type === "checkbox") control.checked = Boolean(values[id]);
    else control.value = values[id] ?? "";
    if (control.selectedIndex === -1) control.selectedIndex = 0;
  }
}

function readLink() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

function writeLink(selection, classes, defaults) {
  const link = new URLSearchParams();
  const classIndex = classes.findIndex((rankClass) => rankClass.members === selection);
  if (classIndex >= 0 && onlyRank(selection) === undefined) {
    link.set("class", classIndex);
  } else {
    if (selection.spans.length) link.set("ranks", spansText(selection.spans));
    if (selection.unranked.length) link.set("processes", selection.unranked.join("\n"));
  }
  for (const [id, value] of Object.entries(readControls())) {
    if (value !== defaults[id]) link.set(id, value);
  }
  history.replaceState(null, "", `#${String(link).replaceAll("%2C", ",")}`);
}

// The members that a link selects: nobody, if it names none that the job has.
function linkedSelection(link, classes, size) {
  if (link.class) return classes[Number(link.class)]?.members ?? NOBODY;
  const ranks = parseRanks(link.ranks ?? "") ?? NOBODY;
  const inJob = size ? intersect(ranks, membersOfSpans([[0, size - 1]])) : NOBODY;
  return { spans: inJob.spans, unranked: link.processes?.split("\n") ?? [] };
}
