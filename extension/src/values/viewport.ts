/** Holds which part of an array a heatmap shows, and how large its cells are. */

import type { HeatmapPlane } from "../protocol";

export const DOWN = 0;
export const ACROSS = 1;
export type Direction = typeof DOWN | typeof ACROSS;

/** One number for each direction. */
export type Pair = [down: number, across: number];

/** Returns a pair, by calling `compute` for each direction. */
export function pair(compute: (direction: Direction) => number): Pair {
  return [compute(DOWN), compute(ACROSS)];
}

/** A cell needs this width, in pixels, before its number is written in it. */
export const WIDTH_OF_A_NUMBER = 44;
const STARTING_CELL_SIZE = 2.5;
const CELL_SIZE_AT_A_FOUND_VALUE = 16;
const LARGEST_ZOOMED_CELL = 64;
const LARGEST_FITTED_CELL: Pair = [32, 52];

export class Viewport {
  /** The array's axes that run down and across. A vector has -1 for the first. */
  axes: Pair;
  /** The position along every axis of the array. Only those of the hidden axes matter. */
  readonly index: number[];
  /** The cell at the top left corner. It has a fraction when that cell is partly out of view. */
  origin: Pair = [0, 0];
  /** The size of the area that can be drawn on, in pixels. */
  area: Pair = [1, 1];
  /** Whether the user wants the colours to cover the outliers too. */
  coloursCoverAll?: boolean;
  /** The size of a cell that the user has zoomed to. At 0, the whole plane is in view. */
  private zoomedCellSize: number;

  constructor(
    private readonly shape: number[],
    startsFitted: boolean,
  ) {
    this.axes = pair((direction) => Math.max(-1, shape.length - 2 + direction));
    this.index = shape.map(() => 0);
    this.zoomedCellSize = startsFitted ? 0 : STARTING_CELL_SIZE;
  }

  /** How many cells the plane has in each direction. */
  get cellCounts(): Pair {
    return pair((direction) => this.shape[this.axes[direction]] ?? 1);
  }

  /** The size of a cell, in pixels. It is never smaller than is needed to show the whole plane. */
  get cellSize(): Pair {
    const fitted = this.fittedCellSize;
    return pair((direction) => Math.max(this.zoomedCellSize, fitted[direction]));
  }

  /** The plane to ask the kernel for. Where cells are under a pixel, it skips some of them. */
  get plane(): HeatmapPlane {
    const { cellSize } = this;
    const stride = pair((direction) => {
      const exponent = Math.ceil(-Math.log2(cellSize[direction]));
      return 2 ** Math.max(0, exponent);
    });
    return { down: this.axes[DOWN], across: this.axes[ACROSS], stride };
  }

  /** Returns the first cell in view and the one after the last, in one direction. */
  visibleRange(direction: Direction): [first: number, stop: number] {
    const end = this.origin[direction] + this.cellsInView(direction);
    const stop = Math.ceil(end - 1e-6); // a rounding error must not add a cell
    return [Math.floor(this.origin[direction]), Math.min(stop, this.cellCounts[direction])];
  }

  /** Shows an axis in one direction. If the other direction had that axis, the two are swapped. */
  chooseAxis(direction: Direction, axis: number): void {
    const other = direction === DOWN ? ACROSS : DOWN;
    if (this.axes[other] === axis) this.axes[other] = this.axes[direction];
    this.axes[direction] = axis;
    this.origin = [0, 0];
  }

  /** Moves the view by some pixels, but not past the edge of the plane. */
  pan(pixels: Pair): void {
    this.origin = pair((direction) => {
      const wanted = this.origin[direction] + pixels[direction] / this.cellSize[direction];
      const furthest = this.cellCounts[direction] - this.cellsInView(direction);
      return Math.max(0, Math.min(wanted, furthest));
    });
  }

  /** Zooms by a factor. What is under `fixedPixel` stays there. A factor of 0 shows it all. */
  zoom(factor: number, fixedPixel = this.centre): void {
    const before = this.cellSize;
    this.zoomedCellSize = Math.min(Math.min(...before) * factor, LARGEST_ZOOMED_CELL);
    const after = this.cellSize;
    this.pan(
      pair((direction) => fixedPixel[direction] * (after[direction] / before[direction] - 1)),
    );
  }

  /** Brings the value at an index of the array to the middle, at a size that is easy to see. */
  goTo(index: number[]): void {
    this.index.splice(0, index.length, ...index);
    this.zoomedCellSize = Math.max(this.zoomedCellSize, CELL_SIZE_AT_A_FOUND_VALUE);
    this.origin = pair(
      (direction) => (index[this.axes[direction]] ?? 0) + 0.5 - this.cellsInView(direction) / 2,
    );
    this.pan([0, 0]);
  }

  /** The pixel in the middle of the drawn part of the area. */
  private get centre(): Pair {
    return pair((direction) => {
      const planeSize = this.cellCounts[direction] * this.cellSize[direction];
      return Math.min(this.area[direction], planeSize) / 2;
    });
  }

  /** The size of a cell when the whole plane is in view. It is square, unless that wastes room. */
  private get fittedCellSize(): Pair {
    const { area, cellCounts } = this;
    const size = pair((direction) =>
      Math.min(area[direction] / cellCounts[direction], LARGEST_FITTED_CELL[direction]),
    );
    const shorterSide = Math.min(...size);
    const isNearlySquare = Math.max(...size) < 2.1 * shorterSide;
    const holdsNumber = size[ACROSS] >= WIDTH_OF_A_NUMBER;
    return isNearlySquare && !holdsNumber ? [shorterSide, shorterSide] : size;
  }

  private cellsInView(direction: Direction): number {
    return this.area[direction] / this.cellSize[direction];
  }
}
