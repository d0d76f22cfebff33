/** The side panel that steps through a run's requests. It shows what each one sent and got. */

import type { ExplorerContext } from "../context";
import { type Child, button, code, errorNote, html, note, toolbar } from "../dom";
import { linkToRow } from "../links";
import type { StepData, StepList, StepValueData } from "../protocol";
import { Slot } from "../slot";
import { arrayChooser } from "../values/values";

export class Stepper {
  private readonly content = new Slot();
  readonly element = html(
    "div",
    { hidden: true },
    html("h4", {}, "Requests, in the order of a run"),
    this.content.element,
  );

  /** `onStep` is called with each step that is shown. */
  constructor(
    private readonly explorer: ExplorerContext,
    private readonly onStep: (step: StepData) => void,
  ) {}

  /** Asks the kernel to record a run, and shows its first request. */
  start(): void {
    this.content.show();
    void this.content.fill(this.explorer.kernel.ask("steps", {}), (steps) => this.draw(steps));
  }

  private draw({ steps, error, isTruncated }: StepList): Child[] {
    if (steps.length === 0) {
      return [error ? errorNote(`The run fails.\n${error}`) : note("This run makes no requests.")];
    }
    const slider = html("input", {
      type: "range",
      max: steps.length - 1,
      value: 0,
      "aria-label": "Step",
    });
    const position = html("output", { "aria-label": "Position in the run" });
    const details = new Slot();
    const goTo = (wantedIndex: number) => {
      slider.valueAsNumber = wantedIndex;
      const index = slider.valueAsNumber; // the slider keeps it within range
      const step = steps[index];
      position.textContent = `${index + 1} of ${steps.length}${isTruncated ? ", and more" : ""}`;
      if (!step || this.element.hidden) return;
      details.show(...this.drawStep(step, index));
      this.onStep(step);
    };
    slider.addEventListener("input", () => goTo(slider.valueAsNumber));
    const back = button("Back", () => goTo(slider.valueAsNumber - 1));
    const next = button("Next", () => goTo(slider.valueAsNumber + 1));
    goTo(0);
    return [
      toolbar(back, next, slider, position),
      details.element,
      error && errorNote(`After the last step, the run fails.\n${error}`),
    ];
  }

  private drawStep(step: StepData, stepIndex: number): Child[] {
    const { effect, values, useNumber, useCount } = step;
    const summary = html(
      "p",
      {},
      html("span", { class: "jt-type", "data-effect": effect }, effect),
      ` ${step.summary}`,
      useCount > 1 && ` · use ${useNumber} of ${useCount}`,
    );
    const exchange = html(
      "dl",
      {},
      html("dt", {}, "answered by"),
      html("dd", {}, linkToRow(this.explorer, step.handlerRow, step.handlerPath, effect)),
      ...listValues(values, "sent"),
      ...listValues(values, "got"),
    );
    return [
      html("p", {}, code(step.row)),
      summary,
      exchange,
      ...this.drawArrays(values, stepIndex),
    ];
  }

  /** Returns a view of those values that the kernel has kept whole. */
  private drawArrays(values: StepValueData[], stepIndex: number): Child[] {
    const arrays = [...values.entries()].filter(([, value]) => value.hasArray);
    if (arrays.length === 0) return [];
    const indices = arrays.map(([index]) => index);
    const labels = arrays.map(([, { direction, type }]) => `${direction} ${type}`);
    return arrayChooser(this.explorer, labels, (choice) => ({
      kind: "step",
      step: stepIndex,
      index: indices[choice] ?? 0,
    }));
  }
}

/** Returns a term and its description, which lists the values that went in one direction. */
function listValues(values: StepValueData[], direction: StepValueData["direction"]): Child[] {
  const items = values
    .filter((value) => value.direction === direction)
    .map(({ type, preview }) => html("div", {}, code(type), preview && note(preview)));
  const description = items.length > 0 ? items : ["nothing"];
  return [html("dt", {}, `it ${direction}`), html("dd", {}, ...description)];
}
