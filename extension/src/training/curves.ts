/** Shows the numbers of a line chart at the step that the user points to. */

import { html, setChildren } from "../dom";
import { formatRounded, formatInteger } from "../format";
import { find } from "./elements";
import type { CurveNumbers } from "./protocol";
import {
  type StepCursor,
  attachCursor,
  fractionAcross,
  indexOfNearest,
  itemNear,
} from "./step_cursor";

type TrainingRow = [step: number, low: number, high: number, smoothed: number];
type ValidationRow = [step: number, value: number];

/** The vertical line and the box of numbers that follow the pointer across one plot. */
export class CurveReadout implements StepCursor {
  private lastStep = 1;
  private training: TrainingRow[] = [];
  private validation: ValidationRow[] = [];
  private pickedStep?: number;

  constructor(private readonly plot: HTMLElement) {
    attachCursor(plot, this);
  }

  /** Takes the numbers of a new drawing. */
  update(numbers: CurveNumbers): void {
    this.lastStep = numbers.last_step;
    this.training = float64Rows<TrainingRow>(numbers.training, 4);
    this.validation = float64Rows<ValidationRow>(numbers.validation, 2);
    this.pick(this.pickedStep);
  }

  pointAt(event: PointerEvent): void {
    this.pick(this.lastStep * fractionAcross(find(this.plot, ".jt-step-axis"), event));
  }

  moveBy(offset: number): void {
    const steps = stepsOf(this.training);
    if (this.pickedStep === undefined) this.pick(steps.at(-1));
    else this.pick(itemNear(steps, indexOfNearest(steps, this.pickedStep) + offset));
  }

  clear(): void {
    this.pick(undefined);
  }

  private pick(wantedStep: number | undefined): void {
    this.pickedStep = wantedStep;
    const row = wantedStep === undefined ? undefined : nearestRow(this.training, wantedStep);
    const box = find(this.plot, "output");
    const line = find<SVGLineElement>(this.plot, ".jt-cursor");
    box.hidden = !row;
    line.setAttribute("visibility", row ? "visible" : "hidden");
    if (!row) return;

    const [step, low, high, smoothed] = row;
    const x = `${(100 * step) / this.lastStep}%`;
    line.setAttribute("x1", x);
    line.setAttribute("x2", x);

    const range = low < high ? `${lossText(low)} to ${lossText(high)}` : lossText(low);
    const trainingText = `training ${range}, smoothed ${lossText(smoothed)}`;
    setChildren(
      box,
      html("b", {}, `step ${formatInteger(step)}`),
      html("span", { class: "jt-training-value" }, trainingText),
    );
    const evaluation = nearestRow(this.validation, step);
    if (evaluation) {
      const [evaluatedAt, value] = evaluation;
      const validationText = `validation ${lossText(value)} at step ${formatInteger(evaluatedAt)}`;
      box.append(html("span", { class: "jt-validation-value" }, validationText));
    }
  }
}

function stepsOf(rows: (TrainingRow | ValidationRow)[]): number[] {
  return rows.map(([step]) => step);
}

function nearestRow<Row extends TrainingRow | ValidationRow>(rows: Row[], step: number) {
  return rows[indexOfNearest(stepsOf(rows), step)];
}

/** Writes a loss with three decimals, unless it is very small or very large. */
function lossText(value: number): string {
  const size = Math.abs(value);
  return size >= 0.1 && size < 100 ? value.toFixed(3) : formatRounded(value);
}

/** Reads a table of little-endian float64 numbers, with `width` of them in each row. */
function float64Rows<Row extends number[]>(bytes: DataView, width: Row["length"]): Row[] {
  const numberSize = Float64Array.BYTES_PER_ELEMENT;
  const rows: Row[] = [];
  for (let start = 0; start < bytes.byteLength; start += width * numberSize) {
    const read = (_: unknown, column: number) =>
      bytes.getFloat64(start + column * numberSize, true);
    rows.push(Array.from({ length: width }, read) as Row);
  }
  return rows;
}
