/** Fetches a heatmap's values from the kernel in square tiles, and keeps the latest ones. */

import { html } from "../dom";
import { decodeBase64, formatExact } from "../format";
import type { Kernel } from "../kernel";
import type { ArraySource, HeatmapPlane, TileData } from "../protocol";
import { type ColourScale, paintValues } from "./colours";
import { ACROSS, DOWN, type Direction, type Pair, type Viewport, pair } from "./viewport";

const TILE_SIDE = 128;
const MOST_TILES_KEPT = 200;
const MOST_TILES_PER_REQUEST = 32;

/** A rectangle of the plane. With a stride above 1, it has only some of the rectangle's cells. */
export interface Tile {
  start: Pair;
  stride: Pair;
  values: Float32Array | Float64Array;
  /** The values as colours, one pixel each. */
  picture: HTMLCanvasElement;
  /** The values as text, if they are integers that `values` has rounded. */
  integers?: string[];
  /** The positions in `values` of each NaN and infinity. */
  nonFinite: number[];
  /** By its position in `values`, the cell of each of those that the stride would have skipped. */
  movedFrom: Map<number, Pair>;
}

/** One value of a tile, with the cell of the plane that it comes from. */
export interface CellValue {
  cell: Pair;
  value: number;
  exactText: string;
}

/** Says where a tile is, both in the plane (`start`) and in the whole array (`index`). */
interface TileLocation {
  cacheKey: string;
  start: Pair;
  index: number[];
}

export class TileCache {
  private readonly tiles = new Map<string, Tile>();
  /** Only one request is sent at a time. */
  private isFetching = false;

  constructor(
    private readonly kernel: Kernel,
    private readonly source: ArraySource,
    private scale: ColourScale,
    private readonly onReply: (error?: Error) => void,
  ) {}

  /** Returns the tiles in view that have arrived, and asks the kernel for the others. */
  tilesInView(view: Viewport): Tile[] {
    const wanted = locationsInView(view);
    const missing = wanted.filter(({ cacheKey }) => !this.tiles.has(cacheKey));
    if (missing.length > 0 && !this.isFetching) {
      void this.fetch(missing.slice(0, MOST_TILES_PER_REQUEST), view.plane);
    }
    return wanted.flatMap(({ cacheKey }) => this.tiles.get(cacheKey) ?? []);
  }

  /** Paints every tile again, for a new theme or a new scale. */
  repaint(scale: ColourScale): void {
    this.scale = scale;
    for (const { picture, values } of this.tiles.values()) paintValues(picture, values, this.scale);
  }

  private async fetch(locations: TileLocation[], plane: HeatmapPlane): Promise<void> {
    this.isFetching = true;
    try {
      const starts = locations.map(({ index }) => index);
      const replies = await this.kernel.ask("tiles", { source: this.source, starts, ...plane });
      locations.forEach(({ cacheKey, start }, number) => {
        const tile = decodeTile(replies[number] ?? EMPTY_TILE, start, plane.stride);
        paintValues(tile.picture, tile.values, this.scale);
        this.tiles.set(cacheKey, tile);
      });
      const oldestKeys = [...this.tiles.keys()].slice(0, -MOST_TILES_KEPT);
      for (const cacheKey of oldestKeys) this.tiles.delete(cacheKey);
      this.isFetching = false;
      this.onReply();
    } catch (error) {
      // `isFetching` stays true, because any further request would fail in the same way.
      this.onReply(error as Error);
    }
  }
}

const EMPTY_TILE: TileData = { width: 1, height: 1, isFloat64: false, data: "" };

function decodeTile(tileData: TileData, start: Pair, stride: Pair): Tile {
  const { width, height, isFloat64, data, integers, moved = [] } = tileData;
  const { buffer } = decodeBase64(data);
  const values = isFloat64 ? new Float64Array(buffer) : new Float32Array(buffer);
  const picture = html("canvas", { width, height });
  const nonFinite = [...values.keys()].filter((position) => !Number.isFinite(values[position]));
  const movedFrom = new Map(moved.map(([[row, column], cell]) => [row * width + column, cell]));
  return { start, stride, values, picture, integers, nonFinite, movedFrom };
}

function locationsInView(view: Viewport): TileLocation[] {
  const { plane } = view;
  const tileStarts = (direction: Direction) => {
    const [firstCell, stopCell] = view.visibleRange(direction);
    const cellsPerTile = TILE_SIDE * plane.stride[direction];
    const firstTile = Math.floor(firstCell / cellsPerTile);
    const tileCount = Math.ceil(stopCell / cellsPerTile) - firstTile;
    return Array.from({ length: tileCount }, (_, offset) => (firstTile + offset) * cellsPerTile);
  };
  const locations: TileLocation[] = [];
  for (const down of tileStarts(DOWN)) {
    for (const across of tileStarts(ACROSS)) {
      const index = view.index.map((position, axis) => {
        if (axis === plane.down) return down;
        return axis === plane.across ? across : position;
      });
      locations.push({ cacheKey: JSON.stringify([index, plane]), start: [down, across], index });
    }
  }
  return locations;
}

/** Returns the cell of the plane that the value at a position in a tile comes from. */
export function cellOf({ start, stride, picture, movedFrom }: Tile, position: number): Pair {
  const inTile: Pair = [Math.floor(position / picture.width), position % picture.width];
  const sampled = pair((direction) => start[direction] + inTile[direction] * stride[direction]);
  return movedFrom.get(position) ?? sampled;
}

/** Returns the value that is drawn at a cell. With a stride, it may come from another cell. */
export function valueAt(tiles: Tile[], cell: Pair): CellValue | undefined {
  for (const tile of tiles) {
    const { start, stride, values, picture, integers } = tile;
    const [row, column] = pair((direction) =>
      Math.floor((cell[direction] - start[direction]) / stride[direction]),
    );
    if (row < 0 || column < 0 || row >= picture.height || column >= picture.width) continue;
    const position = row * picture.width + column;
    const value = values[position] ?? NaN;
    const exactText = integers?.[position] ?? formatExact(value, values instanceof Float32Array);
    return { cell: cellOf(tile, position), value, exactText };
  }
  return undefined;
}
