// Building the page. Text only ever becomes text nodes, so nothing from a job can be markup.

const byId = (id) => document.getElementById(id);

function el(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.flat().filter(Boolean));
  return element;
}

function button(className, onClick, ...children) {
  return Object.assign(el("button", className, ...children), { type: "button", onclick: onClick });
}

function thousands(number) {
  return String(number).replace(/\B(?=(\d{3})+$)/g, ",");
}

function count(number, noun, plural = `${noun}s`) {
  return `${thousands(number)} ${number === 1 ? noun : plural}`;
}

function titled(title, ...content) {
  return content.flat().length ? [el("h3", "", title), ...content.flat()] : [];
}

// A button that gives its place, and the keyboard's focus, to what it stands for.
function reveal(label, build) {
  const opener = button("more", () => {
    const shown = build();
    opener.replaceWith(...shown);
    const target = shown[0].querySelector("summary") ?? shown[0];
    if (target.tabIndex < 0) target.tabIndex = -1;
    target.focus();
  }, label);
  return opener;
}

// The first `size` items, and a button for more: the page never holds 10,000 of anything.
function paged(items, size, noun, build) {
  const shown = items.slice(0, size).map((item) => build(item));
  const rest = items.slice(size);
  if (rest.length) shown.push(reveal(`… ${count(rest.length, ...noun)}`, () => paged(rest, 100, noun, build)));
  return shown;
}

// A <details> whose content is built when it is first opened.
function disclosure(className, summary, build, open = false) {
  const details = el("details", className, el("summary", "", summary));
  const fill = () => details.open && details.children.length === 1 && details.append(el("div", "", build()));
  details.addEventListener("toggle", fill);
  details.open = open;
  fill();
  return details;
}

function copyable(command) {
  const code = el("code", "", command);
  const copy = button("", async () => {
    getSelection().selectAllChildren(code);
    // Pages served over plain HTTP, as CI artifacts often are, have no clipboard object.
    const copied = await navigator.clipboard?.writeText(command).then(() => true, () => false);
    copy.textContent = copied || document.execCommand("copy") ? "Copied" : "Press Ctrl-C";
  }, "Copy");
  return el("div", "command", code, copy);
}
