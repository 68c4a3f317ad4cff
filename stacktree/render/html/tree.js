// The call tree. A branch is merged only when it is opened, so the cost follows what is on the screen.

const CHILDREN = 7;

class TreeView {
  // `budget` is how many branches start open; unless `everywhere`, a large tree spends it on the classes with a letter.
  constructor(view, choose, { budget, everywhere }) {
    Object.assign(this, { view, choose, budget, everywhere });
    this.keyOf = view.by === "line" ? (location) => location?.lineKey : (location) => location?.functionKey;
  }

  show(stacks) {
    this.everywhere ||= stacks.length <= this.budget;
    byId("tree").replaceChildren(stacks.length ? this.branch(stacks, 0, true) : el("p", "quiet", "No stacks."));
  }

  // All of `stacks` agree above `start`.
  branch(stacks, start, open = this.opens(stacks)) {
    const end = this.fork(stacks, start);
    const entered = membersOf(stacks);
    const guilty = stacks.every((stack) => stack.rankClass.suspect);
    const ranks = el("span", guilty ? "ranks suspect" : "ranks", who(entered));
    const hint = el("span", "ranks quiet", this.hint(stacks, start));
    const content = () =>
      [...this.frames(stacks, start, end), ...this.endings(stacks, end, entered), ...this.forks(stacks, end)];
    return disclosure(guilty ? "branch guilty" : "branch", [ranks, hint], content, open);
  }

  opens(stacks) {
    return (this.everywhere || stacks.some((stack) => stack.rankClass.letter)) && this.budget-- > 0;
  }

  // The depth at which the stacks part, or one of them ends.
  fork(stacks, depth) {
    const agree = (key) => key !== undefined && stacks.every((stack) => this.keyOf(stack.frames[depth]) === key);
    while (agree(this.keyOf(stacks[0].frames[depth]))) depth++;
    return depth;
  }

  hint(stacks, start) {
    const labels = [...new Set(stacks.filter((stack) => stack.latest).map((stack) => stack.rankClass.label))];
    const first = stacks[0].frames[start];
    return `${first ? `${first.name} … ` : ""}${labels.slice(0, 3).join(", ")}${labels.length > 3 ? ", …" : ""}`;
  }

  frames(stacks, start, end) {
    const matches = new Set();
    const frames = stacks[0].frames.slice(start, end).map((location, offset) => {
      const shown = this.view.by === "line" ? location : { ...location, line: 0, source: "" };
      if (stacks.some((stack) => this.view.search.frames.has(stack.frames[start + offset]))) matches.add(shown);
      return shown;
    });
    return stackRows(frames, { fold: this.view.libraries === "folded", matches });
  }

  endings(stacks, depth, entered) {
    const ending = stacks.filter((stack) => stack.frames.length === depth && !stack.otherThread);
    const byClass = [...groupBy(ending.filter((stack) => stack.latest), (stack) => stack.rankClass)];
    if (ending.length && !byClass.length) return [el("div", "ranks quiet", "in an earlier sample")];
    return paged(byClass, CHILDREN, ["more class", "more classes"], ([rankClass, own]) => {
      const group = membersOf(own);
      const ranks = sizeOf(group) < sizeOf(entered) && el("span", "ranks", who(group));
      return el("div", "", classChip(rankClass, this.choose, ranks));
    });
  }

  forks(stacks, depth) {
    const onward = stacks.filter((stack) => stack.frames.length > depth);
    const children = [...groupBy(onward, (stack) => this.keyOf(stack.frames[depth])).values()];
    const leading = children.filter((child) => child[0].rankClass.letter).length;
    const size = children.length > 2 * CHILDREN ? Math.min(Math.max(leading, 3), CHILDREN) : children.length;
    return paged(children, size, ["more branch", "more branches"], (child) => this.branch(child, depth));
  }
}

function membersOf(stacks) {
  return union(stacks.map((stack) => stack.group));
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}
