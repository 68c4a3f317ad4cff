// Draws the part of the map that is in view: cells on a canvas, and names and frames as elements above it.

const FADED = 0.16;
const FRAME_PADDING = 6;
const MOST_FRAMES = 64; // more would hide the cells
const MOST_TAGS = 8;
const TAG_HEIGHT = 18;

class MapPainter {
  // Ranks outside `lit`, unless it is null, are faded.
  constructor(rows, layout, colouring, suspects, lit) {
    Object.assign(this, { rows, layout, colouring, suspects, lit });
  }

  // Returns the frames that it drew around small cells: {row, slots, box}.
  paint(left, width) {
    const { layout } = this;
    const [firstRow, endRow] = layout.rowsBetween(left, left + width);
    this.prepareCanvas(left, width);
    const marked = [];
    for (let row = firstRow; row < endRow; row++) {
      const slots = this.paintRow(row);
      if (slots.length) marked.push({ row, slots });
    }
    let frames = [];
    if (layout.outlined) this.outline(marked);
    else if (marked.length <= MOST_FRAMES) frames = marked.map((mark) => this.framed(mark));
    const names = layout.labelled ? this.rowLabels(firstRow, endRow) : this.ruler(firstRow, endRow);
    fill(byId("map-labels"), names, frames.map(({ box }) => moveTo(el("div", "map-frame"), box)));
    return frames;
  }

  prepareCanvas(left, width) {
    const canvas = byId("map-canvas");
    const { height } = this.layout;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    moveTo(canvas, { width, height });
    const style = getComputedStyle(canvas);
    this.ink = style.color;
    this.pen = canvas.getContext("2d");
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.translate(-Math.round(left), 0);
    Object.assign(this.pen, { font: `11px ${style.fontFamily}`, textBaseline: "middle", textAlign: "center" });
    this.colour = null;
    this.alpha = null;
  }

  // Setting a colour costs more than drawing a cell.
  usePaint(colour, alpha) {
    if (colour !== this.colour) this.pen.fillStyle = colour;
    if (alpha !== this.alpha) this.pen.globalAlpha = alpha;
    this.colour = colour;
    this.alpha = alpha;
  }

  isLit(rank) {
    return !this.lit || this.lit[rank] >= 0;
  }

  // Returns the slots that must stand out: those of suspects, and small ones that are lit among faded ones.
  paintRow(row) {
    const { layout, colouring } = this;
    const { ranks, host } = this.rows[row];
    if (!ranks.length && host.silent && !layout.labelled) {
      this.usePaint(this.ink, 0.6);
      this.fillCells(row, 0, layout.shape.cells - 1);
    }
    const marked = [];
    let first = 0;
    for (let slot = 0; slot < ranks.length; slot++) {
      const rank = ranks[slot];
      const lit = this.isLit(rank);
      if (lit && (this.suspects[rank] >= 0 || (this.lit && !layout.outlined))) marked.push(slot);
      // Cells that touch and look alike are drawn as one.
      const next = ranks[slot + 1];
      const sameLook = next >= 0 && colouring.indices[next] === colouring.indices[rank] && this.isLit(next) === lit;
      if (sameLook && !layout.gap) continue;
      if (rank !== NO_RANK) this.paintCells(row, first, slot, rank, lit);
      first = slot + 1;
    }
    return marked;
  }

  paintCells(row, first, last, rank, lit) {
    const category = this.colouring.categoryOf(rank);
    if (category) this.usePaint(category.colour, lit ? 1 : FADED);
    else this.usePaint(this.ink, 0.07);
    this.fillCells(row, first, last);
    if (!this.layout.numbered) return;
    if (category && lit) this.usePaint(category.ink, 1);
    else this.usePaint(this.ink, 0.5);
    const { x, y, width, height } = this.layout.box(row, first);
    this.pen.fillText(rank, x + width / 2, y + height / 2 + 1);
  }

  fillCells(row, first, last) {
    const { x, y, width, height } = this.layout.box(row, first, last);
    if (!this.layout.labelled) return this.pen.fillRect(x, y, width, height);
    this.pen.beginPath();
    this.pen.roundRect(x, y, width, height, this.layout.numbered ? 4 : 2);
    this.pen.fill();
  }

  outline(marked) {
    const { pen, layout } = this;
    Object.assign(pen, { globalAlpha: 1, strokeStyle: this.ink, lineWidth: layout.labelled ? 2 : 1 });
    pen.beginPath();
    for (const { row, slots } of marked) {
      for (const slot of slots) {
        const { x, y, width, height } = layout.box(row, slot, slot, layout.labelled ? 0 : 0.5);
        pen.roundRect(x, y, width, height, layout.numbered ? 4 : 1);
      }
    }
    pen.stroke();
  }

  framed({ row, slots }) {
    return { row, slots, box: this.layout.box(row, slots[0], slots.at(-1), FRAME_PADDING) };
  }

  rowLabels(firstRow, endRow) {
    const { layout } = this;
    const labels = [];
    for (let row = firstRow; row < endRow; row++) {
      const { label, host, ranks } = this.rows[row];
      const { x, y, height } = layout.box(row, 0);
      const name = el("div", "map-label", shortenedInTheMiddle(label, LONGEST_LABEL));
      name.classList.toggle("suspect", ranks.some((rank) => this.suspects[rank] >= 0));
      labels.push(moveTo(name, { x: x - layout.labelWidth, y, height }));
      if (!ranks.length && host.silent) labels.push(moveTo(el("div", "map-label", "no answer"), { x, y, height }));
    }
    return labels;
  }

  // Above as many columns as there is room for, the name of the first host.
  ruler(firstRow, endRow) {
    const { layout } = this;
    const rowsPerTick = Math.ceil((layout.nameWidth + 16) / layout.columnWidth) * layout.rowsPerColumn;
    const ticks = [];
    for (let row = firstRow - (firstRow % rowsPerTick); row < endRow; row += rowsPerTick) {
      const x = layout.rowLeft(row);
      if (row > 0 && x + layout.nameWidth > layout.width) break;
      const name = shortenedInTheMiddle(this.rows[row].label, LONGEST_LABEL);
      ticks.push(moveTo(el("div", "map-label tick", name), { x, y: MARGIN, height: RULER_HEIGHT - 2 }));
    }
    return ticks;
  }

  // Buttons that name the hosts of a few frames, where they cover no other frame.
  tags(frames, onClick) {
    if (frames.length > MOST_TAGS) return [];
    const taken = frames.map((frame) => frame.box);
    const tags = [];
    for (const frame of frames) {
      const name = shortenedInTheMiddle(this.rows[frame.row].label, LONGEST_LABEL);
      const width = Math.ceil(name.length * LETTER_WIDTH) + 12;
      let x = frame.box.x + frame.box.width + 3;
      if (x + width > this.layout.width) x = Math.max(frame.box.x - width - 3, 0);
      const box = { x, y: frame.box.y + (frame.box.height - TAG_HEIGHT) / 2, width, height: TAG_HEIGHT };
      if (taken.some((other) => boxesOverlap(other, box))) continue;
      taken.push(box);
      tags.push(moveTo(button("map-tag", () => onClick(frame), name), box));
    }
    return tags;
  }
}

function shortenedInTheMiddle(text, length) {
  if (text.length <= length) return text;
  return `${text.slice(0, length / 2 - 1)}…${text.slice(-length / 2)}`;
}
