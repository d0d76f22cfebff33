/** Puts tiles on a canvas, with token labels beside them, and numbers where cells are large. */

import { decimal, visible } from "../format";
import type { AxisData } from "../protocol";
import { type Scale, colourOf, isDark } from "./colours";
import { type Tile, valueAt } from "./tiles";
import { type Pair, type Viewport, pair } from "./viewport";

const LABEL_ROOM: Pair = [58, 72];

/** The room for labels, above and to the left. */
export const marginOf = (view: Viewport, axes: AxisData[]): Pair =>
  pair((side) => (axes[view.axes[1 - side] ?? -1]?.labels ? LABEL_ROOM[side] : 0));

export function drawTiles(
  canvas: HTMLCanvasElement,
  view: Viewport,
  axes: AxisData[],
  tiles: Tile[],
  scale: Scale,
): void {
  const { cell, origin, sizes, room } = view;
  const [margin, pen] = [marginOf(view, axes), canvas.getContext("2d")];
  if (!pen) return;
  const [height, width] = [
    margin[0] + Math.ceil(Math.min(room[0], sizes[0] * cell[0])),
    margin[1] + room[1],
  ];
  const pixel = (side: 0 | 1, at: number) =>
    Math.round(margin[side] + (Math.min(at, sizes[side]) - origin[side]) * cell[side]);
  canvas.style.height = `${height}px`;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `11px ${getComputedStyle(canvas).fontFamily}`;
  pen.textBaseline = "middle";

  pen.fillStyle = isDark() ? "#ddd" : "#222";
  for (const side of [0, 1] as const) {
    const labels = axes[view.axes[side]]?.labels ?? [];
    const [[first, stop], every] = [view.span(side), Math.ceil(11 / cell[side])];
    const length = (side ? LABEL_ROOM[0] : LABEL_ROOM[1]) - 5;
    for (let at = first; at < Math.min(stop, labels.length); at += every) {
      const along = pixel(side, at + 0.5);
      pen.save();
      pen.translate(side ? along : length, side ? length : along);
      pen.rotate(side ? -Math.PI / 2 : 0);
      pen.textAlign = side ? "left" : "right";
      pen.fillText(visible(labels[at] ?? "").slice(0, 12), 0, 0, length);
      pen.restore();
    }
  }

  pen.rect(margin[1], margin[0], width, height);
  pen.clip();
  pen.imageSmoothingEnabled = false;
  for (const { picture, start, stride } of tiles) {
    const size: Pair = [picture.height, picture.width];
    const [y, x] = pair((side) => pixel(side, start[side]));
    const [bottom, right] = pair((side) => pixel(side, start[side] + stride[side] * size[side]));
    pen.drawImage(picture, x, y, right - x, bottom - y);
  }

  if (cell[1] < 44 || cell[0] < 14) return;
  const [down, across, colour] = [view.span(0), view.span(1), colourOf(scale)];
  pen.textAlign = "center";
  for (let row = down[0]; row < down[1]; row++) {
    for (let column = across[0]; column < across[1]; column++) {
      const value = valueAt(tiles, [row, column])?.value;
      if (value === undefined) continue;
      pen.fillStyle = colour(value)[1] > 125 ? "#111" : "#fff";
      pen.fillText(decimal(value), pixel(1, column + 0.5), pixel(0, row + 0.5), cell[1] - 4);
    }
  }
}
