/** What the kernel sends. The other side is jaxtutor/explorer/. */

/** Requests that leave a row: the id of their handler's row (or null), the effect, and how many. */
export type Wire = [handler: string | null, effect: string, count: number];

export interface Row {
  /** The node's path. A range of siblings has an id that is no path. */
  id: string;
  label: string;
  type: string;
  text: string;
  params: number;
  children: string[];
  role: "node" | "request" | "handler" | "range";
  effect: string | null;
  wires: Wire[];
}

export interface Structure {
  /** The root comes first. Rows that are missing are fetched when their parent opens. */
  rows: [Row, ...Row[]];
  bytes: number;
  /** How many requests there are of each effect, and how many are "unhandled". */
  requests: Record<string, number>;
  edited: string[];
}

export interface Values {
  note: string | null;
  statistics?: Record<"mean" | "std" | "min" | "max", number | null> &
    Record<"nan" | "inf" | "zeros" | "size", number>;
  histogram?: number[];
  /** The name and size of each axis that the picture does not show. */
  sliders?: [name: string, size: number][];
}

export interface Heads {
  layer: number;
  count: number;
  zeroed: number[];
  /** Heads that were already ablated in the tree that was shown. */
  fixed: number[];
}

export interface Details {
  about: string;
  facts?: string[];
  values?: Values;
  remedy?: string;
  heads?: Heads;
}

export interface Traits {
  code: string;
  _structure: Structure;
  _picked: string[];
  _snapshot_class: string;
}
