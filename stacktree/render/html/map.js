// The map: a row of cells per host, and rows in columns. A bad host is a bar across, and a stride a stripe down.

const CELL_SIZES = [30, 22, 16, 12, 9, 7, 5, 4, 3, 2, 1];
const LONGEST_ROW = 32;
const MAP_HEIGHT = 420; // exceeded only when cells are as small as they can be
const LABELLED = 12; // the smallest cell beside which there is room for text
const FRAMED = 64; // the most rows that get a frame
const MAP_HELP = "A row per host, a cell per rank; suspects are outlined. Point at a cell, or use the arrow keys.";

class RankMap {
  constructor(report, choose) {
    this.classOf = report.classOf;
    this.canvas = byId("map");
    this.rows = report.hosts.flatMap(rowsOf);
    this.rowLength = this.rows.reduce((longest, row) => Math.max(longest, row.ranks.length), 1);
    this.longestName = Math.min(this.rows.reduce((longest, row) => Math.max(longest, row.host.label.length), 0), 24);
    this.cursor = null;
    this.firstSuspect = this.find((rank) => this.classOf[rank]?.suspect) ?? { row: 0, slot: 0 };
    byId("hosts").hidden = !this.rows.length;
    byId("readout").textContent = MAP_HELP;
    this.listen(() => this.classAtCursor() && choose(this.classAtCursor()));
  }

  find(wanted) {
    const row = this.rows.findIndex(({ ranks }) => ranks.some(wanted));
    return row < 0 ? null : { row, slot: this.rows[row].ranks.findIndex(wanted) };
  }

  listen(chooseAtCursor) {
    const { canvas } = this;
    canvas.onpointermove = ({ offsetX, offsetY }) => this.point(this.cellAt(offsetX, offsetY));
    canvas.onpointerleave = canvas.onblur = () => this.point(null);
    canvas.onfocus = () => this.point(this.cursor ?? this.firstSuspect);
    canvas.onclick = (event) => {
      canvas.onpointermove(event); // a touch does not hover first
      chooseAtCursor();
    };
    canvas.onkeydown = (event) => {
      const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
      if (step) this.move(...step);
      else if (event.key === "Enter" || event.key === " ") chooseAtCursor();
      else return;
      event.preventDefault();
    };
  }

  // The largest cells with which every row fits.
  layOut(width) {
    const layouts = CELL_SIZES.map((cell) => {
      const label = cell >= LABELLED ? this.longestName * 7 + 8 : 0;
      const cellWidth = cell >= 22 ? Math.max(cell, String(this.classOf.length).length * 7 + 8) : cell;
      const pitch = label + this.rowLength * cellWidth + (cell >= LABELLED ? 18 : cell);
      const perColumn = Math.max(Math.ceil(this.rows.length / Math.max(Math.floor(width / pitch), 1)), 4);
      const gap = cell >= LABELLED ? 2 : cell >= 4 ? 1 : 0;
      return { cell, cellWidth, gap, label, pitch, perColumn, height: Math.min(perColumn, this.rows.length) * cell };
    });
    this.layout = layouts.find(({ height, pitch }) => height <= MAP_HEIGHT && pitch <= width) ?? layouts.at(-1);
  }

  corner(row, slot) {
    const { cell, cellWidth, label, pitch, perColumn } = this.layout;
    return [Math.floor(row / perColumn) * pitch + label + slot * cellWidth, (row % perColumn) * cell];
  }

  cellAt(x, y) {
    const { cell, cellWidth, label, pitch, perColumn } = this.layout;
    const row = Math.floor(x / pitch) * perColumn + Math.min(Math.floor(y / cell), perColumn - 1);
    return this.clamp(row, Math.floor(((x % pitch) - label) / cellWidth));
  }

  clamp(row, slot) {
    return this.rows[row] ? { row, slot: Math.max(Math.min(slot, this.rows[row].ranks.length - 1), 0) } : null;
  }

  move(down, right) {
    const { row, slot } = this.cursor ?? this.firstSuspect;
    const leaves = right && this.rows[row].ranks[slot + right] === undefined;
    const next = leaves
      ? this.clamp(row + right * this.layout.perColumn, right > 0 ? 0 : LONGEST_ROW)
      : this.clamp(row + down, slot + right);
    if (next) this.point(next);
  }

  classAtCursor() {
    return this.cursor && this.classOf[this.rows[this.cursor.row].ranks[this.cursor.slot]];
  }

  point(cursor) {
    this.cursor = cursor;
    byId("readout").textContent = cursor ? this.describe(cursor) : MAP_HELP;
    const pen = this.canvas.getContext("2d");
    pen.putImageData(this.picture, 0, 0);
    if (cursor) this.outline(pen, this.corner(cursor.row, cursor.slot), -1);
  }

  describe({ row, slot }) {
    const { host, ranks } = this.rows[row];
    if (!ranks.length) return `${host.label}: ${host.silent ? "no answer" : "no ranks"}`;
    const rankClass = this.classAtCursor();
    const doing = rankClass ? rankClass.label + (rankClass.suspect ? " (suspect)" : "") : "no evidence";
    return `rank ${ranks[slot]} on ${host.label}: ${doing}`;
  }

  // Ranks outside `lit`, if it is given, are faded.
  draw(lit) {
    if (!this.rows.length) return;
    const pen = this.prepare();
    const isLit = (rank) => !lit || lit.spans[spanReaching(lit.spans, rank)]?.[0] <= rank;
    const { cell, gap } = this.layout;
    const suspects = [];
    this.rows.forEach(({ ranks }, row) => {
      this.drawHost(pen, row);
      for (let slot = 0, end = 1; slot < ranks.length; slot = end++) {
        const [rankClass, shown] = [this.classOf[ranks[slot]], isLit(ranks[slot])];
        const alike = (rank) => this.classOf[rank] === rankClass && isLit(rank) === shown;
        // Cells that touch and look alike are one stroke of the pen.
        while (!gap && end < ranks.length && alike(ranks[end])) end++;
        this.drawCells(pen, this.corner(row, slot), ranks[slot], end - slot, shown);
        if (shown && (rankClass?.suspect || (lit && cell < 7))) suspects.push([row, slot], [row, end - 1]);
      }
    });
    pen.globalAlpha = 1;
    this.mark(pen, suspects);
    this.picture = pen.getImageData(0, 0, this.canvas.width, this.canvas.height);
  }

  prepare() {
    const { canvas } = this;
    const width = Math.max(byId("readout").clientWidth, 100);
    this.layOut(width);
    Object.assign(canvas, { width: width * devicePixelRatio, height: this.layout.height * devicePixelRatio });
    Object.assign(canvas.style, { width: `${width}px`, height: `${this.layout.height}px` });
    this.ink = getComputedStyle(canvas).color;
    const pen = canvas.getContext("2d", { willReadFrequently: true });
    pen.scale(devicePixelRatio, devicePixelRatio);
    this.fill = this.alpha = null;
    return Object.assign(pen, { font: "11px monospace", textBaseline: "middle" });
  }

  // Setting a colour costs more than drawing a cell.
  dip(pen, colour, alpha = 1) {
    if (this.fill !== colour) pen.fillStyle = this.fill = colour;
    if (this.alpha !== alpha) pen.globalAlpha = this.alpha = alpha;
  }

  drawHost(pen, row) {
    const { cell, cellWidth, label } = this.layout;
    const { host, ranks, first } = this.rows[row];
    const [x, y] = this.corner(row, 0);
    if (label && first) {
      this.dip(pen, this.ink);
      pen.fillText(host.label, x - label, y + cell / 2, label - 8);
    }
    if (host.silent && !ranks.length) {
      this.dip(pen, this.ink);
      if (label) pen.fillText("no answer", x + 2, y + cell / 2, this.rowLength * cellWidth + 12);
      else pen.fillRect(x, y, this.rowLength * cellWidth, cell);
    }
  }

  drawCells(pen, [x, y], rank, length, lit) {
    const { cell, cellWidth, gap } = this.layout;
    const { colour = "#b8bec6", ink = "#1a1d21" } = this.classOf[rank] ?? {};
    this.dip(pen, colour, lit ? 1 : 0.18);
    pen.fillRect(x, y, length * cellWidth - gap, cell - gap);
    if (cell < 22) return;
    this.dip(pen, lit ? ink : this.ink, lit ? 1 : 0.5);
    pen.fillText(rank, x + (cellWidth - gap - pen.measureText(rank).width) / 2, y + cell / 2);
  }

  mark(pen, cells) {
    const { cell } = this.layout;
    if (cell >= 7) cells.forEach(([row, slot]) => this.outline(pen, this.corner(row, slot), 0.5));
    else this.frame(pen, [...groupBy(cells, ([row]) => row)]);
  }

  // Cells too small to outline get a frame, one for each host, if that leaves the rest visible.
  frame(pen, rows) {
    const { cell, cellWidth } = this.layout;
    for (const [row, cells] of rows.length <= FRAMED ? rows : []) {
      const [[left, top], [right]] = [cells[0], cells.at(-1)].map(([, slot]) => this.corner(row, slot));
      const colour = this.classOf[this.rows[row].ranks[cells[0][1]]]?.colour ?? this.ink;
      for (const [lineWidth, strokeStyle] of [[8, "#fff"], [4, colour]]) {
        Object.assign(pen, { lineWidth, strokeStyle });
        pen.strokeRect(left - 6, top - 6, right - left + cellWidth + 12, cell + 12);
      }
    }
  }

  outline(pen, [x, y], inset) {
    const { cell, cellWidth, gap } = this.layout;
    pen.strokeStyle = this.ink;
    pen.lineWidth = cell >= LABELLED || inset < 0 ? 2 : 1;
    pen.strokeRect(x + inset, y + inset, cellWidth - gap - 2 * inset, cell - gap - 2 * inset);
  }
}

function rowsOf(host) {
  const length = Math.max(Math.ceil(host.ranks.length / LONGEST_ROW), 1);
  const ranks = (at) => host.ranks.subarray(at * LONGEST_ROW, (at + 1) * LONGEST_ROW);
  return Array.from({ length }, (_, at) => ({ host, ranks: ranks(at), first: at === 0 }));
}
