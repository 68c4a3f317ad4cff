// The calls that ranks wait in: who has entered each, and who has not.

const SHOWN_CALLS = 4;
const MOST_MEMBER_CELLS = 32; // a larger group gets a bar

function showCollectives(report, select, showOnMap) {
  byId("collectives").hidden = !report.collectives.length;
  const row = (call) => collectiveRow(call, report, select, showOnMap);
  fill(byId("calls"), paged(report.collectives, SHOWN_CALLS, ["more call"], row));
}

function collectiveRow(call, report, select, showOnMap) {
  const title = el("div", "bar",
    el("span", "name", call.title),
    el("span", "", call.group),
    call.age && el("span", "quiet", `waiting for ${call.age}`),
    button("link on-map", () => showOnMap(call), "Show on the map"));
  // A send or a receive concerns only two of the group's members.
  const awaitsAll = sizeOf(call.entered) + sizeOf(call.missing) === sizeOf(call.members);
  const share = `${thousands(sizeOf(call.entered))} of ${thousands(sizeOf(call.members))}`;
  const entered = awaitsAll ? `${share} entered` : "Entered";
  const missingStyle = overlap(call.missing, report.suspects) ? "suspect" : "missing";
  const tally = el("p", "tally",
    el("span", "", entered, !isEmpty(call.entered) && [": ", ranksLink(call.entered, select, 4)]), " ",
    !isEmpty(call.missing) && el("span", missingStyle, "Missing: ", ranksLink(call.missing, select, 4)));
  const small = sizeOf(call.members) <= MOST_MEMBER_CELLS;
  const members = small ? memberCells(call, report, select) : memberBar(call, report);
  return el("div", "call", title, call.site && frameRow(call.site), el("div", "attendance", members, tally));
}

function memberCells(call, report, select) {
  const categories = callCategories(call, report);
  const cells = Array.from(ranksOf(call.members), (rank) => {
    const category = categories.findLast(({ members }) => contains(members, rank));
    const cell = button("member", () => select(membersOf([rank])), String(rank));
    cell.style.background = category.colour;
    cell.style.color = category.ink;
    cell.title = `rank ${rank}: ${category.label}`;
    return cell;
  });
  return el("div", "members", cells);
}

function memberBar(call, { palette, suspects }) {
  const share = (members, swatch) => {
    const part = el("span", "");
    part.style.width = `${(100 * sizeOf(members)) / sizeOf(call.members)}%`;
    part.style.background = swatch.colour;
    return !isEmpty(members) && part;
  };
  const missingSwatch = overlap(call.missing, suspects) ? palette.alarm : palette.otherSuspect;
  return el("div", "share", share(call.entered, palette.cool[0]), share(call.missing, missingSwatch));
}
