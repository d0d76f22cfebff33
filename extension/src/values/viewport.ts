/** Which part of an array a heatmap shows, and how large. Pairs are [down, across]. */

import type { HeatmapPlane } from "../protocol";

export type Pair = [number, number];

export const pair = (make: (side: 0 | 1) => number): Pair => [make(0), make(1)];

const LARGEST_CELL = 64;
const FIRST_CELL = 2.5;

export class Viewport {
  /** The array's axes that run down and across, or -1. */
  axes: Pair;
  /** The position along every axis. Only those of the hidden axes matter. */
  readonly index: number[];
  /** The first cell on show, which need not be whole. */
  origin: Pair = [0, 0];
  /** The pixels that there are to draw on. */
  room: Pair = [1, 1];
  private zoom = FIRST_CELL;

  constructor(
    private readonly shape: number[],
    startsWhole: boolean,
  ) {
    this.axes = pair((side) => Math.max(-1, shape.length - 2 + side));
    this.index = shape.map(() => 0);
    if (startsWhole) this.zoom = 0;
  }

  get sizes(): Pair {
    return pair((side) => this.shape[this.axes[side]] ?? 1);
  }

  /** The pixels of a cell when the whole plane is on show. It is square, unless that wastes room. */
  get whole(): Pair {
    const fit = pair((side) => Math.min(this.room[side] / this.sizes[side], side ? 52 : 32));
    const isSquare = fit[1] < 44 && Math.max(...fit) < 2.1 * Math.min(...fit); // 44 holds a number
    return isSquare ? pair(() => Math.min(...fit)) : fit;
  }

  get cell(): Pair {
    return pair((side) => Math.max(this.zoom, this.whole[side]));
  }

  get plane(): HeatmapPlane {
    const stride = pair((side) => 2 ** Math.max(0, Math.ceil(-Math.log2(this.cell[side]))));
    return { down: this.axes[0], across: this.axes[1], stride };
  }

  /** The first cell on show and the one after the last, along one side. */
  span(side: 0 | 1): Pair {
    const end = this.origin[side] + this.room[side] / this.cell[side];
    return [Math.floor(this.origin[side]), Math.min(Math.ceil(end - 1e-6), this.sizes[side])];
  }

  choose(side: 0 | 1, axis: number): void {
    if (this.axes[1 - side] === axis) this.axes[1 - side] = this.axes[side];
    this.axes[side] = axis;
    this.origin = [0, 0];
  }

  pan(pixels: Pair): void {
    this.origin = pair((side) => {
      const last = this.sizes[side] - this.room[side] / this.cell[side];
      return Math.max(0, Math.min(this.origin[side] + pixels[side] / this.cell[side], last));
    });
  }

  /** Zooms, keeping still what is under a pixel. */
  scale(
    factor: number,
    at = pair((side) => Math.min(this.room[side], this.sizes[side] * this.cell[side]) / 2),
  ): void {
    const before = this.cell;
    this.zoom = Math.min(Math.min(...before) * factor, LARGEST_CELL);
    this.pan(pair((side) => at[side] * (this.cell[side] / before[side] - 1)));
  }
}
