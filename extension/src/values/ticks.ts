/** Numbers the rows and the columns of a heatmap, beside its canvas. */

import { html, setChildren } from "../dom";
import type { AxisData } from "../protocol";
import { ACROSS, DOWN, type Direction, type Viewport } from "./viewport";

const ROW_TICK_GAP = 24;
const DIGIT_WIDTH = 7;

/** Returns the smallest of 1, 2, 5, 10, 20, 50 and so on that is at least `least`. */
function roundStep(least: number): number {
  const power = 10 ** Math.max(0, Math.floor(Math.log10(least)));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

/** The ticks along one side. An axis whose positions have labels needs none. */
export class Ticks {
  readonly element: HTMLElement;

  constructor(private readonly direction: Direction) {
    const side = direction === DOWN ? "rows" : "columns";
    this.element = html("div", { class: "jt-ticks", "data-side": side, "aria-hidden": true });
  }

  /** Makes room for an axis's ticks, and returns the width that this takes from the canvas. */
  fit(axis: AxisData | undefined): number {
    this.element.hidden = !axis || axis.labels !== null;
    if (!axis || this.element.hidden || this.direction === ACROSS) return 0;
    const width = DIGIT_WIDTH * (String(axis.size - 1).length + 1);
    this.element.style.width = `${width}px`;
    return width;
  }

  /** Draws the ticks that are in view. The first cell starts `margin` pixels into the canvas. */
  draw(view: Viewport, margin: number): void {
    const { direction } = this;
    const [first, stop] = view.visibleRange(direction);
    const cellSize = view.cellSize[direction];
    const gap = direction === DOWN ? ROW_TICK_GAP : DIGIT_WIDTH * (String(stop).length + 2);
    const step = roundStep(gap / cellSize);
    const ticks = [];
    for (let position = Math.ceil(first / step) * step; position < stop; position += step) {
      const pixel = (position + 0.5 - view.origin[direction]) * cellSize;
      if (pixel < 0 || pixel > view.area[direction]) continue;
      const style = `${direction === DOWN ? "top" : "left"}:${margin + pixel}px`;
      ticks.push(html("span", { style }, String(position)));
    }
    setChildren(this.element, ...ticks);
  }
}
