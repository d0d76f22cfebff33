/** The Run tab. It shows what a language model makes of a prompt, or any other model's output. */

import type { ExplorerContext } from "../context";
import { type Child, errorNote, html, note, noteWithCode, setChildren, toolbar } from "../dom";
import { linkToRow } from "../links";
import type { LanguageModelData, PromptData } from "../protocol";
import { drawWhenReady } from "../slot";
import { Tabs, replyPage } from "../tabs";
import { arrayChooser } from "../values/values";
import { drawAttention } from "./attention";
import { drawLens } from "./lens";
import { drawPredictions } from "./predictions";

export class RunPage {
  private readonly promptBox = html("textarea", {
    rows: 2,
    "aria-label": "Prompt",
    spellcheck: false,
  });
  private readonly form = html(
    "form",
    { class: "jt-prompt" },
    this.promptBox,
    html("button", { type: "submit", class: "jt-primary" }, "Run"),
  );
  private readonly messages = html("div");
  private readonly results = html("div");
  readonly element = html("div", { class: "jt-page" }, this.form, this.messages, this.results);
  private readonly tabs: Tabs<"Predictions" | "Attention" | "Logit lens">;
  /** The prompt that the kernel last sent. */
  private lastPrompt?: string;

  constructor(private readonly explorer: ExplorerContext) {
    const { kernel } = explorer;
    const chosenHead = { layer: 0, head: 0 };
    const pages = {
      Predictions: replyPage(() => explorer.predictions(), drawPredictions),
      Attention: replyPage(
        () => kernel.ask("attention", {}),
        (layers) => drawAttention(explorer, layers, chosenHead),
      ),
      "Logit lens": replyPage(() => kernel.ask("lens", {}), drawLens),
    };
    this.tabs = new Tabs("Views of the run", pages, "Predictions");
    this.form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.showErrorOf(kernel.ask("prompt", { text: this.promptBox.value }));
    });
    this.promptBox.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      this.form.requestSubmit();
    });
  }

  refresh(): void {
    const { language, run } = this.explorer.structure();
    this.form.hidden = !language;
    if (language) this.updatePromptBox(language);
    setChildren(this.messages, language?.prompt && this.sequenceChooser(language.prompt));

    if (run?.error) {
      const link = linkToRow(this.explorer, run.failedRow ?? "", "Show the layer that fails");
      setChildren(this.results, errorNote(run.error), toolbar(link));
    } else if (language?.prompt) {
      setChildren(this.results, this.tabs.list, this.tabs.body);
      const lensTab = this.tabs.list.lastElementChild;
      lensTab?.toggleAttribute("hidden", !language.hasLens);
      this.tabs.refresh();
    } else if (run) {
      setChildren(this.results, this.drawOutputs());
    } else {
      setChildren(this.results, noteWithCode(this.whyNothingIsShown()));
    }
  }

  private whyNothingIsShown(): string {
    const { language, isRunnable } = this.explorer.structure();
    if (language) return "Run a prompt to see predictions, attention, and every layer's shape.";
    if (isRunnable) return "To run this, give it an input: `jt.show(model, x)`.";
    return "This is not a model or a function, so there is nothing to run.";
  }

  /** Shows a request's error under the prompt. If there is none, the kernel sends new rows. */
  private showErrorOf(pendingReply: Promise<null>): void {
    this.messages.querySelector(".jt-problem")?.remove();
    pendingReply.catch((error: Error) => this.messages.append(errorNote(error.message)));
  }

  private updatePromptBox({ prompt, hasTokenizer }: LanguageModelData): void {
    this.promptBox.placeholder = hasTokenizer
      ? "A prompt. Enter runs it, and Shift+Enter starts a line."
      : "Token ids, such as 3 1 4";
    // An edit sends the same prompt again, which must not replace what the user is typing.
    if (!prompt || prompt.text === this.lastPrompt) return;
    this.lastPrompt = prompt.text;
    this.promptBox.value = prompt.text;
  }

  /** Returns a field that chooses one sequence, if the input is a batch of several. */
  private sequenceChooser({ example, exampleCount }: PromptData): Child {
    if (exampleCount < 2) return null;
    const input = html("input", { type: "number", min: 0, max: exampleCount - 1, value: example });
    input.addEventListener("change", () => {
      if (!input.reportValidity()) return;
      this.showErrorOf(this.explorer.kernel.ask("example", { index: input.valueAsNumber }));
    });
    const label = html("label", {}, "Sequence", input);
    return toolbar(label, note(`of the ${exampleCount} in the batch, from 0`));
  }

  /** Returns the model's output, beside its output before the edits if there are any. */
  private drawOutputs(): HTMLElement {
    const { explorer } = this;
    const { editCount, isDiff } = explorer.structure();
    const isChanged = editCount > 0 || isDiff;
    const before =
      isChanged &&
      drawWhenReady(explorer.kernel.ask("original", {}), (labels) =>
        arrayChooser(explorer, labels, (index) => ({ kind: "original", index })),
      );
    const after = drawWhenReady(explorer.kernel.ask("activation", { row: "" }), (labels) =>
      arrayChooser(explorer, labels, (index) => ({ kind: "output", row: "", index })),
    );
    const column = (title: string, content: HTMLElement) =>
      html("div", { role: "group", "aria-label": title }, html("h4", {}, title), content);
    return html(
      "div",
      { class: "jt-columns" },
      before && column("Before the edits", before),
      column(isChanged ? "After" : "Output", after),
    );
  }
}
