/** The footer, which shows the edits as code, and how they change the model's prediction. */

import type { ExplorerContext } from "./context";
import { button, copyButton, html, toolbar } from "./dom";
import { nextTokens } from "./run/predictions";
import { Slot } from "./slot";

const LAST_POSITION = -1;
const TOKENS_SHOWN = 3;

export class Footer {
  private readonly listing = html("pre", { "aria-label": "The edits as code" });
  private readonly prediction = new Slot();
  private readonly copyButton = copyButton("Copy code", () => this.code);
  private readonly insertButton = button("Insert as cell", () => this.insertAsCell());
  readonly element = html(
    "footer",
    {},
    html("div", {}, this.listing, toolbar(this.copyButton, this.insertButton)),
    this.prediction.element,
  );
  private code = "";

  constructor(private readonly explorer: ExplorerContext) {}

  /** Shows the code of the edits. Its imports are hidden, but are copied and inserted with it. */
  setCode(code: string): void {
    this.code = code;
    this.element.dataset.jaxtutorCode = code; // the course panel reads it from here
    this.listing.textContent = code.slice(code.indexOf("def edit(")).trimEnd();
  }

  /** Shows the footer if there are edits, with new predictions if the model has a prompt. */
  refresh(): void {
    const { editCount, language, run } = this.explorer.structure();
    this.element.hidden = editCount === 0;
    this.insertButton.hidden = !document.body.dataset.jaxtutorPlugin;
    const canPredict = editCount > 0 && language?.prompt && !run?.error;
    this.prediction.element.hidden = !canPredict;
    if (!canPredict) return;
    void this.prediction.fill(this.explorer.predictions(), (comparison) => [
      nextTokens(comparison, LAST_POSITION, TOKENS_SHOWN),
    ]);
  }

  /** Asks the JupyterLab plugin to put the code in a new cell below this one. */
  private insertAsCell(): void {
    const options = { bubbles: true, cancelable: true, detail: { code: this.code } };
    this.element.dispatchEvent(new CustomEvent("jaxtutor:insert-cell", options));
  }
}
