// Frames as rows.

const OUTER_FRAMES = 10; // of a very deep stack, these and the inner ones are shown
const INNER_FRAMES = 30;
const UNFOLDED_FRAMES = 200;

// "train.py:53"
function place({ path, line }) {
  const name = path.slice(path.lastIndexOf("/") + 1);
  return line ? `${name}:${line}` : name;
}

function frameRow(location, { locals = "", marked = false } = {}) {
  const name = location.note ? `[${location.name}]` : location.name;
  const row = el("div", "frame",
    el("span", "name", name), " ",
    el("span", "place", place(location)), " ",
    location.source && el("span", "source", location.source), " ",
    locals && el("span", "values", locals));
  row.classList.toggle("library", location.library);
  row.classList.toggle("match", marked);
  row.title = location.line ? `${location.file}:${location.line}` : location.file;
  return row;
}

// Runs of library frames are folded, and so is the middle of a very deep stack. The innermost matches never are.
function stackRows(frames, { foldLibraries = true, unfold = false, matches = new Set() } = {}) {
  const row = (location) => frameRow(location, { marked: matches.has(location) });
  if (unfold) return paged(frames, UNFOLDED_FRAMES, ["more frame"], row);

  const matchDepths = [...frames.keys()].filter((depth) => matches.has(frames[depth]));
  const pinned = new Set(matchDepths.slice(-INNER_FRAMES));
  function foldable(depth) {
    if (depth >= frames.length - 1 || pinned.has(depth)) return false;
    if (depth >= OUTER_FRAMES && depth < frames.length - INNER_FRAMES) return true;
    return foldLibraries && frames[depth].library && !frames[depth].note;
  }

  const rows = [];
  let start = 0;
  while (start < frames.length) {
    let end = start + 1;
    while (foldable(start) && foldable(end)) end++;
    const run = frames.slice(start, end);
    rows.push(run.length === 1 ? row(run[0]) : foldRow(run, row));
    start = end;
  }
  return rows;
}

function foldRow(run, row) {
  const opener = reveal(foldLabel(run), () => paged(run, UNFOLDED_FRAMES, ["more frame"], row));
  opener.classList.add("fold");
  return opener;
}

// "… 8 library frames in torch, multiprocessing"
function foldLabel(run) {
  const allLibrary = run.every((location) => location.library);
  const size = count(run.length, allLibrary ? "library frame" : "frame");
  const origins = [...new Set(run.map(originOf))].filter(Boolean);
  if (!origins.length) return `… ${size}`;
  if (origins.length > 3) origins.splice(3, Infinity, "…");
  return `… ${size} in ${origins.join(", ")}`;
}

// The package of a frame, or its file if the path is absolute.
function originOf({ path }) {
  const parts = path.split("/");
  return path.startsWith("/") ? parts.at(-1) : parts[0];
}
