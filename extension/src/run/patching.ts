/** Asks why the model predicts what it does, by patching in the activations of a second prompt. */

import { CodeListing } from "../code_listing";
import type { ExplorerContext } from "../context";
import { type Child, button, dropDown, errorNote, html, note, setChildren, toolbar } from "../dom";
import { formatToken } from "../format";
import { linkToRow } from "../links";
import type { HeadsData } from "../protocol";
import { GridFigure } from "../results/grid";
import type { CellData } from "../results/protocol";
import { Slot } from "../slot";
import { headOverText } from "./attention";
import { FormResults, onSubmit, promptBox } from "./prompt_form";
import type { PatchingProgress, PatchingSettings, PredictionComparison } from "./protocol";
import { SteppedJob } from "./stepped_job";

const SPLITS: PatchingSettings["over"][] = ["head", "position"];

const ADVICE =
  "Change a word or two of the prompt, so that the answer changes. Then each head, or each " +
  "token's residual stream, is taken in turn from that second prompt, to see what carries the answer.";
const OUTDATED =
  "The model has changed since this was measured. Press Patch to measure it as it is now.";

export class PatchingPage {
  private readonly otherBox = promptBox("Second prompt");
  private readonly split = dropDown("Patch by", SPLITS, 0, () => undefined);
  private readonly suggestions = html("datalist", { id: `jt-${Math.random().toString(36)}` });
  private readonly tokenField = this.newTokenField("Token");
  private readonly rivalField = this.newTokenField("Token to subtract");
  private readonly otherTitle = note();
  private readonly form = html(
    "form",
    {},
    this.otherTitle,
    html(
      "div",
      { class: "jt-prompt" },
      this.otherBox,
      html("button", { type: "submit", class: "jt-primary" }, "Patch"),
    ),
    html(
      "div",
      { class: "jt-fields" },
      html("label", {}, "Patch by", this.split),
      html("label", {}, "Measure the logit of", this.tokenField),
      html("label", {}, "minus that of", this.rivalField),
      this.suggestions,
    ),
  );
  private readonly results = new FormResults(
    this.form,
    { isChanged: () => this.isFormChanged(), restore: () => this.restoreForm() },
    { notice: "Press Patch to run this.", restore: "Back to the last result" },
  );
  private readonly job = new SteppedJob<PatchingProgress>({
    noun: "patches",
    askForMore: () => this.explorer.kernel.ask("patch_more", {}),
    onState: (progress) => this.draw(progress),
  });
  private readonly advice = note(ADVICE);
  private readonly warning = html("p", { class: "jt-warning", hidden: true }, OUTDATED);
  private readonly picture = html("div");
  private readonly pickedCell = new Slot();
  private readonly listing = new CodeListing("The patching as code");
  private readonly result = html(
    "div",
    { hidden: true },
    this.warning,
    html("div", { class: "jt-patching" }, this.picture, this.pickedCell.element),
    this.listing.element,
  );
  readonly element = html(
    "div",
    {},
    this.advice,
    this.form,
    this.job.element,
    this.results.element,
  );
  private shown: PatchingProgress | null = null;
  private figure?: GridFigure;
  /** Names the pick and the tree that `pickedCell` describes. */
  private describedPick = "";
  /** The first prompt, if the second was copied from it and has not been changed. */
  private copiedPrompt = "";

  constructor(private readonly explorer: ExplorerContext) {
    this.results.content.append(this.result);
    const remembered = explorer.remembered<PatchingSettings>("run.patching");
    const saved = remembered.get();
    if (saved) this.fillForm(saved);
    remembered.watch((settings) => this.fillForm(settings));
    this.form.addEventListener("change", () => remembered.set(this.settings()));
    onSubmit(this.form, () => {
      remembered.set(this.settings());
      void this.start();
    });
  }

  refresh(): void {
    const { explorer } = this;
    const prompt = explorer.structure().language?.prompt;
    const lastMessage = prompt?.messages?.at(-1);
    this.otherTitle.textContent = lastMessage
      ? "Second prompt: the same chat, with this as its last message"
      : "Second prompt";
    if (this.otherBox.value === this.copiedPrompt) {
      this.otherBox.value = lastMessage?.content ?? prompt?.text ?? "";
      this.copiedPrompt = this.otherBox.value;
    }
    void this.job.load(explorer.kernel.ask("latest_patching", {}));
    explorer.predictions().then(
      (comparison) => this.suggestTokens(comparison),
      () => undefined, // the fields work without suggestions
    );
  }

  /** Takes away the result. It is called when the first prompt changes. */
  clear(): void {
    this.job.clear();
  }

  /** Outlines the cell of the picked head or layer, and shows what can be done with it. */
  onPick(): void {
    const { explorer } = this;
    const path = explorer.picked().at(-1);
    const head = explorer.pickedHead();
    this.figure?.markPicked(path, head);
    const cells = this.shown?.figure.grids.flatMap((grid) => grid.cells.flat()) ?? [];
    const cell = cells.find((cell) => cell && cell.path === path && (cell.head ?? null) === head);
    const pick = JSON.stringify([cell?.path, cell?.head, explorer.structure().version]);
    if (pick === this.describedPick) return;
    this.describedPick = pick;
    if (cell) this.describeCell(cell);
    else this.pickedCell.show(note("A click on a cell picks that head or layer in every tab."));
  }

  private async start(): Promise<void> {
    const firstState = this.explorer.kernel.ask("start_patching", { settings: this.settings() });
    this.results.hideIfChanged();
    await this.job.start(firstState);
  }

  private draw(progress: PatchingProgress | null): void {
    const isSameFigure = JSON.stringify(progress?.figure) === JSON.stringify(this.shown?.figure);
    this.shown = progress;
    this.advice.hidden = progress !== null;
    this.result.hidden = progress === null;
    this.tokenField.placeholder = progress && !progress.settings.token ? progress.token : "default";
    this.rivalField.placeholder = progress && !progress.settings.rival ? progress.rival : "default";
    this.results.hideIfChanged();
    if (!progress) return;
    this.warning.hidden = !progress.isOutdated;
    this.listing.setCode(progress.code);
    if (!isSameFigure) {
      this.figure = new GridFigure(progress.figure, ({ path, head }) => {
        if (path !== undefined) this.explorer.pickHead(path, head ?? null);
      });
      setChildren(this.picture, this.figure.element);
    }
    this.onPick();
  }

  private describeCell({ path = "", head }: CellData): void {
    const { explorer } = this;
    const heading = html("h4", {}, head === undefined ? path : `${path}, head ${head}`);
    const link = linkToRow(explorer, path, "Show in the tree");
    if (head === undefined) return this.pickedCell.show(heading, toolbar(link));

    const pendingFacts = Promise.all([
      explorer.kernel.ask("attention", {}),
      explorer.kernel.ask("inspect", { rows: [path] }).catch(() => null), // an edit may remove it
    ]);
    void this.pickedCell.fill(pendingFacts, ([{ after }, details]): Child[] => {
      const layer = after.findIndex(({ headsRow }) => headsRow === path);
      return [
        heading,
        details && toolbar(details.heads && this.ablateButton(path, head, details.heads), link),
        layer >= 0 && headOverText(explorer, { kind: "attention", layer, head }),
      ];
    });
  }

  /** Returns a button that sets a head's output to zero, or that brings the head back. */
  private ablateButton(path: string, head: number, heads: HeadsData): HTMLElement {
    const isAblated = heads.zeroed.includes(head);
    const toggle = () => {
      const options = { head, zeroed: !isAblated };
      const edit = this.explorer.kernel.ask("edit", { action: "ablate", rows: [path], options });
      edit.catch((error: Error) => this.pickedCell.show(errorNote(error.message)));
    };
    const element = button(isAblated ? "Bring it back" : "Ablate", toggle);
    element.disabled = heads.alreadyZeroed.includes(head);
    return element;
  }

  private newTokenField(label: string): HTMLInputElement {
    return html("input", {
      class: "jt-token-field",
      "aria-label": label,
      placeholder: "default",
      title: "One token, or an id such as #13. Most words start with a space, which shows as ·",
      list: this.suggestions.id,
      spellcheck: false,
    });
  }

  /** Offers the likeliest next tokens and those of the prompt, with their spaces in place. */
  private suggestTokens({ tokens, after }: PredictionComparison): void {
    const likeliest = (after.topTokens.at(-1) ?? []).map(([token]) => token);
    const labels = new Set([...likeliest, ...tokens].map(formatToken));
    setChildren(this.suggestions, ...[...labels].map((value) => html("option", { value })));
  }

  private settings(): PatchingSettings {
    return {
      otherText: this.otherBox.value,
      over: SPLITS[this.split.selectedIndex] ?? "head",
      token: this.tokenField.value,
      rival: this.rivalField.value,
    };
  }

  private fillForm({ otherText, over, token, rival }: PatchingSettings): void {
    this.otherBox.value = otherText;
    this.split.selectedIndex = SPLITS.indexOf(over);
    this.tokenField.value = token;
    this.rivalField.value = rival;
  }

  private isFormChanged(): boolean {
    const used = this.shown?.settings;
    const entered = this.settings();
    const names = Object.keys(entered) as (keyof PatchingSettings)[];
    return used !== undefined && names.some((name) => used[name] !== entered[name]);
  }

  private restoreForm(): void {
    if (this.shown) this.fillForm(this.shown.settings);
    this.form.dispatchEvent(new Event("change"));
    this.job.clearError();
    this.refresh();
  }
}
