/** The side panel that describes the picked node, and offers the edits that apply to it. */

import type { ExplorerContext } from "../context";
import {
  type Child,
  button,
  code,
  copyButton,
  errorNote,
  html,
  note,
  noteWithCode,
  setChildren,
  toolbar,
} from "../dom";
import { counted, formatBytes } from "../format";
import { linkToRow } from "../links";
import type { RowData, RowDetails } from "../protocol";
import { Slot } from "../slot";
import { rowSummary, typeBadge } from "../tree/cells";
import type { Outline } from "../tree/outline";
import { arrayChooser, arrayView, treescopeButton } from "../values/values";
import { Editor } from "./editor";

/** Returns the name by which a control is found again after the panel is redrawn. */
const nameOf = (element: Element | null) => element?.ariaLabel ?? element?.textContent ?? null;

export class Inspector {
  readonly element = html("div");
  private readonly heading = html("div");
  private readonly facts = new Slot();
  private readonly values = new Slot();
  private readonly edits = new Slot();
  /** The ids of the rows that the panel describes, joined into one string. */
  private shownIds?: string;
  /** Once the user has asked for one layer's output, each picked layer shows its own. */
  private showsOutput = false;

  /** `otherTab` is where a button shows the same row. `extra` goes below the title. */
  constructor(
    private readonly explorer: ExplorerContext,
    private readonly outline: Outline,
    private readonly otherTab: "Structure" | "Diagram",
    extra?: HTMLElement,
  ) {
    this.edits.element.classList.add("jt-actions");
    this.element.append(this.heading, this.facts.element, this.values.element, this.edits.element);
    if (extra) this.heading.after(extra);
  }

  /** Describes a row. With no row, it says how to use the explorer. */
  async show(row: RowData | undefined): Promise<void> {
    const rows = this.explorer.picked();
    // After an edit the same rows stay picked, and their old facts stay until the new ones come.
    if (!row || rows.join() !== this.shownIds) {
      for (const slot of [this.facts, this.values, this.edits]) slot.show();
    }
    this.shownIds = rows.join();
    if (!row) return setChildren(this.heading, ...this.welcome());

    const focusedName = this.hasFocus() ? nameOf(document.activeElement) : null;
    const pendingDetails = this.explorer.kernel.ask("inspect", { rows });
    const pendingEditor = pendingDetails.then((details) => ({
      details,
      editor: new Editor(this.explorer, rows, details),
    }));

    setChildren(this.heading, ...this.drawTitle(row, pendingDetails), ...this.drawWires(row));
    void this.facts.fill(pendingEditor, ({ details, editor }) => [
      ...editor.handlerFixes(),
      ...this.drawFacts(details),
    ]);
    if (row.role === "array") {
      this.values.show(arrayView(this.explorer, { kind: "node", row: row.id }));
    } else {
      this.values.show(...this.drawOutput(row));
    }
    // An error is already shown among the facts, so here it gives no controls.
    const pendingControls = pendingEditor.then(
      ({ editor }) => editor.controls(),
      () => [],
    );
    await this.edits.fill(pendingControls, (controls) => controls);
    if (focusedName) this.restoreFocus(focusedName);
  }

  private hasFocus(): boolean {
    return this.element.contains(document.activeElement);
  }

  /** Focuses the control with this name, unless the user has moved the focus somewhere else. */
  private restoreFocus(name: string): void {
    if (this.hasFocus() || !document.activeElement?.matches("body, .jt-explorer")) return;
    const controls = [...this.element.querySelectorAll<HTMLElement>("button, input")];
    const control = controls.find((candidate) => nameOf(candidate) === name);
    // In a text box, Ctrl+Z would undo typing, and not the edit that has just been made.
    const target = control instanceof HTMLInputElement ? control.form : control;
    target?.focus({ preventScroll: true });
  }

  private welcome(): Child[] {
    const { isRunnable, run, requestCounts } = this.explorer.structure();
    const hasRequests = Object.keys(requestCounts).length > 0;
    const needsInput = isRunnable && !run;
    return [
      html("h4", {}, "Pick a row to look inside it"),
      note(
        "An array shows its values. A layer shows its settings, and the edits that you can make.",
      ),
      hasRequests && note("A request lights the handler that answers it."),
      needsInput &&
        noteWithCode("`jt.show(model, input)` adds every layer's shape and activations."),
    ];
  }

  /** Returns the row's path, type and size. These are shown before the kernel has replied. */
  private drawTitle(row: RowData, pendingDetails: Promise<RowDetails>): Child[] {
    const treescope = treescopeButton(this.explorer, { kind: "node", row: row.id });
    const { explorer, otherTab } = this;
    const hasOtherTab = otherTab === "Structure" || explorer.structure().hasDiagram;
    const buttons = toolbar(
      row.id && copyButton("Copy path", () => row.id),
      treescope,
      hasOtherTab && button(`Show in ${otherTab}`, () => explorer.showPickIn(otherTab)),
    );
    const addCopyPython = ({ python }: RowDetails) => {
      const copyPython = copyButton("Copy Python", () => python);
      copyPython.title = python;
      treescope.before(copyPython);
    };
    pendingDetails.then(addCopyPython, () => undefined);

    const pickedCount = this.explorer.picked().length;
    const pickOnlyThis = button("Only this", () => this.explorer.pick([row.id]));
    const manyPicked = `Edits apply to all ${pickedCount} picked rows. `;
    const hasSummary = row.type || row.role !== "array";
    return [
      html("div", { class: "jt-path" }, code(row.id || "the whole tree"), buttons),
      pickedCount > 1 && html("p", { class: "jt-many" }, manyPicked, pickOnlyThis),
      hasSummary && html("p", {}, typeBadge(row), row.type && " ", rowSummary(row)),
      row.childCount && row.params && note(counted(row.params, "parameter")),
    ];
  }

  /** Returns a sentence for each of the row's wires, which says what handler it goes to. */
  private drawWires(row: RowData): Child[] {
    const sentences = (row.wires ?? []).map(({ handler, effect, count }) => {
      const requests =
        row.role === "request" ? "This request" : counted(count, `${effect} request`);
      if (handler === null) return html("p", { class: "jt-problem" }, `${requests}: no handler.`);
      if (handler === row.id) return note(`Answers ${requests}.`);
      return html("p", {}, `${requests}: answered by `, this.linkToHandler(handler, effect));
    });
    const shadowed = row.shadowedHandlers ?? [];
    const links = shadowed.flatMap((id) => [" ", this.linkToHandler(id, row.effect)]);
    return [...sentences, shadowed.length > 0 && html("p", {}, "That shadows", ...links)];
  }

  private linkToHandler(id: string, effect?: string): HTMLElement {
    // A handler's id is a path and its type, as in "blocks.0@Seed". A second one adds ":2".
    const path = id.replace(/@[\w:]+$/, "");
    const number = /:(\d+)$/.exec(id)?.[1];
    const words = [
      this.outline.get(id)?.type,
      number && `no. ${number}`,
      `at ${path || "the root"}`,
    ];
    return linkToRow(this.explorer, id, words.filter(Boolean).join(" "), effect);
  }

  private drawFacts(details: RowDetails): Child[] {
    const { error, facts, bytes, description, inputShapes, sharedWith, unhandled } = details;
    const [firstFact, ...otherFacts] = facts;
    const sharedLinks = sharedWith.flatMap((id) => [" ", linkToRow(this.explorer, id)]);
    return [
      error && !unhandled && errorNote(error),
      facts.length > 0 && note([firstFact, formatBytes(bytes), ...otherFacts].join(" · ")),
      description && noteWithCode(description),
      inputShapes && note(`Its input is ${inputShapes}.`),
      sharedWith.length > 0 && note("The same object is at", ...sharedLinks),
    ];
  }

  /** Returns the buttons that show a layer's output and its jaxpr, and the output if it is on. */
  private drawOutput(row: RowData): Child[] {
    if (!row.outputShape) return [];
    const { explorer } = this;
    const output = new Slot();
    const update = () => {
      outputButton.ariaPressed = String(this.showsOutput);
      if (!this.showsOutput) return output.show();
      void output.fill(explorer.kernel.ask("activation", { row: row.id }), (labels) =>
        arrayChooser(explorer, labels, (index) => ({ kind: "output", row: row.id, index })),
      );
    };
    const outputButton = button("Show its output", () => {
      this.showsOutput = !this.showsOutput;
      update();
    });
    const jaxprButton = button("Show its jaxpr", () => explorer.goToJaxpr(row.id));
    update();
    return [toolbar(outputButton, jaxprButton), output.element];
  }
}
