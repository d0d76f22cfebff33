/** The panel that describes the picked node, and offers the edits that apply to it. */

import {
  type Child,
  Slot,
  bar,
  button,
  code,
  copyButton,
  html,
  note,
  problem,
  prose,
  put,
} from "../dom";
import { bytes, plural } from "../format";
import type { Host } from "../host";
import { badge, summary } from "../tree/cells";
import type { Outline } from "../tree/outline";
import type { RowData, RowDetails } from "../protocol";
import { choiceOfValues, treescope, values } from "../values/values";
import { Editor } from "./editor";

export const link = (host: Host, id: string, label = id || "the whole tree", effect?: string) =>
  button(label, () => host.goTo(id), { class: "jt-link", "data-effect": effect });

export class Inspector {
  readonly element = html("div");
  private readonly heading = html("div");
  private readonly facts = new Slot();
  private readonly numbers = new Slot();
  private readonly actions = new Slot();
  private shown?: string;
  /** Once asked for, activations follow the pick. */
  private showsOutput = false;

  constructor(
    private readonly host: Host,
    private readonly outline: Outline,
  ) {
    this.actions.element.classList.add("jt-actions");
    this.element.append(
      this.heading,
      this.facts.element,
      this.numbers.element,
      this.actions.element,
    );
  }

  async show(row: RowData | undefined): Promise<void> {
    const rows = this.host.picked();
    if (String(rows) !== this.shown || !row)
      for (const slot of [this.facts, this.numbers, this.actions]) slot.show();
    this.shown = String(rows);
    if (!row) return put(this.heading, ...this.welcome());

    const asking = this.host.kernel.ask("inspect", { rows });
    const focused = this.element.contains(document.activeElement)
      ? nameOf(document.activeElement)
      : null;
    const editing = asking.then(
      (details) => [details, new Editor(this.host, rows, details)] as const,
    );
    put(this.heading, ...this.title(row, asking), ...this.wires(row));
    void this.facts.fill(editing, ([details, editor]) => [
      ...editor.fixes(),
      ...this.describe(details),
    ]);
    const source = { kind: "node", row: row.id } as const;
    const numbers = row.role === "array" ? [values(this.host, source)] : this.output(row);
    this.numbers.show(...numbers);
    const parts = editing.then(
      ([, editor]) => editor.parts(),
      () => [],
    );
    await this.actions.fill(parts, (found) => found);
    // An edit redraws the panel, which must not throw a keyboard user out of it.
    const controls = [...this.element.querySelectorAll<HTMLElement>("button, input")];
    if (
      focused &&
      !this.element.contains(document.activeElement) &&
      document.activeElement?.matches("body, .jt-explorer")
    ) {
      (controls.find((it) => nameOf(it) === focused) ?? controls[0])?.focus({
        preventScroll: true,
      });
    }
  }

  private welcome(): Child[] {
    const { isRunnable, run, requestCounts } = this.host.structure();
    return [
      html("h4", {}, "Pick a row to look inside it"),
      note(
        "An array shows its values. A layer shows its settings, and the edits that you can make.",
      ),
      Object.keys(requestCounts).length > 0 &&
        note("A request lights the handler that answers it."),
      isRunnable &&
        !run &&
        prose("`jt.show(model, input)` adds every layer's shape and activations."),
    ];
  }

  /** The part that needs no kernel. */
  private title(row: RowData, asking: Promise<RowDetails>): Child[] {
    const count = this.host.picked().length;
    const scope = treescope(this.host, { kind: "node", row: row.id });
    const copies = bar(row.id && copyButton("Copy path", () => row.id), scope);
    asking.then(
      ({ python }) => {
        const copy = copyButton("Copy Python", () => python);
        copy.title = python;
        scope.before(copy);
      },
      () => undefined,
    );
    return [
      html("div", { class: "jt-path" }, code(row.id || "the whole tree"), copies),
      count > 1 &&
        html(
          "p",
          { class: "jt-many" },
          `Edits apply to all ${count} picked rows. `,
          button("Only this", () => this.host.pick([row.id])),
        ),
      (row.type || row.role !== "array") &&
        html("p", {}, badge(row), row.type && " ", summary(row)),
      row.childCount && row.params && note(plural(row.params, "parameter")),
    ];
  }

  private wires(row: RowData): Child[] {
    const to = (id: string, effect?: string) => {
      const where = id.replace(/@[\w:]+$/, "");
      const twin = /:(\d+)$/.exec(id)?.[1];
      const name = [this.outline.get(id)?.type, twin && `no. ${twin}`, `at ${where || "the root"}`];
      return link(this.host, id, name.filter(Boolean).join(" "), effect);
    };
    const lines = (row.wires ?? []).map(({ handler: id, effect, count }) => {
      const requests = row.role === "request" ? "This request" : plural(count, `${effect} request`);
      if (id === null) return html("p", { class: "jt-problem" }, `${requests}: no handler.`);
      return id === row.id
        ? note(`Answers ${requests}.`)
        : html("p", {}, `${requests}: answered by `, to(id, effect));
    });
    const shadows = (row.shadowedHandlers ?? []).flatMap((id) => [" ", to(id, row.effect)]);
    return [...lines, shadows.length > 0 && html("p", {}, "That shadows", ...shadows)];
  }

  private describe({
    error,
    facts,
    bytes: size,
    description,
    inputShapes,
    sharedWith,
    unhandled,
  }: RowDetails): Child[] {
    return [
      error && !unhandled && problem(error),
      facts.length > 0 && note([facts[0], bytes(size), ...facts.slice(1)].join(" · ")),
      description && prose(description),
      inputShapes && note(`Its input is ${inputShapes}.`),
      sharedWith.length > 0 &&
        note("The same object is at", ...sharedWith.flatMap((id) => [" ", link(this.host, id)])),
    ];
  }

  private output(row: RowData): Child[] {
    if (!row.outputShape) return [];
    const slot = new Slot();
    const update = () => {
      toggle.ariaPressed = String(this.showsOutput);
      if (!this.showsOutput) return slot.show();
      void slot.fill(this.host.kernel.ask("activation", { row: row.id }), (labels) =>
        choiceOfValues(this.host, labels, (index) => ({ kind: "output", row: row.id, index })),
      );
    };
    const toggle = button("Show its output", () => {
      this.showsOutput = !this.showsOutput;
      update();
    });
    update();
    return [
      bar(
        toggle,
        button("Show its jaxpr", () => this.host.goToJaxpr(row.id)),
      ),
      slot.element,
    ];
  }
}

const nameOf = (element: Element | null) => element?.ariaLabel ?? element?.textContent ?? null;
