/** The buttons and forms that edit the picked rows. Each sends the name of an edit, never code. */

import { type Child, bar, button, html, note, problem, put, select } from "../dom";
import type { Host } from "../host";
import type { EditAction, EditOptions, HeadsData, RowDetails, SettingData } from "../protocol";

/** Each field's first value, which also gives its type. A list is a choice. */
type Fields = Record<string, number | string | string[]>;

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

const HANDLERS: Record<string, Fields> = {
  Seed: { seed: 0 },
  Collect: {},
  Stateful: {},
  Provide: { name: "", value: "1.0" },
};

export class Editor {
  private readonly form = html("div");
  private readonly outcome = html("div");
  private readonly sent = new Set<string>();

  constructor(
    private readonly host: Host,
    private readonly rows: string[],
    private readonly details: RowDetails,
  ) {}

  /** What is wrong with a request below, and the edits that mend it. */
  fixes(): Child[] {
    const { unhandled } = this.details;
    if (!unhandled) return [];
    const place = html("div");
    const buttons = unhandled.fixes.map(({ handler, label }) => {
      const send = (options: EditOptions) =>
        this.send("fix", { handler, ...options }, place, [unhandled.row]);
      const onClick = () =>
        handler === "Provide" ? this.ask(place, { value: "1.0" }, send) : send({});
      return button(label + (handler === "Provide" ? "…" : ""), onClick, { class: "jt-primary" });
    });
    return [problem(`To fix it, ${unhandled.remedy}.`), bar(...buttons), place];
  }

  parts(): Child[] {
    const { edits, wrappers, counterparts, heads, settings, isReadOnly } = this.details;
    if (isReadOnly) return [note("This can be looked at, but not edited.")];
    const buttons = EDITS.map(([action, label, fields]) => {
      const send = (options: EditOptions) => this.send(action, options, fields && this.form);
      return (
        edits.includes(action) &&
        button(label, () => (fields ? this.ask(this.form, fields, send) : send({})))
      );
    });
    const row = this.rows.at(-1) ?? "";
    const pickCounterparts = async () => {
      const others = (await this.host.kernel.ask("counterparts", { row })).filter(
        (id) => id !== row,
      );
      this.host.pick([...others, row]);
    };
    return [
      heads && this.heads(heads),
      bar(
        ...buttons,
        edits.includes("wrap") && button("Wrap in a handler…", () => this.wrap(0)),
        ...wrappers.map((wrapper) =>
          button(`Take off ${wrapper}`, () => this.send("unwrap", { wrapper })),
        ),
        counterparts &&
          this.rows.length === 1 &&
          button(`Select in all ${counterparts.count} ${counterparts.noun}`, pickCounterparts),
      ),
      this.form,
      settings.length > 0 &&
        html("div", { class: "jt-settings" }, ...settings.map((it) => this.setting(it))),
      this.outcome,
    ];
  }

  private async send(
    action: EditAction,
    options: EditOptions,
    place = this.outcome,
    rows = this.rows,
  ): Promise<void> {
    // A double click must not scale twice, or remove the next item too.
    const request = JSON.stringify([action, options]);
    if (this.sent.has(request) && action !== "ablate") return;
    this.sent.add(request);
    place.querySelector(".jt-problem")?.remove();
    const waiting = html("p", { class: "jt-note jt-late" }, `Waiting for the kernel: ${action}`);
    place.append(waiting);
    try {
      await this.host.kernel.ask("edit", { action, rows, options });
      if (action === "remove") this.host.pick([]); // the next item may have taken its path
    } catch (error) {
      place.append(problem((error as Error).message));
      this.sent.delete(request);
    }
    waiting.remove();
  }

  private ask(
    place: HTMLElement,
    fields: Fields,
    send: (options: EditOptions) => void,
    first?: Child,
  ): void {
    const options: EditOptions = {};
    const inputs = Object.entries(fields).map(([name, value]) => {
      options[name] = Array.isArray(value) ? (value[0] ?? "") : value;
      if (Array.isArray(value))
        return select(name, value, 0, (index) => (options[name] = value[index] ?? ""));
      const isNumber = typeof value === "number";
      const input = html("input", {
        type: isNumber ? "number" : "text",
        step: "any",
        value,
        required: true,
      });
      input.addEventListener(
        "input",
        () => (options[name] = isNumber ? input.valueAsNumber : input.value),
      );
      return html("label", {}, name, input);
    });
    const apply = html("button", { type: "submit", class: "jt-primary" }, "Apply");
    const cancel = button("Cancel", () => put(place));
    const form = html("form", { class: "jt-bar jt-form" }, first, ...inputs, apply, cancel);
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      send(options);
    });
    form.addEventListener("keydown", ({ key }) => key === "Escape" && cancel.click());
    put(place, form);
    form.querySelector<HTMLElement>("input, select")?.focus();
  }

  private wrap(chosen: number): void {
    const names = Object.keys(HANDLERS);
    const handler = names[chosen] ?? "";
    const choice = select("Handler", names, chosen, (index) => this.wrap(index));
    this.ask(
      this.form,
      HANDLERS[handler] ?? {},
      (options) => this.send("wrap", { handler, ...options }, this.form),
      choice,
    );
  }

  private setting({ name, value, isEditable }: SettingData): HTMLElement {
    if (!isEditable)
      return html("div", {}, html("span", {}, name), html("span", { title: value }, value));
    const input = html("input", { value, "aria-label": `Setting ${name}`, spellcheck: false });
    const apply = html("button", { type: "submit", hidden: true }, "Set");
    const form = html("form", {}, html("span", {}, name), input, apply);
    input.addEventListener("input", () => (apply.hidden = input.value === value));
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      if (input.value !== value) void this.send("set", { name, value: input.value });
    });
    return form;
  }

  private heads({ layer, count, zeroed, alreadyZeroed }: HeadsData): HTMLElement {
    const label = `Ablate a head of ${this.rows.length > 1 ? "each picked block" : `block ${layer}`}`;
    const toggles = Array.from({ length: count }, (_, head) => {
      const flip = () => {
        const isOff = toggle.ariaPressed !== "true";
        toggle.ariaPressed = String(isOff); // at once, since a second press may beat the kernel
        void this.send("ablate", { head, zeroed: isOff });
      };
      const attributes = {
        "aria-label": `Ablate head ${head}`,
        "aria-pressed": zeroed.includes(head),
      };
      const toggle = button(String(head), flip, attributes);
      toggle.disabled = alreadyZeroed.includes(head);
      if (toggle.disabled) toggle.title = "Already ablated in the model that was shown";
      return toggle;
    });
    return html(
      "div",
      { class: "jt-heads", role: "group", "aria-label": label },
      note(label),
      ...toggles,
    );
  }
}
