/**
 * The live view of a training run.
 *
 * Python draws the picture, in jaxtutor/training/display/picture.py. This script shows that
 * drawing, and adds the controls for reading it. It asks nothing of the kernel, which is busy.
 */

import type { RenderProps } from "@anywidget/types";
import { connectionOf, hasGone } from "../connection";
import { html } from "../dom";
import { keepKeys } from "../keys";
import "../styles/theme.css";
import "../styles/training.css";
import { CurveReadout } from "./curves";
import { setHtmlInPlace } from "./elements";
import { NormReadout } from "./norms";
import type { LiveUpdate, TrainingTraits } from "./protocol";
import { SamplePicker } from "./samples";

/** Shows each new drawing, and keeps the controls where the user left them. */
class LivePicture {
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

function render({ model, el }: RenderProps<TrainingTraits>): () => void {
  const picture = new LivePicture();
  const hidesSavedPicture = html("style", {}, `.${model.get("_picture_class")}{display:none}`);
  const root = html(
    "div",
    { class: "jt-training mathjax_ignore tex2jax_ignore", role: "group", "aria-label": "Training" },
    picture.element,
    hidesSavedPicture,
  );
  keepKeys(root);
  el.append(root);

  const showUpdate = () => picture.show(model.get("_update"));
  model.on("change:_update", showUpdate);
  showUpdate();

  // A run whose kernel has died must not look alive. Removing the view shows the saved picture.
  const connection = connectionOf(model);
  const removeIfKernelHasGone = () => {
    if (hasGone(connection)) root.remove();
  };
  connection?.statusChanged.connect(removeIfKernelHasGone);

  return () => {
    connection?.statusChanged.disconnect(removeIfKernelHasGone);
    model.off("change:_update", showUpdate);
  };
}

export default { render };
