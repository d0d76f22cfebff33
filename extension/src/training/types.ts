/** What the kernel sends. See jaxtutor/training/live.py. */

export interface Traits {
  _picture_class: string;
  /** An image of the heatmaps' colours, from low to high. */
  _ramp: string;
  _progress: Progress;
  /** The loss, and then each metric. */
  _charts: Chart[];
  _norms: Norms;
  _samples: Samples;
}

/** A figure that is not known is empty. */
export interface Progress extends Record<"loss" | "validation" | "rate" | "left", string> {
  phase: string;
  step: number;
  steps: number;
  setup: string;
}

export interface Axis {
  low: number;
  high: number;
  is_log: boolean;
  ticks: [value: number, label: string][];
}

export interface Chart {
  name: string;
  x: Axis;
  y: Axis;
  /** Rows of step, and lowest, highest and smoothed value. */
  training: DataView;
  /** Rows of step and value. */
  validation: DataView;
  /** Empty if it is not known. */
  latest_training: string;
  latest_validation: string;
}

export interface Grid {
  /** A row for each layer, and a column for each step, as in the image. */
  values: DataView;
  image: string;
  low: number;
  high: number;
}

export interface Norms {
  layers: string[];
  steps: number[];
  grids: Partial<Record<"gradient" | "update", Grid>>;
}

export interface Samples {
  prompt: string;
  samples: [step: number, text: string][];
}

export function rowsOf<Row extends number[]>(packed: DataView, width: Row["length"]): Row[] {
  const row = (index: number) =>
    Array.from({ length: width }, (_, at) => packed.getFloat64(8 * (index * width + at), true));
  return Array.from({ length: packed.byteLength / 8 / width }, (_, index) => row(index) as Row);
}
