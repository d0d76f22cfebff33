/** What the kernel sends. The other side is jaxtutor/explorer/. */

/** Requests that leave a row: the id of their handler's row (or null), the effect, and how many. */
export type Wire = [handler: string | null, effect: string, count: number];

export interface Row {
  /** The node's path. A group of siblings has an id that is no path. */
  id: string;
  label?: string;
  type?: string;
  text?: string;
  /** Parameters, or FLOPs in the Compiled tab. */
  params?: number;
  kids?: number;
  role?: "array" | "request" | "handler" | "group";
  effect?: string;
  wires?: Wire[];
  /** The handlers further out that would serve this request, if the nearest did not. */
  shadows?: string[];
  /** Words such as `nan` and `frozen`, about this row or one below it. */
  flags?: string[];
  /** Of `edited` and `failed`, those that are about this very row. */
  own?: string[];
  /** The shape of a layer's output. */
  out?: string;
  /** The path of the layer that an equation or a cost belongs to. */
  link?: string;
  bytes?: number[];
}

export type Branch = [parent: string, rows: Row[]];

export interface Sheet {
  root: Row;
  branches: Branch[];
}

export interface Structure extends Sheet {
  /** It goes up with each edit and each new input. */
  version: number;
  name: string | null;
  bytes: number;
  devices: string[];
  /** How many requests there are of each effect, and how many are "unhandled". */
  requests: Record<string, number>;
  /** Whether every array has been checked for NaN. */
  checked: boolean;
  edits: number;
  canUndo: boolean;
  canRedo: boolean;
  isDiff: boolean;
  runs: boolean;
  run: { error: string | null; failed: string | null; note: string | null } | null;
  language: Language | false;
}

export interface Language {
  hasTokenizer: boolean;
  hasLens: boolean;
  prompt: { text: string; example: number; examples: number } | null;
}

export type Source =
  | { kind: "node"; row: string }
  | { kind: "output"; row: string; part: number }
  | { kind: "original"; part: number }
  | { kind: "attention"; layer: number; head: number }
  | { kind: "step"; step: number; part: number }
  | { kind: "change"; change: number; side: string };

export interface Axis {
  name: string;
  size: number;
  labels: string[] | null;
}

export type Statistics = Record<"mean" | "std" | "min" | "max", number | null> &
  Record<"nan" | "inf" | "zeros" | "size", number>;

export interface Shard {
  spans: [start: number, stop: number][];
  devices: string[];
}

export interface Values {
  note: string | null;
  statistics?: Statistics;
  histogram?: number[];
  axes?: Axis[];
  shards?: Shard[] | null;
}

/** The two axes that a heatmap shows, with -1 for none, and the step along each. */
export interface Plane {
  down: number;
  across: number;
  stride: [number, number];
}

export interface TileData {
  height: number;
  width: number;
  /** Whether the base64 `data` holds 64-bit floats, and not 32-bit ones. */
  wide: boolean;
  data: string;
}

export interface Heads {
  layer: number;
  count: number;
  zeroed: number[];
  /** Heads that were already ablated in the tree that was shown. */
  fixed: number[];
}

export interface Fix {
  handler: string;
  label: string;
}

export interface Setting {
  name: string;
  value: string;
  editable: boolean;
}

export interface Details {
  about: string;
  python: string;
  facts: string[];
  bytes: number;
  shared: string[];
  twins: { count: number; noun: string } | null;
  edits: string[];
  readOnly: boolean;
  wrappers: string[];
  settings: Setting[];
  heads: Heads | null;
  unhandled: { row: string; remedy: string; fixes: Fix[] } | null;
  takes: string | null;
  error: string | null;
}

export type Guess = [token: string, chance: number | null];

export interface Predictions {
  /** For each position, the likeliest tokens to follow it. */
  guesses: Guess[][];
  /** The loss of each token but the first. */
  losses: (number | null)[];
}

export interface Comparison {
  tokens: string[];
  after: Predictions;
  before: Predictions | { error: string } | null;
}

export interface AttentionLayer {
  path: string;
  heads: number;
  /** Each head is `side` by `side` bytes of the base64 `data`. */
  side: number;
  data: string;
}

export interface Lens {
  tokens: string[];
  /** How many tokens the prompt has. Only the last ones are here. */
  of: number;
  stages: { path: string; guesses: Guess[] }[];
}

export interface Step {
  row: string;
  effect: string;
  what: string;
  handler: string;
  answerer: string;
  use: [nth: number, of: number];
  values: { way: "sent" | "got"; type: string; first: string; whole: boolean }[];
}

export interface Steps {
  steps: Step[];
  error: string | null;
  truncated: boolean;
}

export interface Change {
  path: string;
  kind: string;
  text: string;
  size: number;
  sides: string[];
}

export type Options = Record<string, string | number | boolean>;
type None = Record<string, never>;

/** The arguments and the result of each function in jaxtutor/explorer/operations.py. */
export interface Operations {
  ping: [None, null];
  children: [{ row: string }, Branch[]];
  unfold: [{ row: string }, Branch[]];
  reveal: [{ row: string }, Branch[]];
  check: [None, boolean];
  find: [{ query: string }, { rows: Row[]; total: number }];
  inspect: [{ rows: string[] }, Details];
  alike: [{ row: string }, string[]];
  describe: [{ source: Source }, Values];
  tiles: [{ source: Source; starts: number[][] } & Plane, TileData[]];
  treescope: [{ source: Source }, string];
  activation: [{ row: string }, string[]];
  original: [None, string[]];
  edit: [{ action: string; rows: string[]; options: Options }, null];
  undo: [None, null];
  redo: [None, null];
  prompt: [{ text: string }, null];
  example: [{ index: number }, null];
  predictions: [None, Comparison];
  attention: [None, AttentionLayer[]];
  lens: [None, Lens];
  steps: [None, Steps];
  changes: [None, { changes: Change[]; total: number }];
  costs: [None, Sheet & { uncounted: string[] }];
  jaxpr: [None, Sheet];
  stablehlo: [None, string];
  memory: [None, Record<"argument" | "output" | "temp", number>];
}

export interface Traits {
  code: string;
  _structure: Structure;
  _picked: string[];
  _snapshot_class: string;
}
