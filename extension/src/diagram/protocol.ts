/* Made from jaxtutor/explorer/diagram/protocol.py by `make generated`. Do not edit it. */

import type { TextArguments } from "../protocol";

/** The ids in a `DiagramView`. The browser holds them, and sends them with each request. */
export interface ViewData {
  opened: Array<string>;
  separate: Array<string>;
}

/** Opens a box, folds it, or opens the boxes around it. */
export interface NodeChange {
  kind: "open" | "fold" | "reveal";
  node: string;
}

/** Opens the boxes around whatever stands for a row of the Structure tab. */
export interface RowChange {
  kind: "revealRow";
  row: string;
  /** Which use of the row is meant, counting from 0. */
  use?: number;
}

/** Opens every box, or folds every box. */
export interface WholeChange {
  kind: "openAll" | "foldAll";
}

/** Something that the user does to the boxes. */
export type ViewChange = NodeChange | RowChange | WholeChange;

/** Says what the colours mean. */
export interface LegendData {
  title: string;
  /** The name of a colour, its strength from 0 to 1, and the value that it stands for. */
  samples: Array<[string, number, string]>;
  notes: Array<string>;
}

/** A drawing, and what the toolbar shows beside it. */
export interface DiagramData {
  svg: string;
  view: ViewData;
  /** The id of the node that the change was about, if it was about one that exists. */
  target: string | null;
  /** The id and the label of each entry in the menu "Colour by". */
  colourChoices: Array<[string, string]>;
  colour: string;
  legend: LegendData | null;
  /** Why the colours or the values are missing from the drawing. */
  colourError: string | null;
}

/** A node that matches a query. */
export interface FoundBox {
  node: string;
  /** The path of its layer, or of the nearest layer around it. */
  path: string | null;
  /** The id of its row, if it has a row of its own. */
  row: string | null;
}

/** The first nodes that match a query, in the order of the call, and the number of all. */
export interface FoundBoxes {
  boxes: Array<FoundBox>;
  total: number;
}

/** What the side panel says about a node that has no row of its own, such as an operation. */
export interface BoxDetails {
  label: string;
  detail: string;
  /** The types of the arrays that come into it. */
  reads: Array<string>;
  gives: Array<string>;
  /** The ids of the rows of the first few arrays that it reads from the model. */
  weights: Array<string>;
}

/** Says what to draw. With no view, the kernel chooses which boxes are open. */
export interface DiagramArguments {
  view: ViewData | null;
  change: ViewChange | null;
  /** Whether to show a thumbnail of each layer's output. */
  values: boolean;
}

/** Says what to draw for a file. */
export interface SvgFileArguments {
  view: ViewData;
  values: boolean;
  theme: "light" | "dark";
}

/** Names an entry in the menu "Colour by". */
export interface ColourArguments {
  choice: string;
}

/** Names one node by its id. */
export interface BoxArguments {
  node: string;
}

/** The arguments and the result of each function in jaxtutor/explorer/diagram/operations.py. */
export interface DiagramOperations {
  diagram: [DiagramArguments, DiagramData];
  diagram_file: [SvgFileArguments, string];
  colour_diagram: [ColourArguments, null];
  find_boxes: [TextArguments, FoundBoxes];
  inspect_box: [BoxArguments, BoxDetails];
}
