/** Continues the prompt, before and after the edits, with the same seed on both sides. */

import { CodeListing } from "../code_listing";
import type { ExplorerContext } from "../context";
import { type Child, button, errorNote, html, note, setChildren, toolbar } from "../dom";
import { onSubmit } from "./prompt_form";
import type { ContinuedText, ContinuingProgress, ContinuingSettings } from "./protocol";
import { sidesOf, titled } from "./sides";
import { SteppedJob } from "./stepped_job";

const DEFAULTS: ContinuingSettings = { tokenCount: 30, temperature: 0.8, topP: 0.95, seed: 0 };
const TOKENS_FOR_A_REPLY = 200;
const QUOTED_CHARACTERS = 300;

function numberField(step: number, title: string): HTMLInputElement {
  return html("input", { type: "number", min: 0, step, title });
}

export class ContinuingPage {
  private readonly fields: Record<keyof ContinuingSettings, HTMLInputElement> = {
    tokenCount: numberField(1, "How many tokens to add"),
    temperature: numberField(0.1, "At 0, the likeliest token is always chosen"),
    topP: numberField(0.05, "Only the likeliest tokens that together have this probability"),
    seed: numberField(1, "Both models draw with this seed"),
  };
  private readonly form = html(
    "form",
    { class: "jt-fields", novalidate: true }, // the kernel checks, and allows any step
    html("label", {}, "New tokens", this.fields.tokenCount),
    html("label", {}, "Temperature", this.fields.temperature),
    html("label", {}, "Top-p", this.fields.topP),
    html("label", {}, "Seed", this.fields.seed),
    html("button", { type: "button" }, "Another sample"),
  );
  private readonly job = new SteppedJob<ContinuingProgress>({
    noun: "tokens",
    askForMore: () => this.explorer.kernel.ask("continue_more", {}),
    onState: (progress) => this.draw(progress),
  });
  private readonly texts = html("div");
  private readonly listing = new CodeListing("The continuation as code");
  private readonly result = html("div", { hidden: true }, this.texts, this.listing.element);
  readonly element = html("div", {}, this.form, this.job.element, this.result);
  /** The settings of the latest continuation, as JSON. */
  private startedWith = "";

  constructor(
    private readonly explorer: ExplorerContext,
    private readonly keepReply: (reply: string) => void,
  ) {
    const remembered = explorer.remembered<ContinuingSettings>("run.continuing");
    const canChat = explorer.structure().language?.canChat;
    const tokenCount = canChat ? TOKENS_FOR_A_REPLY : DEFAULTS.tokenCount;
    this.fillForm(remembered.get() ?? { ...DEFAULTS, tokenCount });
    remembered.watch((settings) => {
      this.fillForm(settings);
      this.refresh();
    });
    const apply = () => {
      if (this.areAllNumbers()) remembered.set(this.settings());
      this.refresh();
    };
    this.form.addEventListener("change", () => {
      // A field reports its change again when it is left. Drawing anew would lose that click.
      if (JSON.stringify(this.settings()) !== this.startedWith) apply();
    });
    onSubmit(this.form, apply);
    this.form.querySelector("button")?.addEventListener("click", () => {
      this.fields.seed.valueAsNumber = (this.fields.seed.valueAsNumber || 0) + 1;
      apply();
    });
  }

  refresh(): void {
    this.clear();
    this.startedWith = JSON.stringify(this.settings());
    const firstState = this.areAllNumbers()
      ? this.explorer.kernel.ask("start_continuing", { settings: this.settings() })
      : Promise.reject(new Error("Give a number in each field."));
    void this.job.start(firstState);
  }

  /** Takes away the texts, which belong to another prompt or other settings. */
  clear(): void {
    this.job.clear();
  }

  private draw(progress: ContinuingProgress | null): void {
    this.result.hidden = progress === null;
    if (!progress) return;
    const columns = sidesOf(progress).map(({ title, result }) =>
      titled(title, ...drawText(progress, result), this.keepButton(progress, result)),
    );
    const remarks = remarksOn(progress).map((remark) => note(remark));
    setChildren(this.texts, html("div", { class: "jt-columns" }, ...columns), ...remarks);
    this.listing.setCode(progress.code);
  }

  /** Returns a button that adds a finished reply to the chat. */
  private keepButton({ isChat, done, total }: ContinuingProgress, text: ContinuedText): Child {
    if (!isChat || done < total || text.error) return null;
    const keep = () => this.keepReply(text.shared + text.own);
    return toolbar(button("Keep this reply", keep, { class: "jt-keep" }));
  }

  private settings(): ContinuingSettings {
    const { tokenCount, temperature, topP, seed } = this.fields;
    return {
      tokenCount: tokenCount.valueAsNumber,
      temperature: temperature.valueAsNumber,
      topP: topP.valueAsNumber,
      seed: seed.valueAsNumber,
    };
  }

  private areAllNumbers(): boolean {
    return Object.values(this.settings()).every(Number.isFinite);
  }

  private fillForm(settings: ContinuingSettings): void {
    for (const name of Object.keys(this.fields) as (keyof ContinuingSettings)[]) {
      this.fields[name].valueAsNumber = settings[name];
    }
  }
}

function drawText({ prompt, isChat }: ContinuingProgress, continued: ContinuedText): Child[] {
  const { shared, own, endToken, error } = continued;
  const characters = isChat ? [] : [...prompt];
  const ellipsis = characters.length > QUOTED_CHARACTERS ? "…" : "";
  const quoted = ellipsis + characters.slice(-QUOTED_CHARACTERS).join("");
  const text = html(
    "p",
    { class: "jt-continuation", dir: "auto" },
    html("span", { class: "jt-note" }, quoted),
    shared,
    own && html("mark", {}, own),
    endToken && html("span", { class: "jt-note", title: "The model's end token" }, endToken),
  );
  return [text, error && errorNote(error)];
}

function remarksOn({ before, after, isChat, slides, done, total }: ContinuingProgress): string[] {
  const remarks = [];
  const isCutOff = (text: ContinuedText | null) => text && !text.endToken && !text.error;
  if (isChat && done === total && (isCutOff(before) || isCutOff(after))) {
    remarks.push("A reply was cut off before its end token. Allow more new tokens.");
  }
  if (before && (before.own || after.own)) {
    remarks.push("Both models draw with the same seed. The colour starts where they first differ.");
  } else if (before && done === total && !before.error && !after.error) {
    remarks.push("With this seed, the edits change no token.");
  }
  if (slides)
    remarks.push("The text outgrows the context, so the model forgets the oldest tokens.");
  return remarks;
}
