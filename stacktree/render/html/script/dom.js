// Building the page. Text only ever becomes text nodes, so nothing from a job can be markup.

const COPIED_MS = 2000;

function byId(id) {
  return document.getElementById(id);
}

// An element. Children that are false, null or empty are left out.
function el(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  fill(element, children);
  return element;
}

function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
}

function button(className, onClick, ...children) {
  const element = el("button", className, children);
  element.type = "button";
  element.onclick = onClick;
  return element;
}

// Places an element whose position is absolute.
function moveTo(element, box) {
  const properties = { left: box.x, top: box.y, width: box.width, height: box.height };
  for (const [name, pixels] of Object.entries(properties)) {
    if (pixels !== undefined) element.style[name] = `${pixels}px`;
  }
  return element;
}

// As toLocaleString, whose first call takes a tenth of the time that a large page needs to open.
function thousands(number) {
  return String(number).replace(/\B(?=(\d{3})+$)/g, ",");
}

function count(number, noun, plural = `${noun}s`) {
  return `${thousands(number)} ${number === 1 ? noun : plural}`;
}

// The nodes of a sentence, with what stands between backticks set as code.
function prose(text) {
  const parts = text.split(/`([^`]+)`/);
  return parts.map((part, index) => (index % 2 ? el("code", "", part) : part));
}

// A section with a heading, or nothing if there is no content.
function titled(title, ...content) {
  const nodes = content.flat(Infinity).filter(Boolean);
  if (!nodes.length) return null;
  return el("section", "", el("h3", "", title), nodes);
}

// A button that gives its place, and the keyboard's focus, to the elements that `build` returns.
function reveal(label, build) {
  const opener = button("more", open, label);
  function open() {
    const shown = build();
    opener.replaceWith(...shown);
    const target = shown[0].querySelector("summary") ?? shown[0];
    if (target.tabIndex < 0) target.tabIndex = -1;
    target.focus({ preventScroll: true });
  }
  return opener;
}

// The first `size` items, and a button for more: the page never holds 10,000 of anything.
function paged(items, size, nouns, build) {
  const shown = items.slice(0, size).map((item) => build(item));
  const rest = items.slice(size);
  if (rest.length) {
    const label = `… ${count(rest.length, ...nouns)}`;
    shown.push(reveal(label, () => paged(rest, 100, nouns, build)));
  }
  return shown;
}

// A <details> whose content is built when it is first opened.
function disclosure(className, summary, build, open = false) {
  const details = el("details", className, el("summary", "", summary));
  function buildOnce() {
    if (details.open && details.children.length === 1) details.append(el("div", "", build()));
  }
  details.addEventListener("toggle", buildOnce);
  details.open = open;
  buildOnce();
  return details;
}

// A command with a button that copies it. Only the button that was used last says "Copied", and not for long.
function copyable(command) {
  // Each word is a box, or a line could break between the dashes of a flag and its name.
  const parts = command.split(/( +)/).map((part, index) => (index % 2 ? part : el("span", "word", part)));
  const code = el("code", "", parts);
  const copyButton = button("copy", copy, "Copy");
  async function copy() {
    getSelection().selectAllChildren(code);
    const copied = await writeToClipboard(command);
    for (const other of document.querySelectorAll(".copy")) other.textContent = "Copy";
    copyButton.textContent = copied ? "Copied" : "Press Ctrl-C";
    setTimeout(() => (copyButton.textContent = "Copy"), COPIED_MS);
  }
  return el("div", "command", code, copyButton);
}

async function writeToClipboard(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // Pages served over plain HTTP, as CI artifacts often are, have no clipboard object.
    return document.execCommand("copy");
  }
}

// A function that runs `action` once after a burst of calls, such as typing.
function debounced(action) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, 120);
  };
}

// As Map.groupBy, which takes seconds in Chromium for 100,000 keys.
function groupBy(items, keyOf) {
  const groups = new Map();
  items.forEach((item, index) => {
    const key = keyOf(item, index);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  });
  return groups;
}

function clamp(number, lowest, highest) {
  return Math.max(lowest, Math.min(number, highest));
}
