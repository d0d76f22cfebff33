/** Shows each layer's norms at the step that the user points to in a heatmap. */

import { formatRounded, formatInteger } from "../format";
import { find } from "./elements";
import type { NormNumbers } from "./protocol";
import {
  type StepCursor,
  attachCursor,
  fractionAcross,
  indexOfNearest,
  itemNear,
} from "./step_cursor";

/** Marks one column of the heatmaps, and writes its values beside them. */
export class NormReadout implements StepCursor {
  private numbers: NormNumbers = { steps: [], heatmaps: [] };
  /** While no step is picked, the values are those of the latest step. */
  private pickedStep?: number;

  constructor(private readonly panel: HTMLElement) {
    attachCursor(find(panel, ".jt-norm-table"), this);
  }

  /** Takes the numbers of a new drawing. */
  update(numbers: NormNumbers): void {
    this.numbers = numbers;
    this.pick(this.pickedStep);
  }

  pointAt(event: PointerEvent): void {
    const heatmap = (event.target as Element).closest(".jt-heatmap");
    if (!heatmap) return this.clear();
    const { steps } = this.numbers;
    this.pick(itemNear(steps, Math.floor(steps.length * fractionAcross(heatmap, event))));
  }

  moveBy(offset: number): void {
    this.pick(itemNear(this.numbers.steps, this.shownColumn() + offset));
  }

  clear(): void {
    this.pick(undefined);
  }

  private shownColumn(): number {
    const { steps } = this.numbers;
    if (this.pickedStep === undefined) return steps.length - 1;
    return indexOfNearest(steps, this.pickedStep);
  }

  private pick(step: number | undefined): void {
    this.pickedStep = step;
    const column = this.shownColumn();
    const shownStep = this.numbers.steps[column];
    if (shownStep === undefined) return; // the run has taken no step yet
    find(this.panel, ".jt-step-of-values").textContent =
      `values at step ${formatInteger(shownStep)}`;

    const elements = this.panel.querySelectorAll(".jt-norm-column");
    for (const [index, values] of this.numbers.heatmaps.entries()) {
      const element = elements[index];
      if (!element) continue;
      this.moveMarker(find(element, ".jt-column-marker"), column);
      this.writeValues(find(element, ".jt-norm-values"), values, column);
    }
  }

  private moveMarker(marker: HTMLElement, column: number): void {
    const columnWidth = 100 / this.numbers.steps.length;
    marker.hidden = this.pickedStep === undefined;
    marker.style.left = `${column * columnWidth}%`;
    marker.style.width = `${columnWidth}%`;
  }

  private writeValues(list: HTMLElement, values: DataView, column: number): void {
    for (const [layer, cell] of list.querySelectorAll("span").entries()) {
      const index = layer * this.numbers.steps.length + column;
      const value = values.getFloat32(index * Float32Array.BYTES_PER_ELEMENT, true);
      cell.textContent = formatRounded(value);
      cell.style.color = Number.isFinite(value) ? "" : "var(--red)";
    }
  }
}
