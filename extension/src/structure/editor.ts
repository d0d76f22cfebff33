/** The buttons that edit the picked rows. Each sends the kernel an edit's name, and never code. */

import type { ExplorerContext } from "../context";
import { type Child, button, dropDown, errorNote, html, note, toolbar, waitingNote } from "../dom";
import type { EditAction, EditOptions, HeadsData, RowDetails, SettingData } from "../protocol";
import { type Fields, showForm } from "./forms";

/** The edits that have a plain button. One that has fields opens a form first. */
const EDITS: [action: EditAction, label: string, fields?: Fields][] = [
  ["zero", "Zero"],
  ["scale", "Scale…", { factor: 0.5 }],
  ["reinit", "Re-initialise…", { std: 0.02, seed: 0 }],
  ["cast", "Cast…", { dtype: ["bfloat16", "float16", "float32"] }],
  ["freeze", "Freeze"],
  ["unfreeze", "Unfreeze"],
  ["lora", "Add LoRA…", { rank: 8, seed: 0 }],
  ["tap", "Tap"],
  ["remove", "Remove"],
];

/** The handlers that a row can be wrapped in, with the fields of each one's form. */
const HANDLERS: Record<string, Fields> = {
  Seed: { seed: 0 },
  Collect: {},
  Stateful: {},
  Provide: { name: "", value: "1.0" },
};

export class Editor {
  private readonly formPlace = html("div");
  private readonly messagePlace = html("div");
  private readonly sentEdits = new Set<string>();

  constructor(
    private readonly explorer: ExplorerContext,
    private readonly rows: string[],
    private readonly details: RowDetails,
  ) {}

  /** Returns advice and buttons for a request, in this row or below it, that has no handler. */
  handlerFixes(): Child[] {
    const { unhandled } = this.details;
    if (!unhandled) return [];
    const place = html("div");
    const buttons = unhandled.fixes.map(({ handler, label }) => {
      const send = (options: EditOptions) =>
        this.send("fix", { handler, ...options }, place, [unhandled.row]);
      const attributes = { class: "jt-primary" };
      if (handler !== "Provide") return button(label, () => send({}), attributes);
      return button(`${label}…`, () => showForm(place, { value: "1.0" }, send), attributes);
    });
    return [errorNote(`To fix it, ${unhandled.remedy}.`), toolbar(...buttons), place];
  }

  /** Returns the controls of all the edits that apply to the picked rows. */
  controls(): Child[] {
    const { edits, wrappers, heads, settings, isReadOnly } = this.details;
    if (isReadOnly) return [note("This can be looked at, but not edited.")];
    const offered = EDITS.filter(([action]) => edits.includes(action));
    const buttons = toolbar(
      ...offered.map(([action, label, fields]) => this.editButton(action, label, fields)),
      edits.includes("wrap") && button("Wrap in a handler…", () => this.showWrapForm(0)),
      ...wrappers.map((wrapper) =>
        button(`Take off ${wrapper}`, () => this.send("unwrap", { wrapper })),
      ),
      this.counterpartsButton(),
    );
    const settingRows = settings.map((setting) => this.settingRow(setting));
    return [
      heads && this.headToggles(heads),
      buttons,
      this.formPlace,
      settings.length > 0 && html("div", { class: "jt-settings" }, ...settingRows),
      this.messagePlace,
    ];
  }

  /** Sends an edit to the kernel. A message in `place` says that it waits, or has failed. */
  private async send(
    action: EditAction,
    options: EditOptions,
    place = this.messagePlace,
    rows = this.rows,
  ): Promise<void> {
    // A double click must not scale twice, or remove the next item too.
    const edit = JSON.stringify([action, options]);
    if (this.sentEdits.has(edit) && action !== "ablate") return;
    this.sentEdits.add(edit);

    place.querySelector(".jt-problem")?.remove();
    const waiting = waitingNote(`Waiting for the kernel: ${action}`);
    place.append(waiting);
    try {
      await this.explorer.kernel.ask("edit", { action, rows, options });
      if (action === "remove") this.explorer.pick([]); // the next item may have taken its path
    } catch (error) {
      place.append(errorNote((error as Error).message));
      this.sentEdits.delete(edit);
    }
    waiting.remove();
  }

  private editButton(action: EditAction, label: string, fields?: Fields): HTMLElement {
    if (!fields) return button(label, () => this.send(action, {}));
    const send = (options: EditOptions) => this.send(action, options, this.formPlace);
    return button(label, () => showForm(this.formPlace, fields, send));
  }

  /** Returns a button that also picks the same row in the other blocks, if there are any. */
  private counterpartsButton(): Child {
    const { counterparts } = this.details;
    if (!counterparts || this.rows.length !== 1) return null;
    const row = this.rows[0] ?? "";
    return button(`Select in all ${counterparts.count} ${counterparts.noun}`, async () => {
      const ids = await this.explorer.kernel.ask("counterparts", { row });
      this.explorer.pick([...ids.filter((id) => id !== row), row]);
    });
  }

  private showWrapForm(handlerIndex: number): void {
    const names = Object.keys(HANDLERS);
    const handler = names[handlerIndex] ?? "";
    const choice = dropDown("Handler", names, handlerIndex, (index) => this.showWrapForm(index));
    const send = (options: EditOptions) =>
      this.send("wrap", { handler, ...options }, this.formPlace);
    showForm(this.formPlace, HANDLERS[handler] ?? {}, send, choice);
  }

  private settingRow({ name, value: lastValue, isEditable, isMixed }: SettingData): HTMLElement {
    const label = html("span", {}, name);
    if (!isEditable) {
      const text = isMixed ? "mixed" : lastValue;
      return html("div", {}, label, html("span", { title: text }, text));
    }
    const value = isMixed ? "" : lastValue;
    const placeholder = isMixed ? "mixed" : undefined;
    const attributes = { value, placeholder, "aria-label": `Setting ${name}`, spellcheck: false };
    const input = html("input", attributes);
    const apply = html("button", { type: "submit", hidden: true }, "Set");
    const form = html("form", { tabindex: -1 }, label, input, apply);
    input.addEventListener("input", () => (apply.hidden = input.value === value));
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      if (input.value !== value) void this.send("set", { name, value: input.value });
    });
    return form;
  }

  /** Returns a button for each attention head, which ablates the head or brings it back. */
  private headToggles(heads: HeadsData): HTMLElement {
    const { layer, count, zeroed, partlyZeroed = [], alreadyZeroed } = heads;
    const blocks = this.rows.length > 1 ? "each picked block" : `block ${layer}`;
    const label = `Ablate a head of ${blocks}`;
    const toggles = Array.from({ length: count }, (_, head) => {
      const onClick = () => {
        // The button changes at once, because a second click may come before the kernel's reply.
        const isAblated = toggle.ariaPressed !== "true";
        toggle.ariaPressed = String(isAblated);
        void this.send("ablate", { head, zeroed: isAblated });
      };
      const isMixed = partlyZeroed.includes(head);
      const attributes = {
        "aria-label": `Ablate head ${head}`,
        "aria-pressed": isMixed ? "mixed" : zeroed.includes(head),
        "aria-current": head === this.explorer.pickedHead() || undefined,
        title: isMixed ? "Ablated in only some of the picked blocks" : undefined,
      };
      const toggle = button(String(head), onClick, attributes);
      toggle.disabled = alreadyZeroed.includes(head);
      if (toggle.disabled) toggle.title = "Already ablated in the model that was shown";
      return toggle;
    });
    const attributes = { class: "jt-heads", role: "group", "aria-label": label };
    return html("div", attributes, note(label), ...toggles);
  }
}
