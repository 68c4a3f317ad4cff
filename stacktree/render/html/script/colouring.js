// The ways to colour the map. Each is a list of categories, {members, label, colour, ink}; a later one wins.
// A `background` category is what the later ones leave of its members, so it cannot be selected.

class Colouring {
  // `name` is the value of the control: "class", "step", "group", or "call" and the index of a collective.
  constructor(name, report, view) {
    this.byClass = name === "class";
    // Steps and calls are known only of the last sample.
    this.ofAnotherSample = !this.byClass && Boolean(view.sample);
    this.classes = new Set(view.classes);
    this.categories = categoriesFor(name, report, view);
    this.indices = indexByRank(this.categories, report.size);
    // Ranks of no category are empty cells.
    this.emptyLabel = name.startsWith("call") ? "not in the group" : "no stack";
    if (name === "step") this.emptyLabel = "step unknown";
  }

  categoryOf(rank) {
    return this.categories[this.indices[rank]];
  }

  // The list of classes is the legend of their own colours.
  showLegend(select) {
    const used = new Uint8Array(this.categories.length + 1); // the first is for empty cells
    for (const index of this.indices) used[index + 1] = 1;
    const listed = this.categories.filter((category, index) => used[index + 1] && !this.classes.has(category));
    const chip = (category) => {
      if (category.background) return el("span", "chip", swatchKey(category), category.label);
      return button("chip", () => select(category.members), swatchKey(category), category.label);
    };
    const ordered = listed.toSorted((a, b) => Boolean(a.background) - Boolean(b.background));
    const empty = used[0] && el("span", "chip", swatchKey({}), this.emptyLabel);
    const caution = this.ofAnotherSample && el("span", "chip quiet", "These colours show the last sample.");
    fill(byId("legend"), ordered.map(chip), empty, caution);
  }
}

function categoriesFor(name, report, view) {
  const { palette } = report;
  if (name === "step") return withColours(report.steps, palette, "other steps");
  if (name === "group") return groupCategories(report);
  if (name.startsWith("call")) return callCategories(report.collectives[name.slice("call".length)], report);
  return [
    { ...palette.other, members: report.seen, label: "seen, but no stack", background: true },
    { ...palette.alarm, members: report.suspects, label: "suspect, with no stack" },
    ...view.classes,
  ];
}

// The first few items get a colour each, and the rest share grey.
function withColours(items, palette, restLabel) {
  const coloured = items.slice(0, palette.cool.length).map((item, index) => ({ ...item, ...palette.cool[index] }));
  const rest = items.slice(palette.cool.length);
  if (!rest.length) return coloured;
  const members = union(rest.map((item) => item.members));
  const label = `${thousands(rest.length)} ${restLabel}`;
  return [{ ...palette.other, members, label, background: true }, ...coloured];
}

// Each rank has the colour of the group that it waits in. With many groups, those of one kind share a colour.
function groupCategories(report) {
  const { palette, collectives } = report;
  const groupCount = new Set(collectives.map((call) => call.group)).size;
  const nameOf = (call) => (groupCount > palette.cool.length && call.kind ? call.kind : call.group);
  const groups = Array.from(groupBy(collectives, nameOf), ([name, calls]) => ({
    members: union(calls.map((call) => call.entered)),
    label: `waits in ${name}`,
  }));
  return [
    { ...palette.otherSuspect, members: report.seen, label: "no wait found", background: true },
    { ...palette.alarm, members: report.suspects, label: "suspect", background: true },
    ...withColours(groups, palette, "other groups"),
  ];
}

// A rank that is missing because it waits elsewhere must not look like a suspect.
function callCategories(call, { palette, suspects }) {
  return [
    { ...palette.other, members: call.members, label: "in the group, but nobody waits for it", background: true },
    { ...palette.cool[0], members: call.entered, label: "has entered" },
    { ...palette.otherSuspect, members: call.missing, label: "has not entered" },
    { ...palette.alarm, members: intersect(call.missing, suspects), label: "has not entered (suspect)" },
  ];
}
