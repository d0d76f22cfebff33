/** The controls above the drawing, and the legend of its colours. */

import { button, html, note, setChildren, toolbar } from "../dom";
import type { StructureData } from "../protocol";
import type { DiagramData, LegendData } from "./protocol";

export interface ToolbarActions {
  colourBy(choice: string): void;
  toggleValues(): void;
  toggleStepping(): void;
  openAll(): void;
  foldAll(): void;
  zoomOut(): void;
  zoomIn(): void;
  fit(): void;
  save(): void;
}

const NEEDS_INPUT = "This needs an input, as in jt.show(model, x).";
const NEEDS_REQUESTS = "A run is stepped through by its requests, and this model makes none.";
/** The browser reads a download's address a moment after the click. */
const DOWNLOAD_MS = 10_000;

/** Hands an SVG to the browser as a file. */
export function download(svg: string, name: string): void {
  const href = URL.createObjectURL(new Blob([svg], { type: "image/svg+xml" }));
  const safeName = name.replace(/[^\p{L}\p{N}_-]+/gu, "_");
  html("a", { href, download: `${safeName}.svg` }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
}

function setToggle(toggle: HTMLButtonElement, isPressed: boolean, whyNot?: string): void {
  toggle.ariaPressed = String(isPressed);
  toggle.disabled = whyNot !== undefined;
  toggle.title = whyNot ?? "";
}

function drawLegend({ title, samples, notes }: LegendData): HTMLElement[] {
  const entries = samples.map(([colour, strength, text]) => {
    const swatch = html("i", { style: `--colour:var(--${colour});--strength:${strength}` });
    return html("span", {}, swatch, text);
  });
  return [html("span", {}, title), ...entries, note(notes.join(" "))];
}

export class DiagramToolbar {
  readonly element: HTMLElement;
  readonly legend = html("div", {
    class: "jt-colour-legend",
    role: "group",
    "aria-label": "Legend",
  });
  private readonly menu = html("select", { "aria-label": "Colour by" });
  private readonly valuesButton: HTMLButtonElement;
  private readonly stepButton: HTMLButtonElement;
  private shownChoices = "";

  constructor(actions: ToolbarActions) {
    const named = (name: string) => ({ "aria-label": name, title: name });
    this.menu.addEventListener("change", () => actions.colourBy(this.menu.value));
    this.valuesButton = button("Show values", actions.toggleValues);
    this.stepButton = button("Step through a run", actions.toggleStepping);
    this.element = html(
      "div",
      { class: "jt-diagram-tools" },
      toolbar(html("label", {}, "Colour by", this.menu), this.valuesButton, this.stepButton),
      toolbar(
        button("Open all", actions.openAll),
        button("Fold all", actions.foldAll),
        button("−", actions.zoomOut, named("Zoom out")),
        button("+", actions.zoomIn, named("Zoom in")),
        button("Fit", actions.fit),
        button("Save as SVG", actions.save),
      ),
    );
  }

  showState({ run, requestCounts }: StructureData, hasValues: boolean, isStepping: boolean): void {
    const whyNoValues = run ? undefined : NEEDS_INPUT;
    const whyNoSteps = Object.keys(requestCounts).length > 0 ? whyNoValues : NEEDS_REQUESTS;
    setToggle(this.valuesButton, hasValues, whyNoValues);
    setToggle(this.stepButton, isStepping, whyNoSteps);
  }

  showColours({ colourChoices, colour, legend }: DiagramData): void {
    // Replacing the entries would close the menu, if it is open.
    if (JSON.stringify(colourChoices) !== this.shownChoices) {
      this.shownChoices = JSON.stringify(colourChoices);
      const options = colourChoices.map(([value, label]) => html("option", { value }, label));
      setChildren(this.menu, ...options);
    }
    this.menu.value = colour;
    setChildren(this.legend, ...(legend ? drawLegend(legend) : []));
  }
}
