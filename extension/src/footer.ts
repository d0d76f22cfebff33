/** The edits as code, beside what they do to the model's prediction. */

import { Slot, bar, button, copyButton, html } from "./dom";
import type { Host } from "./host";
import { nextTokens } from "./run/predictions";

export class Footer {
  private readonly listing = html("pre", { "aria-label": "The edits as code" });
  private readonly effect = new Slot();
  private readonly insert = button("Insert as cell", () => {
    const options = { bubbles: true, cancelable: true, detail: { code: this.code } };
    this.element.dispatchEvent(new CustomEvent("jaxtutor:insert-cell", options));
  });
  readonly element = html(
    "footer",
    {},
    html(
      "div",
      {},
      this.listing,
      bar(
        copyButton("Copy code", () => this.code),
        this.insert,
      ),
    ),
    this.effect.element,
  );
  private code = "";

  constructor(private readonly host: Host) {}

  /** The imports are left out here, but are copied and inserted with the rest. */
  setCode(code: string): void {
    this.code = code;
    this.element.dataset.jaxtutorCode = code; // where the course panel looks for it
    this.listing.textContent = code.slice(code.indexOf("def edit(")).trimEnd();
  }

  refresh(): void {
    const { editCount, language, run } = this.host.structure();
    this.element.hidden = editCount === 0;
    this.insert.hidden = !document.body.dataset.jaxtutorPlugin;
    this.effect.element.hidden = !(editCount && language?.prompt && !run?.error);
    if (this.effect.element.hidden) return;
    void this.effect.fill(this.host.predictions(), (comparison) => [nextTokens(comparison, -1, 3)]);
  }
}
