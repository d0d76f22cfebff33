/* Made from jaxtutor/explorer/results/protocol.py by `make generated`. Do not edit it. */

/** A number. JSON has no form for the three that are not finite. */
export type ShownNumber = number | "nan" | "inf" | "-inf";

/** A colour scale. It is clear at zero, full blue at `radius`, and full red at minus that. */
export interface ScaleData {
  /** The size of the largest finite value, so that no colour is cut off. */
  radius: number;
  /** Whether the legend has the red half. */
  isSigned: boolean;
  /** What the colour stands for. */
  label: string;
  /** Those of the values that are not finite, which have colours of their own. */
  specials: Array<"nan" | "inf" | "-inf">;
}

/** One cell of a grid. */
export interface CellData {
  /** The number that gives the cell its colour. */
  value: ShownNumber;
  /** What the cell is, and its exact value. It is shown on hover. */
  description: string;
  /** What is written in the cell, such as a token. */
  text?: string;
  isBold?: boolean;
  /** The id of the explorer's row that a click picks. */
  path?: string;
  head?: number;
  position?: number;
}

/** A table of coloured cells, with a label for each row and each column. */
export interface GridData {
  title: string;
  rowTitle: string;
  columnTitle: string;
  rowLabels: Array<string>;
  columnLabels: Array<string>;
  /** The rows. A row has null where it lacks one of the columns. */
  cells: Array<Array<CellData | null>>;
}

/** One grid or several, which share a colour scale. */
export interface GridFigureData {
  kind: "grids";
  title: string;
  subtitle: string;
  grids: Array<GridData>;
  /** Labelled cells that belong in no grid, such as the embedding's share of a logit. */
  extras: Array<[string, CellData]>;
  scale: ScaleData;
  notes: Array<string>;
}

/** A text with a value for each token. */
export interface ColouredTextData {
  kind: "text";
  /** The label of each token, as `token_label` gives it. */
  tokens: Array<string>;
  /** What to write for each token, if that is not its label. See `running_texts`. */
  texts?: Array<string>;
  values: Array<ShownNumber>;
  scale: ScaleData;
}

/** A text with the attention patterns of one head or several. */
export interface AttentionTextData {
  kind: "attention";
  tokens: Array<string>;
  texts?: Array<string>;
  /** The number of each head, or null if it is not known. */
  heads: Array<number | null>;
  /** The `[head, query, key]` weights, as float32 in base64. */
  weights: string;
  scale: ScaleData;
}

/** One of a unit's top examples: a token, and those around it. */
export interface ExampleData {
  /** The unit's value at that token, as it is written. */
  value: string;
  /** Which text of the corpus it is in. */
  source: string;
  /** The position in that text of the first of `tokens`. */
  start: number;
  /** The index of the example's own token in `tokens`. */
  peak: number;
  tokens: Array<string>;
  texts: Array<string>;
  values: Array<ShownNumber>;
}

/** The top examples of one unit, which share a colour scale. */
export interface ExamplesData {
  kind: "examples";
  title: string;
  subtitle: string;
  examples: Array<ExampleData>;
  scale: ScaleData;
}

/** Any picture of a result. */
export type FigureData = GridFigureData | ColouredTextData | AttentionTextData | ExamplesData;

/** A drop-down list that chooses which part of a result is drawn. */
export interface ChoiceData {
  name: "example" | "position" | "page" | "unit";
  label: string;
  options: Array<string>;
  chosen: number;
}

/** Tells the kernel that the user clicked a cell. */
export interface PickMessage {
  kind: "pick";
  path: string;
  head: number | null;
}

/** Tells the kernel of a new choice. "head" and "query" are for attention over a text. */
export interface ChooseMessage {
  kind: "choose";
  name: "example" | "position" | "page" | "unit" | "head" | "query";
  index: number;
}

/** Says what came of a click. Text between backticks is code. */
export interface PickReply {
  text: string;
}

/** The widget's traits that ipywidgets keeps the same in the kernel and in the browser. */
export interface FigureTraits {
  _figure: FigureData;
  _choices: Array<ChoiceData>;
  /** For attention over a text, the index of the head and the position of the token that reads. */
  _reader: [number, number];
  _comm_id: string;
  /** The CSS class of this view's still picture, which the live view hides. */
  _snapshot_class: string;
}
