/** The foldable tree, following the ARIA tree pattern. Only unfolded rows are in the page. */

import { html } from "./dom";
import { count, plural } from "./format";
import { type Line, type Outline, unhandledCount } from "./outline";
import type { Row } from "./types";
import { INDENT, ROW_HEIGHT, drawWires } from "./wires";

export interface TreeHost {
  picked(): string[];
  edited(): string[];
  pick(ids: string[]): void;
  load(row: Row): void;
}

export function badge(row: Row): HTMLElement | false {
  const isUnhandled = row.role === "request" && row.wires[0]?.[0] === null;
  const effect = isUnhandled ? "unhandled" : (row.effect ?? undefined);
  return Boolean(row.type) && html("span", { class: "jt-type", "data-effect": effect }, row.type);
}

export class Tree {
  private readonly list = html("div", {
    role: "tree",
    tabindex: 0,
    "aria-label": "Structure",
    "aria-multiselectable": true,
  });
  private readonly canvas = html("div", { class: "jt-canvas" }, this.list);
  readonly element = html("div", { class: "jt-tree" }, this.canvas);
  private readonly prefix = `jt-${Math.random().toString(36).slice(2)}`;
  private lines: Line[] = [];
  private cursor: string;

  constructor(
    private readonly outline: Outline,
    private readonly host: TreeHost,
  ) {
    this.cursor = outline.root.id;
    this.list.addEventListener("keydown", (event) => this.onKey(event));
  }

  render(): void {
    this.lines = this.outline.lines();
    const { picture, gutter } = drawWires(this.lines, this.host.picked());
    this.list.replaceChildren(...this.lines.map((line, i) => this.item(line, i, gutter)));
    this.canvas.querySelector(".jt-wires")?.remove();
    this.canvas.append(picture);
    this.list.setAttribute("aria-activedescendant", `${this.prefix}-${this.cursorIndex()}`);
    for (const { row } of this.lines) if (this.outline.isPending(row)) this.host.load(row);
  }

  /** Moves the cursor to a row that is on show, and scrolls just enough to see it. */
  moveTo(id: string): void {
    this.cursor = id;
    this.render();
    const top = this.cursorIndex() * ROW_HEIGHT;
    const lowest = top + ROW_HEIGHT - this.element.clientHeight;
    this.element.scrollTop = Math.min(top, Math.max(lowest, this.element.scrollTop));
  }

  private cursorIndex(): number {
    return Math.max(
      0,
      this.lines.findIndex(({ row }) => row.id === this.cursor),
    );
  }

  private item(line: Line, index: number, gutter: number): HTMLElement {
    const { row, parent, depth, isOpen } = line;
    const canFold = row.children.length > 0;
    const siblings = parent?.row.children ?? [row.id];
    const unhandled = unhandledCount(row);
    const problem =
      row.role === "request" ? "no handler" : `${plural(unhandled, "request")} unhandled`;
    const isEdited = this.host
      .edited()
      .some((path) => path === row.id || (!isOpen && path.startsWith(`${row.id}.`)));
    const twisty = html("span", { class: "jt-twisty", "aria-hidden": true });
    const share = html("span", {
      style: `width:${(100 * row.params) / this.outline.root.params}%`,
    });

    const item = html(
      "div",
      {
        id: `${this.prefix}-${index}`,
        role: "treeitem",
        "aria-level": depth + 1,
        "aria-setsize": siblings.length,
        "aria-posinset": siblings.indexOf(row.id) + 1,
        "aria-expanded": canFold ? isOpen : undefined,
        "aria-selected": this.host.picked().includes(row.id),
        "aria-busy": this.outline.isPending(row) || undefined,
        "data-path": row.id,
        "data-cursor": row.id === this.cursor || undefined,
        "data-edited": isEdited || undefined,
        style: `height:${ROW_HEIGHT}px;padding-left:${gutter + depth * INDENT}px`,
      },
      twisty,
      row.label && html("span", { class: "jt-label", title: row.label }, row.label),
      badge(row),
      unhandled > 0 && !isOpen && html("span", { class: "jt-problem" }, problem),
      html("span", { class: "jt-text", title: row.text }, row.text || (isEdited && "edited")),
      row.params > 0 && html("span", { class: "jt-share" }, share),
      row.params > 0 &&
        html(
          "span",
          { class: "jt-count", title: plural(row.params, "parameter") },
          count(row.params),
        ),
    );
    item.addEventListener("click", (event) => {
      if (canFold && (event.target === twisty || row.role === "range")) this.fold(row, !isOpen);
      else this.choose(row, event.ctrlKey || event.metaKey);
    });
    return item;
  }

  private fold(row: Row, isOpen: boolean): void {
    this.outline.setOpen(row, isOpen);
    this.moveTo(row.id);
  }

  private choose(row: Row, keepOthers: boolean): void {
    const others = this.host.picked().filter((id) => id !== row.id);
    if (row.role !== "range") {
      const wasPicked = this.host.picked().includes(row.id);
      this.host.pick(!keepOthers ? [row.id] : wasPicked ? others : [...others, row.id]);
    }
    if (!keepOthers) this.outline.setOpen(row, true);
    this.moveTo(row.id);
  }

  private onKey(event: KeyboardEvent): void {
    const index = this.cursorIndex();
    const line = this.lines[index];
    if (!line || event.altKey || event.shiftKey) return;
    const { row, parent, isOpen } = line;
    const go = (to: Line | null | undefined) => to && this.moveTo(to.row.id);
    const actions: Record<string, () => void> = {
      ArrowDown: () => go(this.lines[index + 1]),
      ArrowUp: () => go(this.lines[index - 1]),
      ArrowRight: () => (isOpen ? go(this.lines[index + 1]) : this.fold(row, true)),
      ArrowLeft: () => (isOpen ? this.fold(row, false) : go(parent)),
      Home: () => go(this.lines[0]),
      End: () => go(this.lines.at(-1)),
      Enter: () => this.choose(row, false),
      " ": () => this.choose(row, true),
    };
    const action = actions[event.key];
    if (!action) return;
    event.preventDefault();
    event.stopPropagation();
    action();
  }
}
