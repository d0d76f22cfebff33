/** Lets the user page through the samples of text that the model wrote at earlier steps. */

import { formatInteger } from "../format";
import { find } from "./elements";
import type { LiveUpdate } from "./protocol";

/** The two buttons above the sample. */
export class SamplePicker {
  private samples: LiveUpdate["samples"] = [];
  /** While no sample is picked, the panel shows the latest one. */
  private pickedStep?: number;

  constructor(private readonly panel: HTMLElement) {
    find(panel, ".jt-earlier").addEventListener("click", () => this.moveBy(-1));
    find(panel, ".jt-later").addEventListener("click", () => this.moveBy(1));
  }

  /** Takes the samples of a new drawing. */
  update(samples: LiveUpdate["samples"]): void {
    this.samples = samples;
    this.show();
  }

  /** The picked sample may have been dropped from a long list. The one before it is shown then. */
  private shownIndex(): number {
    return this.samples.findLastIndex(([step]) => step <= (this.pickedStep ?? Infinity));
  }

  private moveBy(offset: number): void {
    const index = Math.max(this.shownIndex() + offset, 0);
    const isLatest = index >= this.samples.length - 1;
    this.pickedStep = isLatest ? undefined : this.samples[index]?.[0];
    this.show();
  }

  private show(): void {
    const index = this.shownIndex();
    // A button that was really disabled would lose the focus.
    find(this.panel, ".jt-earlier").ariaDisabled = String(index <= 0);
    find(this.panel, ".jt-later").ariaDisabled = String(index === this.samples.length - 1);

    const sample = this.samples[index];
    if (!sample) return;
    const [step, text] = sample;
    find(this.panel, ".jt-sample-step").textContent = `step ${formatInteger(step)}`;
    const textElement = find(this.panel, ".jt-sample-text");
    // Writing the same text again would clear the user's selection.
    if (textElement.textContent !== text) textElement.textContent = text;
  }
}
