/** The parts that the Run tab's forms share. */

import { button, html, note, toolbar } from "../dom";

/** Returns a box for a prompt, in which Enter submits the form and Shift+Enter starts a line. */
export function promptBox(label: string): HTMLTextAreaElement {
  const box = html("textarea", { rows: 2, "aria-label": label, spellcheck: false });
  box.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    box.form?.requestSubmit();
  });
  return box;
}

/** Calls `listener` in place of the browser's own submission of a form. */
export function onSubmit(form: HTMLFormElement, listener: () => void): void {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    listener();
  });
}

/** What a `FormResults` needs to know about its form. */
export interface FormState {
  /** Says whether the form holds anything other than what the results were made from. */
  isChanged(): boolean;
  /** Puts back what the results were made from. */
  restore(): void;
}

/** Holds the results of a form, and keeps them from passing for those of another input. */
export class FormResults {
  readonly content = html("div", { class: "jt-form-results" });
  private readonly notice: HTMLElement;
  readonly element: HTMLElement;

  constructor(
    form: HTMLFormElement,
    private readonly state: FormState,
    texts: { notice: string; restore: string },
  ) {
    const restore = () => {
      state.restore();
      this.hideIfChanged();
    };
    this.notice = toolbar(note(texts.notice), button(texts.restore, restore));
    this.notice.hidden = true;
    this.element = html("div", {}, this.notice, this.content);
    form.addEventListener("input", () => this.fadeIfChanged());
  }

  /** Hides the results while the form differs. It is for a refused input, and for each redrawing. */
  hideIfChanged(): void {
    this.fadeIfChanged();
    this.content.hidden = this.state.isChanged();
  }

  /** While the user types, the last results only fade, since they may help in writing the next. */
  private fadeIfChanged(): void {
    const isChanged = this.state.isChanged();
    this.notice.hidden = !isChanged;
    this.content.toggleAttribute("data-outdated", isChanged);
    if (!isChanged) this.content.hidden = false;
  }
}
