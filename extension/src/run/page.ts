/** The Run tab: a prompt and what a language model makes of it, or any other model's output. */

import { type Child, awaited, bar, html, note, problem, prose, put } from "../dom";
import type { Host } from "../host";
import { link } from "../structure/inspector";
import { Tabs, answering } from "../tabs";
import type { LanguageModelData } from "../protocol";
import { choiceOfValues } from "../values/values";
import { attention } from "./attention";
import { lens } from "./lens";
import { predictions } from "./predictions";

export class RunPage {
  private readonly box = html("textarea", { rows: 2, "aria-label": "Prompt", spellcheck: false });
  private readonly form = html(
    "form",
    { class: "jt-prompt" },
    this.box,
    html("button", { type: "submit", class: "jt-primary" }, "Run"),
  );
  private readonly messages = html("div");
  private readonly results = html("div");
  readonly element = html("div", { class: "jt-page" }, this.form, this.messages, this.results);
  private readonly tabs: Tabs<"Predictions" | "Attention" | "Logit lens">;
  private text?: string;

  constructor(private readonly host: Host) {
    const { kernel } = host;
    const opened = { layer: 0, head: 0 };
    const pages = {
      Predictions: answering(() => host.predictions(), predictions),
      Attention: answering(
        () => kernel.ask("attention", {}),
        (layers) => attention(host, layers, opened),
      ),
      "Logit lens": answering(() => kernel.ask("lens", {}), lens),
    };
    this.tabs = new Tabs("Views of the run", pages, "Predictions");
    this.form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.report(kernel.ask("prompt", { text: this.box.value }));
    });
    this.box.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      this.form.requestSubmit();
    });
  }

  refresh(): void {
    const { language, run, isRunnable } = this.host.structure();
    this.form.hidden = !language;
    put(this.messages, language && this.prompt(language));
    if (run?.error) {
      put(
        this.results,
        problem(run.error),
        bar(link(this.host, run.failedRow ?? "", "Show the layer that fails")),
      );
    } else if (language?.prompt) {
      put(this.results, this.tabs.list, this.tabs.body);
      this.tabs.list.lastElementChild?.toggleAttribute("hidden", !language.hasLens);
      this.tabs.refresh();
    } else if (run) put(this.results, this.outputs());
    else if (language)
      put(
        this.results,
        note("Run a prompt to see predictions, attention, and every layer's shape."),
      );
    else
      put(
        this.results,
        prose(
          isRunnable
            ? "To run this, give it an input: `jt.show(model, x)`."
            : "This is not a model or a function, so there is nothing to run.",
        ),
      );
  }

  private report(asking: Promise<null>): void {
    this.messages.querySelector(".jt-problem")?.remove();
    asking.catch((error: Error) => this.messages.append(problem(error.message)));
  }

  private prompt({ prompt, hasTokenizer }: LanguageModelData): Child {
    this.box.placeholder = hasTokenizer
      ? "A prompt. Enter runs it, and Shift+Enter starts a line."
      : "Token ids, such as 3 1 4";
    // An edit must not wipe a prompt that is still being typed.
    if (prompt && prompt.text !== this.text) this.box.value = this.text = prompt.text;
    if (!prompt || prompt.exampleCount < 2) return null;
    const input = html("input", {
      type: "number",
      min: 0,
      max: prompt.exampleCount - 1,
      value: prompt.example,
    });
    input.addEventListener("change", () => {
      if (input.reportValidity())
        this.report(this.host.kernel.ask("example", { index: input.valueAsNumber }));
    });
    return bar(
      html("label", {}, "Sequence", input),
      note(`of the ${prompt.exampleCount} in the batch, from 0`),
    );
  }

  private outputs(): HTMLElement {
    const { host } = this;
    const { editCount, isDiff } = host.structure();
    const column = (title: string, content: HTMLElement) =>
      html("div", { role: "group", "aria-label": title }, html("h4", {}, title), content);
    const isChanged = editCount > 0 || isDiff;
    const before =
      isChanged &&
      awaited(host.kernel.ask("original", {}), (labels) =>
        choiceOfValues(host, labels, (index) => ({ kind: "original", index })),
      );
    const after = awaited(host.kernel.ask("activation", { row: "" }), (labels) =>
      choiceOfValues(host, labels, (index) => ({ kind: "output", row: "", index })),
    );
    return html(
      "div",
      { class: "jt-columns" },
      before && column("Before the edits", before),
      column(isChanged ? "After" : "Output", after),
    );
  }
}
