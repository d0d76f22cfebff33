/** Steps through a run: each request in order, who answered, and what went each way. */

import { type Child, Slot, bar, button, code, html, note, problem } from "../dom";
import type { Host } from "../host";
import type { Step, Steps } from "../types";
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

  private draw({ steps, error, truncated }: Steps): Child[] {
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
      position.textContent = `${index + 1} of ${steps.length}${truncated ? ", and more" : ""}`;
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
    { row, effect, what, handler, answerer, use, values }: Step,
    step: number,
  ): Child[] {
    const way = (name: string, label: string) => {
      const lines = values
        .filter((value) => value.way === name)
        .map(({ type, first }) => html("div", {}, code(type), first && note(first)));
      return [html("dt", {}, label), html("dd", {}, ...(lines.length ? lines : ["nothing"]))];
    };
    const whole = values.flatMap((value, part) => (value.whole ? [{ ...value, part }] : []));
    const labels = whole.map(({ way, type }) => `${way} ${type}`);
    const source = (index: number) =>
      ({ kind: "step", step, part: whole[index]?.part ?? 0 }) as const;
    return [
      html("p", {}, code(row)),
      html(
        "p",
        {},
        html("span", { class: "jt-type", "data-effect": effect }, effect),
        ` ${what}`,
        use[1] > 1 && ` · use ${use[0]} of ${use[1]}`,
      ),
      html(
        "dl",
        {},
        html("dt", {}, "answered by"),
        html("dd", {}, link(this.host, handler, answerer, effect)),
        ...way("sent", "it sent"),
        ...way("got", "it got"),
      ),
      ...(whole.length ? choiceOfValues(this.host, labels, source) : []),
    ];
  }
}
