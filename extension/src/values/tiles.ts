/** Fetches the tiles that a heatmap needs, one request at a time, and keeps the latest. */

import { html } from "../dom";
import { decoded } from "../format";
import type { Kernel } from "../kernel";
import type { ArraySource } from "../protocol";
import { type Scale, paint } from "./colours";
import { type Pair, type Viewport, pair } from "./viewport";

const TILE = 128;
const KEPT = 200;

export interface Tile {
  start: Pair;
  stride: Pair;
  values: Float32Array | Float64Array;
  picture: HTMLCanvasElement;
}

export class Tiles {
  private readonly kept = new Map<string, Tile>();
  private isFetching = false;

  constructor(
    private readonly kernel: Kernel,
    private readonly source: ArraySource,
    private readonly scale: Scale,
    private readonly onArrival: (error?: Error) => void,
  ) {}

  /** The tiles on show that are here. The others are asked for. */
  inView(view: Viewport): Tile[] {
    const { plane } = view;
    const starts = (side: 0 | 1) => {
      const [[first, stop], step] = [view.span(side), TILE * plane.stride[side]];
      const low = Math.floor(first / step);
      return Array.from({ length: Math.ceil(stop / step) - low }, (_, i) => (low + i) * step);
    };
    const wanted = starts(0).flatMap((down) =>
      starts(1).map((across) => {
        const index = view.index.map((it, axis) =>
          axis === plane.down ? down : axis === plane.across ? across : it,
        );
        return { key: JSON.stringify([index, plane]), index, start: [down, across] as Pair };
      }),
    );
    const missing = wanted.filter(({ key }) => !this.kept.has(key)).slice(0, 32);
    if (missing.length && !this.isFetching) void this.fetch(missing, view);
    return wanted.flatMap(({ key }) => this.kept.get(key) ?? []);
  }

  repaint(): void {
    for (const { picture, values } of this.kept.values()) paint(picture, values, this.scale);
  }

  private async fetch(
    missing: { key: string; index: number[]; start: Pair }[],
    { plane }: Viewport,
  ): Promise<void> {
    this.isFetching = true;
    try {
      const starts = missing.map(({ index }) => index);
      const found = await this.kernel.ask("tiles", { source: this.source, starts, ...plane });
      missing.forEach(({ key, start }, i) => {
        const { width, height, isFloat64, data } = found[i] ?? { width: 1, height: 1, data: "" };
        const values = new (isFloat64 ? Float64Array : Float32Array)(decoded(data).buffer);
        const picture = html("canvas", { width, height });
        paint(picture, values, this.scale);
        this.kept.set(key, { start, stride: plane.stride, values, picture });
      });
      for (const key of [...this.kept.keys()].slice(0, -KEPT)) this.kept.delete(key);
      this.isFetching = false;
      this.onArrival();
    } catch (error) {
      this.onArrival(error as Error); // and no more are asked for, since they would fail alike
    }
  }
}

/** The value that a tile shows at a cell, and the cell that it is really from. */
export function valueAt(tiles: Tile[], cell: Pair): { at: Pair; value: number } | undefined {
  for (const { start, stride, values, picture } of tiles) {
    const local = pair((side) => Math.floor((cell[side] - start[side]) / stride[side]));
    if (Math.min(...local) < 0 || local[0] >= picture.height || local[1] >= picture.width) continue;
    const at = pair((side) => start[side] + local[side] * stride[side]);
    return { at, value: values[local[0] * picture.width + local[1]] ?? NaN };
  }
  return undefined;
}
