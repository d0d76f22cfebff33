/** treescope's picture of an array's last two axes, with a slider for each of the others. */

import { html } from "./dom";

export class Picture {
  private readonly frame = html("div", { class: "jt-picture" });
  readonly element = html("div");
  private readonly index: number[];
  private markup = "";
  private isFetching = false;

  constructor(
    sliders: [name: string, size: number][],
    private readonly fetch: (index: number[]) => Promise<string>,
  ) {
    this.index = sliders.map(() => 0);
    sliders.forEach(([name, size], axis) => {
      const label = html("span", {}, `${name} 0`);
      const input = html("input", { type: "range", max: size - 1, value: 0, "aria-label": name });
      input.addEventListener("input", () => {
        this.index[axis] = input.valueAsNumber;
        label.textContent = `${name} ${input.value}`;
        void this.update();
      });
      this.element.append(html("label", { class: "jt-slider" }, label, input));
    });
    this.element.append(this.frame);
    void this.update();
  }

  /** treescope reads the theme once, as it is inserted, so a new theme needs a new painting. */
  paint(): void {
    // Unlike innerHTML, this runs treescope's scripts, which must find themselves in the page.
    this.frame.replaceChildren(document.createRange().createContextualFragment(this.markup));
  }

  /** One request at a time, so that a dragged slider builds no queue. */
  private async update(): Promise<void> {
    if (this.isFetching) return;
    this.isFetching = true;
    const index = [...this.index];
    try {
      this.markup = await this.fetch(index);
      this.paint();
    } catch (error) {
      this.frame.replaceChildren(html("p", { class: "jt-problem" }, (error as Error).message));
    }
    this.isFetching = false;
    if (String(index) !== String(this.index)) void this.update();
  }
}
