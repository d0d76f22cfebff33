/* Made from jaxtutor/training/display/protocol.py by `make generated`. Do not edit it. */

/** The numbers behind one line chart, for the read-out under the pointer. Arrays are sent as little-endian bytes. That is quicker than JSON, which also has no NaN. */
export interface CurveNumbers {
  /** The step at the right edge of the plot. The left edge is step 0. */
  last_step: number;
  /** Rows of four float64: a step, and the lowest, highest and smoothed value up to it. */
  training: DataView;
  /** Rows of two float64: a step and its value. */
  validation: DataView;
}

/** The numbers behind the heatmaps, for showing the norms of any step. */
export interface NormNumbers {
  /** The step of each column. */
  steps: Array<number>;
  /** For each heatmap, a row of float32 for each layer. */
  heatmaps: Array<DataView>;
}

/** One moment of a run: its drawing, and what the view's controls need to show more of it. */
export interface LiveUpdate {
  html: string;
  /** In the order of the line charts in the drawing. */
  curves: Array<CurveNumbers>;
  norms: NormNumbers;
  /** The step and the text of each sample, oldest first. */
  samples: Array<[number, string]>;
}

/** The traits of the widget. */
export interface TrainingTraits {
  /** The CSS class of the saved picture, which the view hides while it is showing. */
  _picture_class: string;
  _update: LiveUpdate;
}
