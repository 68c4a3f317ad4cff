// The map: a row of cells per host. A bad host is a bar across, and a stride is a stripe down.
// This file has the zoom, the pointer and the keys. A cell is {row, slot}; a negative slot is the whole row.

const ARROW_KEYS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const DRAG_PIXELS = 5;
const WHEEL_PER_ZOOM = 40;

class RankMap {
  constructor(report, select) {
    this.report = report;
    this.select = select;
    this.scroller = byId("map");
    this.rows = mapRows(report);
    this.suspects = indexByRank([{ members: report.suspects }], report.size);
    this.shape = { rows: this.rows.length, cells: 1, letters: 0, digits: String(report.size - 1).length };
    for (const { ranks, label } of this.rows) {
      this.shape.cells = Math.max(this.shape.cells, ranks.length);
      this.shape.letters = Math.max(this.shape.letters, label.length);
    }
    this.zoom = null; // an index into CELL_SIZES, or null to show the whole job
    this.cursor = null;
    this.selected = null;
    this.frames = [];
    byId("map-part").hidden = !this.rows.length;
    this.listenToPointer();
    this.listenToZoom();
    this.scroller.onkeydown = (event) => this.onKey(event);
    this.scroller.onscroll = () => this.paint();
  }

  // Ranks outside `lit`, unless it is null, are faded.
  show(view, colouring, lit) {
    Object.assign(this, { view, colouring });
    this.lit = lit && indexByRank([{ members: lit }], this.report.size);
    this.layOut();
  }

  layOut() {
    if (!this.rows.length) return;
    const width = this.scroller.clientWidth;
    this.whole = MapLayout.fitting(this.shape, width);
    if (this.zoom >= this.whole.zoom) this.zoom = null;
    this.layout = this.zoom === null ? this.whole : new MapLayout(this.shape, this.zoom, width);
    moveTo(byId("map-extent"), { width: Math.max(this.layout.width, width), height: this.layout.height });
    byId("zoom").hidden = this.whole.zoom === 0;
    byId("zoom-in").disabled = this.layout.zoom === 0;
    byId("zoom-out").disabled = this.zoom === null;
    byId("zoom-fit").disabled = this.zoom === null;
    this.scroller.classList.toggle("zoomed", this.zoom !== null);
    this.paint();
  }

  paint() {
    const painter = new MapPainter(this.rows, this.layout, this.colouring, this.suspects, this.lit);
    this.frames = painter.paint(this.scroller.scrollLeft, this.scroller.clientWidth);
    const selectFrame = ({ row, slots }) => this.select(membersOf(slots.map((slot) => this.rows[row].ranks[slot])));
    byId("map-labels").append(...painter.tags(this.frames, selectFrame));
    this.ring("map-selected", this.selected);
    this.ring("map-cursor", this.cursor);
  }

  markSelection(selection) {
    this.selected = this.cellOf(onlyRank(selection));
    if (!this.layout) return;
    this.ring("map-selected", this.selected);
    if (this.selected) this.scrollTo(this.selected);
  }

  ring(id, cell) {
    byId(id).hidden = !cell;
    // The selection's ring goes round the frame that a small cell may have.
    const wide = id === "map-selected" && !this.layout.outlined;
    if (cell) moveTo(byId(id), this.boxOf(cell, wide ? FRAME_PADDING + 2 : 3));
  }

  boxOf({ row, slot }, padding = 0) {
    if (slot < 0) return this.layout.box(row, 0, this.shape.cells - 1, padding);
    return this.layout.box(row, slot, slot, padding);
  }

  cellOf(rank) {
    if (rank === undefined) return null;
    const row = this.rows.findIndex(({ ranks }) => ranks.includes(rank));
    return row < 0 ? null : { row, slot: this.rows[row].ranks.indexOf(rank) };
  }

  // Where the keys and the zoom start.
  home() {
    return this.selected ?? this.cellOf(firstRank(this.report.suspects)) ?? { row: 0, slot: 0 };
  }

  scrollTo(cell) {
    const { scrollLeft, clientWidth } = this.scroller;
    const { x, width } = this.boxOf(cell);
    if (x < scrollLeft || x + width > scrollLeft + clientWidth) this.scroller.scrollLeft = x - clientWidth / 2;
  }

  // Inside a frame, the pointer is on the nearest cell that the frame is for: that may be one pixel wide.
  cellUnder(event) {
    const view = byId("map-extent").getBoundingClientRect();
    const x = event.clientX - view.left;
    const y = event.clientY - view.top;
    const frames = this.frames.filter((frame) => boxContains(frame.box, x, y));
    const framed = frames.flatMap(({ row, slots }) => slots.map((slot) => ({ row, slot })));
    const distance = (cell) => {
      const box = this.boxOf(cell);
      return Math.hypot(box.x + box.width / 2 - x, box.y + box.height / 2 - y);
    };
    if (framed.length) return framed.sort((a, b) => distance(a) - distance(b))[0];

    const cell = this.layout.cellAt(x, y);
    if (!cell) return null;
    const { ranks } = this.rows[cell.row];
    if (cell.slot < 0 || !ranks.length) return { row: cell.row, slot: -1 };
    return ranks[cell.slot] >= 0 ? cell : null;
  }

  selectCell(cell) {
    if (!cell) return;
    const { ranks } = this.rows[cell.row];
    const chosen = cell.slot < 0 ? [...ranks] : [ranks[cell.slot]];
    const members = membersOf(chosen.filter((rank) => rank >= 0));
    if (!isEmpty(members)) this.select(members);
  }

  listenToPointer() {
    const canvas = byId("map-canvas");
    let pressedAt = 0;
    let dragged = false;
    canvas.onpointerdown = (event) => {
      pressedAt = event.clientX;
      dragged = false;
    };
    canvas.onpointermove = (event) => {
      if (event.pointerType === "touch") return;
      if (event.buttons && this.zoom !== null && Math.abs(event.clientX - pressedAt) > DRAG_PIXELS) dragged = true;
      if (event.buttons && dragged) this.scroller.scrollLeft -= event.movementX;
      this.point(this.cellUnder(event));
    };
    canvas.onclick = (event) => {
      if (!dragged) this.selectCell(this.cellUnder(event));
    };
    canvas.onpointerleave = () => this.point(null);
    this.scroller.onblur = () => this.point(null);
    this.scroller.onfocus = () => {
      if (this.scroller.matches(":focus-visible")) this.point(this.home());
    };
  }

  listenToZoom() {
    byId("zoom-in").onclick = () => this.zoomBy(1);
    byId("zoom-out").onclick = () => this.zoomBy(-1);
    byId("zoom-fit").onclick = () => this.zoomBy(-CELL_SIZES.length);
    this.scroller.ondblclick = (event) => this.zoomBy(1, this.cellUnder(event));
    let turned = 0;
    // Browsers report a pinch on a touchpad as the wheel with Ctrl.
    this.scroller.onwheel = (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      turned -= event.deltaY;
      if (Math.abs(turned) < WHEEL_PER_ZOOM) return;
      this.zoomBy(Math.sign(turned), this.cellUnder(event));
      turned = 0;
    };
  }

  // A step is two cell sizes. The column of `cell` stays where it is; with no cell, the selection's is centred.
  zoomBy(steps, cell = null) {
    const { scrollLeft, clientWidth } = this.scroller;
    const offset = cell ? this.boxOf(cell).x - scrollLeft : clientWidth / 2;
    const anchor = cell ?? this.anchorInView();
    this.zoom = Math.max(this.layout.zoom - 2 * steps, 0);
    this.point(null);
    this.layOut();
    this.scroller.scrollLeft = this.boxOf(anchor).x - offset;
    this.paint();
  }

  anchorInView() {
    const { scrollLeft, clientWidth } = this.scroller;
    const [firstRow, endRow] = this.layout.rowsBetween(scrollLeft, scrollLeft + clientWidth);
    const home = this.home();
    if (home.row >= firstRow && home.row < endRow) return home;
    return { row: Math.floor((firstRow + endRow) / 2), slot: 0 };
  }

  onKey(event) {
    if (event.target !== this.scroller || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key in ARROW_KEYS) this.move(...ARROW_KEYS[event.key]);
    else if (event.key === "Enter" || event.key === " ") this.selectCell(this.cursor);
    else if (event.key === "+" || event.key === "=") this.zoomBy(1);
    else if (event.key === "-") this.zoomBy(-1);
    else return;
    event.preventDefault();
  }

  move(down, right) {
    let { row, slot } = this.cursor ?? this.home();
    row += down;
    slot += right;
    if (right && this.rows[row].ranks[slot] === undefined) {
      row += right * this.layout.rowsPerColumn;
      slot = right > 0 ? 0 : LONGEST_ROW;
    }
    if (!this.rows[row]) return;
    const cell = { row, slot: Math.min(Math.max(slot, 0), this.rows[row].ranks.length - 1) };
    this.scrollTo(cell);
    this.point(cell);
  }

  point(cell) {
    const tooltip = byId("tooltip");
    this.cursor = cell;
    this.ring("map-cursor", cell);
    tooltip.hidden = !cell;
    if (!cell) return;
    fill(tooltip, this.describe(cell));
    const ring = byId("map-cursor").getBoundingClientRect();
    const x = clamp(ring.left, 4, document.documentElement.clientWidth - tooltip.offsetWidth - 4);
    const roomBelow = ring.bottom + tooltip.offsetHeight + 12 < innerHeight;
    const y = roomBelow ? ring.bottom + 8 : ring.top - tooltip.offsetHeight - 8;
    moveTo(tooltip, { x: x + scrollX, y: y + scrollY });
  }

  describe({ row, slot }) {
    const { host, label, ranks } = this.rows[row];
    const rank = ranks[slot] ?? NO_RANK;
    if (rank === NO_RANK) return el("b", "", host?.name ?? label, host?.silent && ": no answer");
    const rankClass = this.view.classOf(rank);
    const category = this.colouring.categoryOf(rank);
    const colourLabel = category?.label ?? this.colouring.emptyLabel;
    return [
      el("div", "", el("b", "", `rank ${rank}`), " ", this.report.hosts.whereIs(rank)),
      rankClass && el("div", "", classLabel(rankClass), " ", rankClass.site && el("code", "", place(rankClass.site))),
      (!rankClass || !this.colouring.byClass) && el("div", "", colourLabel),
    ];
  }
}
