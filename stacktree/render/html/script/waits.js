// Who waits for whom: the graph, at the positions that wait_graph.py found, and the whole list.

const SMALLEST_SCALE = 0.82;
const SVG = "http://www.w3.org/2000/svg";

function showWaits(report, select) {
  byId("waits").hidden = !report.waits.length;
  if (!report.waits.length) return;
  const { title, width, height, arrows } = report.waitGraph;
  const lines = svgElement("svg", { width, height, "aria-hidden": true });
  lines.append(...arrows.map(arrowShape));
  const nodes = report.waitNodes.map((node) => waitNode(node, select));
  const graph = moveTo(el("div", "graph", lines, nodes), { width, height });
  const list = () => paged(report.waits, 30, ["more wait"], (wait) => waitRow(wait, select));
  fill(byId("waits-title"), title);
  fill(byId("wait-graph"), graph);
  fill(byId("wait-list"), disclosure("", `List ${count(report.waits.length, "wait")}`, list, !nodes.length));
  graph.style.zoom = clamp(byId("wait-graph").clientWidth / (width + 1), SMALLEST_SCALE, 1);
  centreRoot();
}

// Where the graph is still too wide, as on a phone, it scrolls sideways.
function centreRoot() {
  const scroller = byId("wait-graph");
  const root = scroller.querySelector(".root")?.getBoundingClientRect();
  if (!root) return;
  const view = scroller.getBoundingClientRect();
  scroller.scrollLeft = root.left + root.width / 2 - (view.left + view.width / 2);
}

function svgElement(tag, attributes) {
  const element = document.createElementNS(SVG, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

// `curve` is the points of a Bézier spline, and `tip` is where the arrowhead at its end points to.
function arrowShape({ curve, tip, style }) {
  const [start, ...rest] = curve;
  const [x, y] = curve.at(-1);
  const sideX = (tip[1] - y) * 0.45;
  const sideY = (x - tip[0]) * 0.45;
  const shape = svgElement("g", { class: `arrow ${style}` });
  shape.append(
    svgElement("path", { d: `M ${start} C ${rest.join(" ")}` }),
    svgElement("polygon", { points: `${tip} ${x + sideX},${y + sideY} ${x - sideX},${y - sideY}` }),
  );
  return shape;
}

function waitNode(node, select) {
  const box = button(node.root ? "node root" : "node", () => select(node.members),
    el("span", "who", node.title),
    node.doing.map((line) => el("span", "doing", line)));
  box.classList.toggle("rest", node.rest);
  box.title = [who(node.members, 40), ...node.doing].join("\n");
  box.members = node.members;
  return moveTo(box, node);
}

function waitRow({ waiter, awaited, operation, inCycle }, select) {
  return el("p", "wait",
    ranksLink(waiter, select, 3), " → ", ranksLink(awaited, select, 3),
    operation && ` in ${operation}`,
    inCycle && el("span", "suspect", " (cycle)"));
}
