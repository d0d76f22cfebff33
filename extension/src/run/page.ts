/** The Run tab. It shows what a language model makes of a prompt, or any other model's output. */

import type { ExplorerContext } from "../context";
import { type Child, errorNote, html, note, noteWithCode, setChildren, toolbar } from "../dom";
import { linkToRow } from "../links";
import type { LanguageModelData, PromptData } from "../protocol";
import { Slot, drawWhenReady } from "../slot";
import { type Page, Tabs } from "../tabs";
import { arrayChooser } from "../values/values";
import { AttentionPage } from "./attention";
import { ContinuingPage } from "./continuing";
import { drawLens } from "./lens";
import { PatchingPage } from "./patching";
import { drawPredictions } from "./predictions";
import { PromptEditor } from "./prompt_editor";
import { FormResults, onSubmit } from "./prompt_form";

type ViewName = "Predictions" | "Attention" | "Logit lens" | "Patching" | "Continue";

const VIEWS_OF_ANY_MODEL: ViewName[] = ["Predictions", "Attention"];

/** One view of the run of a prompt. */
interface PromptView extends Page {
  /** Takes away what it shows, because the prompt has changed. */
  clear(): void;
  onPick?(): void;
}

/** Returns a view that asks the kernel one thing, and draws the reply. */
function replyView<T>(ask: () => Promise<T>, draw: (reply: T) => Child[]): PromptView {
  const slot = new Slot();
  return {
    element: slot.element,
    refresh: () => void slot.fill(ask(), draw),
    clear: () => slot.show(),
  };
}

export class RunPage {
  private readonly editor = new PromptEditor();
  private readonly form = this.editor.form;
  private readonly messages = html("div");
  private readonly problem = html("div");
  private readonly results = new FormResults(
    this.form,
    { isChanged: () => this.isPromptChanged(), restore: () => this.restorePrompt() },
    { notice: "This text has not been run.", restore: "Back to the last prompt" },
  );
  readonly element = html(
    "div",
    { class: "jt-page jt-run" },
    this.form,
    this.messages,
    this.problem,
    this.results.element,
  );
  private readonly views: Record<ViewName, PromptView>;
  private readonly tabs: Tabs<ViewName>;
  /** The prompt that the kernel last sent. */
  private lastPrompt?: PromptData;

  constructor(private readonly explorer: ExplorerContext) {
    const { kernel } = explorer;
    this.views = {
      Predictions: replyView(() => explorer.predictions(), drawPredictions),
      Attention: new AttentionPage(explorer),
      "Logit lens": replyView(() => kernel.ask("lens", {}), drawLens),
      Patching: new PatchingPage(explorer),
      Continue: new ContinuingPage(explorer, (reply) => this.keepReply(reply)),
    };
    const openView = explorer.remembered<ViewName>("run.tab");
    this.tabs = new Tabs("Views of the run", this.views, "Predictions", openView);
    onSubmit(this.form, () => void this.runPrompt());
  }

  refresh(): void {
    const { language, run } = this.explorer.structure();
    const { content } = this.results;
    this.form.hidden = !language;
    if (language) this.updatePromptBox(language);
    setChildren(this.messages, language?.prompt && this.sequenceChooser(language.prompt));
    this.results.hideIfChanged();

    if (run?.error) {
      const link = linkToRow(this.explorer, run.failedRow ?? "", "Show the layer that fails");
      setChildren(content, errorNote(run.error), toolbar(link));
    } else if (language?.prompt) {
      this.showViews(language);
    } else if (run) {
      setChildren(content, this.drawOutputs());
    } else {
      setChildren(content, noteWithCode(this.whyNothingIsShown()));
    }
  }

  /** Tells the views that other rows, or another head, have been picked. */
  onPick(): void {
    for (const view of Object.values(this.views)) view.onPick?.();
  }

  showPatching(): void {
    this.tabs.show("Patching");
  }

  private showViews({ isTransformer }: LanguageModelData): void {
    const { tabs } = this;
    // Putting them in again would take the focus from whatever has it.
    if (!tabs.list.parentElement) setChildren(this.results.content, tabs.list, tabs.body);
    const isOffered = (name: ViewName) => isTransformer || VIEWS_OF_ANY_MODEL.includes(name);
    (Object.keys(this.views) as ViewName[]).forEach((name, index) => {
      tabs.list.children[index]?.toggleAttribute("hidden", !isOffered(name));
    });
    if (!isOffered(tabs.current)) tabs.current = "Predictions";
    tabs.refresh();
  }

  private whyNothingIsShown(): string {
    const { language, isRunnable } = this.explorer.structure();
    if (language) return "Run a prompt to see predictions, attention, and every layer's shape.";
    if (isRunnable) return "To run this, give it an input: `jt.show(model, x)`.";
    return "This is not a model or a function, so there is nothing to run.";
  }

  private async runPrompt(): Promise<void> {
    const { editor } = this;
    const { kernel } = this.explorer;
    const { isChat, text, messages } = editor;
    const isFirstChat = isChat && !this.lastPrompt?.messages;
    const request = isChat ? kernel.ask("chat", { messages }) : kernel.ask("prompt", { text });
    const isAccepted = await this.showErrorOf(request);
    // The kernel may spell the prompt in another way, as it does with a list of ids.
    if (isAccepted && !isChat && editor.text === text) this.restorePrompt();
    this.results.hideIfChanged();
    const canReply = this.explorer.structure().language?.isTransformer;
    if (isAccepted && isFirstChat && canReply) this.tabs.show("Continue");
  }

  /** Adds a reply to the chat that it answers, so that the user can write the next message. */
  private keepReply(reply: string): void {
    this.restorePrompt();
    this.editor.addReply(reply);
  }

  /** Shows a request's error under the prompt, and says whether it went well. */
  private async showErrorOf(pendingReply: Promise<null>): Promise<boolean> {
    setChildren(this.problem);
    try {
      await pendingReply;
      return true;
    } catch (error) {
      setChildren(this.problem, errorNote((error as Error).message));
      return false;
    }
  }

  private isPromptChanged(): boolean {
    return this.lastPrompt !== undefined && !this.editor.holds(this.lastPrompt);
  }

  private restorePrompt(): void {
    if (this.lastPrompt) this.editor.show(this.lastPrompt);
    setChildren(this.problem);
  }

  private updatePromptBox(language: LanguageModelData): void {
    const { prompt } = language;
    this.editor.setModel(language);
    // An edit sends the same prompt again, which must not replace what the user is typing.
    if (JSON.stringify(prompt ?? undefined) === JSON.stringify(this.lastPrompt)) return;
    if (this.lastPrompt) this.explorer.remembered<number | null>("run.query").set(null);
    this.lastPrompt = prompt ?? undefined;
    this.restorePrompt();
    for (const view of Object.values(this.views)) view.clear();
  }

  /** Returns a field that chooses one sequence, if the input is a batch of several. */
  private sequenceChooser({ example, exampleCount }: PromptData): Child {
    if (exampleCount < 2) return null;
    const input = html("input", { type: "number", min: 0, max: exampleCount - 1, value: example });
    input.addEventListener("change", () => {
      if (!input.reportValidity()) return;
      void this.showErrorOf(this.explorer.kernel.ask("example", { index: input.valueAsNumber }));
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
