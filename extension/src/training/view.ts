/** The live view of a training run. It only listens, since a kernel that is training is busy. */

import type { AnyModel, RenderProps } from "@anywidget/types";
import { html, put } from "../dom";
import { whole } from "../format";
import { connectionOf, hasGone } from "../connection";
import { keepKeys } from "../keys";
import "../styles/theme.css";
import "../styles/training.css";
import { CurveChart } from "./curves";
import { NormMaps } from "./norms";
import { SamplePane } from "./samples";
import type { Traits } from "./types";

class View {
  readonly element: HTMLElement;
  readonly curves: CurveChart[] = [];
  private readonly charts = html("div", { class: "jt-charts" });
  private readonly norms: NormMaps;
  private readonly samples = new SamplePane();
  private readonly step = html("span", { class: "jt-step" });
  private readonly rate = html("span", { class: "jt-rate" });
  private readonly left = html("span", { class: "jt-left" });
  private readonly setup = html("span", { class: "jt-setup" });
  private readonly phase = html("span", { class: "jt-phase" });
  private readonly progress = html("progress", { "aria-label": "Steps done" });

  constructor(private readonly model: AnyModel<Traits>) {
    this.norms = new NormMaps(model.get("_ramp"));
    this.charts.append(this.norms.element);
    const facts = [this.step, this.rate, this.left, this.setup, this.phase];
    this.element = html(
      "div",
      {
        class: "jt-training mathjax_ignore tex2jax_ignore",
        role: "group",
        "aria-label": "Training",
      },
      html("header", {}, html("strong", {}, "Training"), ...facts),
      this.progress,
      this.charts,
      this.samples.element,
      html("style", {}, `.${model.get("_picture_class")}{display:none}`),
    );
    keepKeys(this.element);
  }

  readonly onProgress = (): void => {
    const { phase, step, steps, rate, left, setup } = this.model.get("_progress");
    put(this.step, `step ${whole(step)} of ${whole(steps)}`);
    this.step.style.minWidth = `${2 * whole(steps).length + 7}ch`;
    put(this.rate, rate);
    put(this.left, left);
    put(this.setup, (this.setup.title = setup));
    put(this.phase, (this.phase.dataset.phase = phase));
    [this.progress.max, this.progress.value] = [steps, step];
  };

  /** The loss stands before the norms, and the metrics after them. */
  readonly onCharts = (): void => {
    for (const [index, chart] of this.model.get("_charts").entries()) {
      let curve = this.curves[index];
      if (!curve) {
        curve = this.curves[index] = new CurveChart(chart);
        if (index === 0) this.charts.prepend(curve.element);
        else this.charts.append(curve.element);
      }
      curve.show(chart);
    }
  };

  readonly onNorms = (): void => this.norms.show(this.model.get("_norms"));

  readonly onSamples = (): void => this.samples.show(this.model.get("_samples"));
}

function render({ model, el }: RenderProps<Traits>): () => void {
  const view = new View(model);
  const listeners = Object.entries({
    _progress: view.onProgress,
    _charts: view.onCharts,
    _norms: view.onNorms,
    _samples: view.onSamples,
  });
  el.append(view.element);
  for (const [name, listener] of listeners) {
    model.on(`change:${name}`, listener);
    listener();
  }

  // A run whose kernel has died must not look alive. Without this view, its picture shows.
  const connection = connectionOf(model);
  const onStatus = () => hasGone(connection) && view.element.remove();
  connection?.statusChanged.connect(onStatus);

  return () => {
    connection?.statusChanged.disconnect(onStatus);
    for (const curve of view.curves) curve.dispose();
    for (const [name, listener] of listeners) model.off(`change:${name}`, listener);
  };
}

export default { render };
