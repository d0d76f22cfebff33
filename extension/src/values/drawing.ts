/** Draws a heatmap on a canvas: the labels of its axes, its tiles, and numbers in large cells. */

import { formatAmong, formatRounded, formatToken } from "../format";
import type { AxisData } from "../protocol";
import { isDark } from "../theme";
import { type ColourScale, colourFunction, cssColour } from "./colours";
import { type CellValue, type Tile, cellOf, valueAt } from "./tiles";
import {
  ACROSS,
  DOWN,
  type Direction,
  type Pair,
  type Viewport,
  WIDTH_OF_A_NUMBER,
} from "./viewport";

const FONT_SIZE = 11;
const HEIGHT_OF_A_NUMBER = 14;
const LONGEST_LABEL = 12;
const LONGEST_NUMBER = 10;
const LABEL_GAP = 5;
const TOP_MARGIN = 58;
const LEFT_MARGIN = 72;
/** A NaN or an infinity is drawn at least this many pixels wide, and a rare one gets a ring. */
const SMALLEST_MARK = 3;
const RING_RADIUS = 6;
const MOST_RINGS = 30;
const MOST_MARKS = 2000;

/** Turns a position in cells, in one direction, into a position in pixels. */
type ToPixel = (direction: Direction, position: number) => number;

/** Returns the pixels that the labels take above the cells and to their left. */
export function labelMargins(view: Viewport, axes: AxisData[]): Pair {
  const hasLabels = (direction: Direction) => axes[view.axes[direction]]?.labels;
  return [hasLabels(ACROSS) ? TOP_MARGIN : 0, hasLabels(DOWN) ? LEFT_MARGIN : 0];
}

/** Resizes the canvas, and draws the part of the heatmap that is in view. */
export function drawHeatmap(
  canvas: HTMLCanvasElement,
  view: Viewport,
  axes: AxisData[],
  tiles: Tile[],
  scale: ColourScale,
): void {
  const pen = canvas.getContext("2d");
  if (!pen) return;
  const { cellSize, origin, cellCounts, area } = view;
  const margins = labelMargins(view, axes);
  const planeHeight = cellCounts[DOWN] * cellSize[DOWN];
  const height = margins[DOWN] + Math.ceil(Math.min(area[DOWN], planeHeight));
  const width = margins[ACROSS] + area[ACROSS];
  const toPixel: ToPixel = (direction, position) => {
    const cells = Math.min(position, cellCounts[direction]) - origin[direction];
    return Math.round(margins[direction] + cells * cellSize[direction]);
  };

  canvas.style.height = `${height}px`;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `${FONT_SIZE}px ${getComputedStyle(canvas).fontFamily}`;
  pen.textBaseline = "middle";
  drawLabels(pen, view, DOWN, axes[view.axes[DOWN]]?.labels ?? [], toPixel);
  drawLabels(pen, view, ACROSS, axes[view.axes[ACROSS]]?.labels ?? [], toPixel);

  // A tile that is partly out of view must not cover the labels.
  pen.rect(margins[ACROSS], margins[DOWN], width, height);
  pen.clip();
  pen.imageSmoothingEnabled = false;
  for (const { picture, start, stride } of tiles) {
    const top = toPixel(DOWN, start[DOWN]);
    const left = toPixel(ACROSS, start[ACROSS]);
    const bottom = toPixel(DOWN, start[DOWN] + stride[DOWN] * picture.height);
    const right = toPixel(ACROSS, start[ACROSS] + stride[ACROSS] * picture.width);
    pen.drawImage(picture, left, top, right - left, bottom - top);
  }

  if (Math.min(...cellSize) < RING_RADIUS) markNonFinite(pen, tiles, scale, toPixel);
  if (cellSize[ACROSS] >= WIDTH_OF_A_NUMBER && cellSize[DOWN] >= HEIGHT_OF_A_NUMBER) {
    drawNumbers(pen, view, tiles, scale, toPixel);
  }
}

/** Makes each NaN and infinity large enough to see, unless so many can't be missed anyway. */
function markNonFinite(
  pen: CanvasRenderingContext2D,
  tiles: Tile[],
  scale: ColourScale,
  toPixel: ToPixel,
): void {
  for (const value of [-Infinity, Infinity, NaN]) {
    const positions = tiles.map(({ nonFinite, values }) =>
      nonFinite.filter((position) => Object.is(values[position], value)),
    );
    if (positions.reduce((count, { length }) => count + length, 0) > MOST_MARKS) continue;
    const cells = tiles.flatMap((tile, number) =>
      (positions[number] ?? []).map((position) => cellOf(tile, position)),
    );
    const colour = cssColour(value, scale);
    for (const [row, column] of cells) {
      const x = toPixel(ACROSS, column + 0.5);
      const y = toPixel(DOWN, row + 0.5);
      pen.fillStyle = pen.strokeStyle = colour;
      pen.fillRect(x - 1, y - 1, SMALLEST_MARK, SMALLEST_MARK);
      if (cells.length > MOST_RINGS) continue;
      pen.lineWidth = 2;
      pen.beginPath();
      pen.arc(x + 0.5, y + 0.5, RING_RADIUS, 0, 2 * Math.PI);
      pen.stroke();
    }
  }
}

/** Writes one axis's labels. Where cells are smaller than the font, some labels are skipped. */
function drawLabels(
  pen: CanvasRenderingContext2D,
  view: Viewport,
  direction: Direction,
  labels: string[],
  toPixel: ToPixel,
): void {
  const [first, stop] = view.visibleRange(direction);
  const step = Math.ceil(FONT_SIZE / view.cellSize[direction]);
  const length = (direction === ACROSS ? TOP_MARGIN : LEFT_MARGIN) - LABEL_GAP;
  pen.fillStyle = isDark() ? "#ddd" : "#222";
  for (let position = first; position < Math.min(stop, labels.length); position += step) {
    const middle = toPixel(direction, position + 0.5);
    pen.save();
    if (direction === ACROSS) {
      pen.translate(middle, length);
      pen.rotate(-Math.PI / 2);
      pen.textAlign = "left";
    } else {
      pen.translate(length, middle);
      pen.textAlign = "right";
    }
    pen.fillText(formatToken(labels[position] ?? "").slice(0, LONGEST_LABEL), 0, 0, length);
    pen.restore();
  }
}

/** Writes each cell's value in it, dark on a light cell and white on a dark one. */
function drawNumbers(
  pen: CanvasRenderingContext2D,
  view: Viewport,
  tiles: Tile[],
  scale: ColourScale,
  toPixel: ToPixel,
): void {
  const [firstRow, stopRow] = view.visibleRange(DOWN);
  const [firstColumn, stopColumn] = view.visibleRange(ACROSS);
  const colourOf = colourFunction(scale);
  const widest = view.cellSize[ACROSS] - 4;
  pen.textAlign = "center";
  for (let row = firstRow; row < stopRow; row++) {
    for (let column = firstColumn; column < stopColumn; column++) {
      const found = valueAt(tiles, [row, column]);
      if (!found) continue;
      const [, green] = colourOf(found.value); // green is most of a colour's brightness
      pen.fillStyle = green > 125 ? "#111" : "#fff";
      const x = toPixel(ACROSS, column + 0.5);
      const y = toPixel(DOWN, row + 0.5);
      pen.fillText(cellText(found, scale), x, y, widest);
    }
  }
}

/** Returns the most exact text of a value that fits in a cell. */
function cellText({ value, exactText }: CellValue, { radius }: ColourScale): string {
  const texts = [formatAmong(value, radius), formatRounded(value)];
  if (Number.isInteger(value)) texts.unshift(exactText.replace("-", "−"));
  return texts.find((text) => text.length <= LONGEST_NUMBER) ?? formatRounded(value);
}
