/* Made from jaxtutor/training/display/protocol.py by `make generated`. Do not edit it. */

/** The type of the output that the plugin shows as a live view. The kernel and JupyterLab may have different releases of jaxtutor. Raise the number here whenever the messages or the drawing's elements change. A plugin leaves other numbers to the widget. */
export type RunMimeType = "application/vnd.jaxtutor.run.v1+json";

/** Says which run an output belongs to. It is saved with the notebook. Under the key `RunMimeType`, it is in the metadata of the picture's output and in the data of the live view's output. */
export interface RunMark {
  /** This is also the id of the widget's comm. */
  run_id: string;
  /** The id of the message that asked for the cell to be run. */
  request_id: string;
}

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
  /** Tells this message from those of other widgets. */
  mime_type: RunMimeType;
  mark: RunMark;
  /** The cell that started the run, if the host gave its id. */
  cell_id: string | null;
  html: string;
  /** In the order of the line charts in the drawing. */
  curves: Array<CurveNumbers>;
  norms: NormNumbers;
  /** The step and the text of each sample, oldest first. */
  samples: Array<[number, string]>;
  /** The step of the latest checkpoint, or 0. */
  checkpoint_step: number;
  /** Once the run has ended, the data of the picture's output, by MIME type. */
  final_picture: Record<string, string> | null;
}

/** The traits of the widget. */
export interface TrainingTraits {
  _update: LiveUpdate;
}
