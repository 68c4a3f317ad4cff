// The list of classes, and the pieces that name a class or some ranks anywhere on the page.

const LISTED_CLASSES = 7;

// A letter on its colour. With no colour, an empty cell.
function swatchKey({ letter = "", colour, ink }) {
  const key = el("span", colour ? "key" : "key empty", letter);
  key.style.background = colour ?? "";
  key.style.color = ink ?? "";
  return key;
}

function classLabel(rankClass) {
  if (rankClass.suspect) return el("span", "label suspect", `${rankClass.label} (suspect)`);
  return el("span", "label", rankClass.label);
}

function classChip(rankClass, select, ...more) {
  return button("chip", () => select(rankClass.members), swatchKey(rankClass), classLabel(rankClass), more);
}

// "ranks 0-3", which a click selects.
function ranksLink(members, select, limit) {
  return button("link", () => select(members), who(members, limit));
}

function showClassList(classes, select) {
  function row(rankClass) {
    const { site, members } = rankClass;
    const choice = button("class", () => select(members),
      swatchKey(rankClass),
      classLabel(rankClass),
      el("span", "ranks", who(members, 4)),
      el("span", "ranks site quiet", site && `${place(site)} ${site.name}`));
    choice.members = members;
    return choice;
  }
  // Those with a letter come first, or 10,000 suspects would bury the class that waits for them.
  const lettered = classes.filter((rankClass) => rankClass.letter);
  const others = classes.filter((rankClass) => !rankClass.letter);
  fill(byId("classes"), paged([...lettered, ...others], LISTED_CLASSES, ["more class", "more classes"], row));
}

// Marks the classes and the boxes of the wait graph that hold the whole selection.
function markSelection(selection) {
  const size = sizeOf(selection);
  for (const choice of document.querySelectorAll(".class, .node")) {
    const holdsAll = size > 0 && sizeOf(intersect(choice.members, selection)) === size;
    choice.setAttribute("aria-pressed", holdsAll);
  }
}
