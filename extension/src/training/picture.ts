/**
 * Shows the drawing of a run that Python makes, in jaxtutor/training/display/picture.py, and adds
 * the controls for reading it.
 */

import { html } from "../dom";
import { CurveReadout } from "./curves";
import { setHtmlInPlace } from "./elements";
import { NormReadout } from "./norms";
import type { LiveUpdate } from "./protocol";
import { SamplePicker } from "./samples";

/** Shows each new drawing, and keeps the controls where the user left them. */
export class LivePicture {
  readonly element = html("div");
  private readonly curves: CurveReadout[] = [];
  private norms?: NormReadout;
  private samples?: SamplePicker;

  show(update: LiveUpdate): void {
    setHtmlInPlace(this.element, update.html);

    // A panel keeps its elements from one drawing to the next, so each gets its control once.
    const plots = this.element.querySelectorAll<HTMLElement>(".jt-plot");
    for (const [index, numbers] of update.curves.entries()) {
      const plot = plots[index];
      if (!plot) continue;
      const readout = (this.curves[index] ??= new CurveReadout(plot));
      readout.update(numbers);
    }

    const normPanel = this.element.querySelector<HTMLElement>(".jt-norms");
    if (normPanel) this.norms ??= new NormReadout(normPanel);
    this.norms?.update(update.norms);

    const samplePanel = this.element.querySelector<HTMLElement>(".jt-samples");
    if (samplePanel) this.samples ??= new SamplePicker(samplePanel);
    this.samples?.update(update.samples);
  }
}
