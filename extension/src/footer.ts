/** The footer, which shows the edits as code, and how they change the model's prediction. */

import { CodeListing } from "./code_listing";
import type { ExplorerContext } from "./context";
import { html, note } from "./dom";
import { nextTokens } from "./run/predictions";
import { Slot } from "./slot";

const LAST_POSITION = -1;
const TOKENS_SHOWN = 3;
const QUOTED_CHARACTERS = 48;

export class Footer {
  private readonly listing = new CodeListing("The edits as code");
  private readonly prediction = new Slot();
  readonly element = html("footer", {}, this.listing.element, this.prediction.element);

  constructor(private readonly explorer: ExplorerContext) {}

  /** Shows the code of the edits. */
  setCode(code: string): void {
    this.element.dataset.jaxtutorCode = code; // the course panel reads it from here
    this.listing.setCode(code);
  }

  /** Shows the footer if there are edits, with new predictions if the model has a prompt. */
  refresh(): void {
    const { editCount, language, run } = this.explorer.structure();
    this.element.hidden = editCount === 0;
    this.listing.showButtons();
    const prompt = editCount > 0 && !run?.error && language?.prompt;
    this.prediction.element.hidden = !prompt;
    if (!prompt) return;
    void this.prediction.fill(this.explorer.predictions(), (comparison) => [
      note(`For “${lastPart(prompt.text)}”`),
      nextTokens(comparison, LAST_POSITION, TOKENS_SHOWN),
    ]);
  }
}

function lastPart(text: string): string {
  const characters = [...text];
  if (characters.length <= QUOTED_CHARACTERS) return text;
  return `…${characters.slice(-QUOTED_CHARACTERS).join("")}`;
}
