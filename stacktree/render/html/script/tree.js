// The call tree. A branch is merged only when it is opened, so the cost follows what is on the screen.

const CHILDREN = 7;

// `branches` is how many start open. Unless `everywhere`, a large tree spends them on the classes with a letter.
const OPENING = {
  start: { branches: 24, everywhere: false, unfold: false },
  expanded: { branches: 400, everywhere: true, unfold: true },
  collapsed: { branches: 0, everywhere: false, unfold: false },
};

class TreeView {
  constructor(controls, search, select, opening) {
    this.controls = controls;
    this.search = search;
    this.select = select;
    this.opening = opening;
    this.branchesLeft = opening.branches;
  }

  show(stacks) {
    this.opensEverywhere = this.opening.everywhere || stacks.length <= this.opening.branches;
    fill(byId("tree"), stacks.length ? this.branch(stacks, 0, true) : el("p", "quiet", "No stacks."));
  }

  keyOf(location) {
    return this.controls.by === "line" ? location?.lineKey : location?.functionKey;
  }

  // All of `stacks` agree above `start`.
  branch(stacks, start, open) {
    const end = this.forkDepth(stacks, start);
    const entered = union(stacks.map((stack) => stack.members));
    const suspect = stacks.every((stack) => stack.rankClass.suspect);
    const ranks = el("span", suspect ? "ranks suspect" : "ranks", who(entered));
    const hint = el("span", "ranks quiet", branchHint(stacks, start));
    const content = () => [
      this.frames(stacks, start, end),
      this.endings(stacks, end, entered),
      this.children(stacks, end),
    ];
    return disclosure(suspect ? "branch of-suspects" : "branch", [ranks, hint], content, open);
  }

  startsOpen(stacks) {
    if (this.branchesLeft === 0) return false;
    if (!this.opensEverywhere && !stacks.some((stack) => stack.rankClass.letter)) return false;
    this.branchesLeft--;
    return true;
  }

  // The depth at which the stacks part, or one of them ends.
  forkDepth(stacks, start) {
    for (let depth = start; ; depth++) {
      const key = this.keyOf(stacks[0].frames[depth]);
      if (key === undefined) return depth;
      if (stacks.some((stack) => this.keyOf(stack.frames[depth]) !== key)) return depth;
    }
  }

  frames(stacks, start, end) {
    const frames = [];
    const matches = new Set();
    for (let depth = start; depth < end; depth++) {
      let location = stacks[0].frames[depth];
      if (this.controls.by === "function") location = { ...location, line: 0, source: "" };
      if (stacks.some((stack) => this.isMatch(stack.frames[depth]))) matches.add(location);
      frames.push(location);
    }
    const foldLibraries = this.controls.libraries === "folded";
    return stackRows(frames, { foldLibraries, unfold: this.opening.unfold, matches });
  }

  isMatch(location) {
    return this.search.frames.has(location) || (this.controls.focus && location.focused);
  }

  // The classes whose stacks end at this depth.
  endings(stacks, depth, entered) {
    const ending = stacks.filter((stack) => stack.frames.length === depth && !stack.otherThread);
    const current = ending.filter((stack) => stack.current);
    if (ending.length && !current.length) return el("div", "ranks quiet", "in an earlier sample");
    const byClass = [...groupBy(current, (stack) => stack.rankClass)];
    return paged(byClass, CHILDREN, ["more class", "more classes"], ([rankClass, classStacks]) => {
      const members = union(classStacks.map((stack) => stack.members));
      const ranks = sizeOf(members) < sizeOf(entered) && el("span", "ranks", who(members));
      return el("div", "", classChip(rankClass, this.select, ranks));
    });
  }

  children(stacks, depth) {
    const deeper = stacks.filter((stack) => stack.frames.length > depth);
    const children = [...groupBy(deeper, (stack) => this.keyOf(stack.frames[depth])).values()];
    const lettered = children.filter((child) => child[0].rankClass.letter).length;
    const shown = children.length > 2 * CHILDREN ? clamp(lettered, 3, CHILDREN) : children.length;
    const branch = (child) => this.branch(child, depth, this.startsOpen(child));
    return paged(children, shown, ["more branch", "more branches"], branch);
  }
}

// What a closed branch says of its content: "main … all_reduce, barrier"
function branchHint(stacks, start) {
  const current = stacks.filter((stack) => stack.current);
  const labels = [...new Set(current.map((stack) => stack.rankClass.label))];
  if (labels.length > 3) labels.splice(3, Infinity, "…");
  const first = stacks[0].frames[start];
  return first ? `${first.name} … ${labels.join(", ")}` : labels.join(", ");
}
