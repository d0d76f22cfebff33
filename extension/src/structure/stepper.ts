/** Steps through a run: each request in order, who answered, and what went each way. */

import { type Child, Slot, bar, button, code, html, note, problem } from "../dom";
import type { Host } from "../host";
import type { StepData, StepList } from "../protocol";
import { choiceOfValues } from "../values/values";
import { link } from "./inspector";

export class Stepper {
  private readonly slot = new Slot();
  readonly element = html(
    "div",
    { hidden: true },
    html("h4", {}, "Requests, in the order of a run"),
    this.slot.element,
  );

  constructor(
    private readonly host: Host,
    private readonly onStep: (row: string) => void,
  ) {}

  start(): void {
    this.slot.show();
    void this.slot.fill(this.host.kernel.ask("steps", {}), (found) => this.draw(found));
  }

  private draw({ steps, error, isTruncated }: StepList): Child[] {
    const failure =
      error && problem(`${steps.length ? "After the last step, the" : "The"} run fails.\n${error}`);
    if (!steps.length) return [failure || note("This run makes no requests.")];
    const slider = html("input", {
      type: "range",
      max: steps.length - 1,
      value: 0,
      "aria-label": "Step",
    });
    const [position, current] = [
      html("output", { "aria-label": "Position in the run" }),
      new Slot(),
    ];
    const go = (to: number) => {
      slider.valueAsNumber = to;
      const index = slider.valueAsNumber;
      const step = steps[index];
      position.textContent = `${index + 1} of ${steps.length}${isTruncated ? ", and more" : ""}`;
      if (!step || this.element.hidden) return;
      current.show(...this.describe(step, index));
      this.onStep(step.row);
    };
    slider.addEventListener("input", () => go(slider.valueAsNumber));
    const move = (label: string, by: number) => button(label, () => go(slider.valueAsNumber + by));
    go(0);
    return [bar(move("Back", -1), move("Next", 1), slider, position), current.element, failure];
  }

  private describe(
    { row, effect, summary, handlerRow, handlerPath, useNumber, useCount, values }: StepData,
    step: number,
  ): Child[] {
    const way = (name: string, label: string) => {
      const lines = values
        .filter((value) => value.direction === name)
        .map(({ type, preview }) => html("div", {}, code(type), preview && note(preview)));
      return [html("dt", {}, label), html("dd", {}, ...(lines.length ? lines : ["nothing"]))];
    };
    const whole = values.flatMap((value, index) => (value.hasArray ? [{ ...value, index }] : []));
    const labels = whole.map(({ direction, type }) => `${direction} ${type}`);
    const source = (index: number) =>
      ({ kind: "step", step, index: whole[index]?.index ?? 0 }) as const;
    return [
      html("p", {}, code(row)),
      html(
        "p",
        {},
        html("span", { class: "jt-type", "data-effect": effect }, effect),
        ` ${summary}`,
        useCount > 1 && ` · use ${useNumber} of ${useCount}`,
      ),
      html(
        "dl",
        {},
        html("dt", {}, "answered by"),
        html("dd", {}, link(this.host, handlerRow, handlerPath, effect)),
        ...way("sent", "it sent"),
        ...way("got", "it got"),
      ),
      ...(whole.length ? choiceOfValues(this.host, labels, source) : []),
    ];
  }
}
