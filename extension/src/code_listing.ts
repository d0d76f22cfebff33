/** Shows Python code, with buttons that copy it and that insert it as a cell. */

import { button, copyButton, html, toolbar } from "./dom";

export class CodeListing {
  private readonly listing: HTMLElement;
  private readonly insertButton = button("Insert as cell", () => this.insertAsCell());
  readonly element: HTMLElement;
  private code = "";

  constructor(label: string) {
    this.listing = html("pre", { "aria-label": label });
    const buttons = toolbar(
      copyButton("Copy code", () => this.code),
      this.insertButton,
    );
    this.element = html("div", { class: "jt-code" }, this.listing, buttons);
  }

  /** Shows code from its first function on. Its imports are hidden, but are copied and inserted. */
  setCode(code: string): void {
    this.showButtons();
    if (code === this.code) return; // the user may be selecting part of it
    this.code = code;
    this.listing.textContent = code.slice(Math.max(code.search(/^def /m), 0)).trimEnd();
  }

  /** Offers to insert the code only if the JupyterLab plugin is there to do it. */
  showButtons(): void {
    this.insertButton.hidden = !document.body.dataset.jaxtutorPlugin;
  }

  /** Asks the JupyterLab plugin to put the code in a new cell below this one. */
  private insertAsCell(): void {
    const options = { bubbles: true, cancelable: true, detail: { code: this.code } };
    this.element.dispatchEvent(new CustomEvent("jaxtutor:insert-cell", options));
  }
}
