/** What the model writes after the prompt: the latest sample, or an earlier one. */

import { button, html, put } from "../dom";
import { whole } from "../format";
import type { Samples } from "./types";

export class SamplePane {
  readonly element: HTMLElement;
  private readonly step = html("span");
  private readonly text = html("pre", { tabindex: 0, role: "group", "aria-label": "Sample" });
  private readonly earlier = button("‹", () => this.move(-1), { "aria-label": "Earlier sample" });
  private readonly later = button("›", () => this.move(1), { "aria-label": "Later sample" });
  private all: Samples = { prompt: "", samples: [] };
  /** The step of the sample that was picked. With none, the pane follows the latest. */
  private picked?: number;

  constructor() {
    const parts = [html("h4", {}, "Sample"), this.earlier, this.later, this.step];
    const heading = html("div", { class: "jt-heading" }, ...parts);
    this.element = html("section", { class: "jt-samples" }, heading, this.text);
  }

  show(all: Samples): void {
    this.all = all;
    const { prompt, samples } = all;
    const index = this.index();
    const [step, text] = samples[index] ?? [];
    this.element.hidden = !prompt && !samples.length;
    put(this.step, step === undefined ? "none yet" : `step ${whole(step)}`);
    put(this.text, html("mark", { title: "The prompt" }, prompt), text);
    // A button that is really disabled would drop the focus.
    this.earlier.ariaDisabled = String(index <= 0);
    this.later.ariaDisabled = String(index === samples.length - 1);
  }

  private index(): number {
    return this.all.samples.findLastIndex(([step]) => step <= (this.picked ?? Infinity));
  }

  private move(by: number): void {
    const { samples } = this.all;
    const index = Math.max(this.index() + by, 0);
    this.picked = index < samples.length - 1 ? samples[index]?.[0] : undefined;
    this.show(this.all);
  }
}
