// Where things are on the map. Rows fill a column from the top, and columns go to the right.

// From the closest zoom to the farthest: a cell's width and height, in pixels.
const CELL_SIZES = [
  [28, 28], [22, 22], [16, 16], [13, 13], [9, 9], [7, 7], [5, 5], [4, 4], [3, 3], [2, 2], [2, 1], [1, 1],
];
const NUMBERED_CELL = 22; // the smallest that holds its rank
const LABELLED_CELL = 13; // the smallest with room for its host's name
const OUTLINED_CELL = 7;
const MAP_HEIGHT = 340; // exceeded only when cells are as small as they can be
const MARGIN = 8; // for the frames around small cells
const RULER_HEIGHT = 20;
const LETTER_WIDTH = 6.7;
const LONGEST_LABEL = 48; // in letters

class MapLayout {
  // `shape` has the number of rows, and the most cells, letters of a label and digits of a rank that one has.
  constructor(shape, zoom, viewWidth) {
    const [width, height] = CELL_SIZES[zoom];
    this.shape = shape;
    this.zoom = zoom;
    this.numbered = height >= NUMBERED_CELL;
    this.labelled = height >= LABELLED_CELL;
    this.outlined = height >= OUTLINED_CELL;
    this.cellHeight = height;
    this.cellWidth = this.numbered ? Math.max(width, Math.ceil(shape.digits * LETTER_WIDTH) + 10) : width;
    this.gap = 0;
    if (height >= 4) this.gap = this.labelled ? 2 : 1;
    this.nameWidth = Math.ceil(Math.min(shape.letters, LONGEST_LABEL) * LETTER_WIDTH) + 10;
    this.labelWidth = this.labelled ? this.nameWidth : 0;
    this.top = this.labelled ? MARGIN : RULER_HEIGHT + MARGIN;
    const gutter = this.labelled ? 18 : height;
    this.columnWidth = this.labelWidth + shape.cells * this.cellWidth + gutter;
    const columnsInView = Math.floor((viewWidth - 2 * MARGIN + gutter) / this.columnWidth);
    this.rowsPerColumn = Math.max(Math.ceil(shape.rows / Math.max(columnsInView, 1)), Math.min(shape.rows, 4));
    this.fits = columnsInView > 0 && this.rowsPerColumn * height <= MAP_HEIGHT;
    // What does not fit scrolls sideways. The farthest zoom always shows the whole job.
    if (!this.fits && zoom < CELL_SIZES.length - 1) {
      this.rowsPerColumn = Math.min(shape.rows, Math.floor(MAP_HEIGHT / height));
    }
    this.columns = Math.ceil(shape.rows / this.rowsPerColumn);
    this.width = this.columns * this.columnWidth - gutter + 2 * MARGIN;
    this.height = this.top + this.rowsPerColumn * height + MARGIN;
  }

  // The layout with the largest cells that shows the whole job.
  static fitting(shape, viewWidth) {
    const layouts = CELL_SIZES.map((_, zoom) => new MapLayout(shape, zoom, viewWidth));
    return layouts.find((layout) => layout.fits) ?? layouts.at(-1);
  }

  columnOf(row) {
    return Math.floor(row / this.rowsPerColumn);
  }

  // The x of a row's first cell.
  rowLeft(row) {
    return MARGIN + this.columnOf(row) * this.columnWidth + this.labelWidth;
  }

  rowTop(row) {
    return this.top + (row % this.rowsPerColumn) * this.cellHeight;
  }

  // The box around the cells of a row from slot `first` to `last`, with `padding` on each side.
  box(row, first, last = first, padding = 0) {
    return {
      x: this.rowLeft(row) + first * this.cellWidth - padding,
      y: this.rowTop(row) - padding,
      width: (last - first + 1) * this.cellWidth - this.gap + 2 * padding,
      height: this.cellHeight - this.gap + 2 * padding,
    };
  }

  // The row and slot at a point, or null. The slot is negative on the row's label.
  cellAt(x, y) {
    const column = Math.floor((x - MARGIN) / this.columnWidth);
    const line = Math.floor((y - this.top) / this.cellHeight);
    const row = column * this.rowsPerColumn + line;
    if (column < 0 || line < 0 || line >= this.rowsPerColumn || row >= this.shape.rows) return null;
    return { row, slot: Math.floor((x - this.rowLeft(row)) / this.cellWidth) };
  }

  // The first row between two values of x, and the one after the last.
  rowsBetween(left, right) {
    const firstColumn = Math.max(Math.floor((left - MARGIN) / this.columnWidth), 0);
    const endColumn = Math.ceil(right / this.columnWidth);
    return [firstColumn * this.rowsPerColumn, Math.min(endColumn * this.rowsPerColumn, this.shape.rows)];
  }
}

function boxContains(box, x, y) {
  return x >= box.x && x <= box.x + box.width && y >= box.y && y <= box.y + box.height;
}

function boxesOverlap(a, b) {
  return a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;
}
