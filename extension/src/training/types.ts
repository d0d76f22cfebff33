/** What the kernel sends. See jaxtutor/training/live.py. */

export interface Traits {
  _picture_class: string;
  /** An image of the heatmaps' colours, from low to high. */
  _ramp: string;
  _progress: Progress;
  _losses: Losses;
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

export interface Losses {
  x: Axis;
  y: Axis;
  /** Rows of step, and lowest, highest and smoothed loss. */
  training: DataView;
  /** Rows of step and loss. */
  validation: DataView;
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
