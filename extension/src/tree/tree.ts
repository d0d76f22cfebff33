/** A foldable tree, following the ARIA tree pattern. Only the rows near the eye are in the page. */

import { type Child, html, put } from "../dom";
import type { RowData } from "../protocol";
import type { Line, Outline } from "./outline";
import { INDENT, ROW_HEIGHT, Wiring } from "./wires";

const TALLEST = 24 * ROW_HEIGHT;
const SPARE_ROWS = 12;

export interface TreeHost {
  label: string;
  cells(line: Line): Child[];
  picked(): string[];
  pick(ids: string[]): void;
  load?(row: RowData): void;
  hasWires?: boolean;
}

export class Tree {
  private readonly list: HTMLElement;
  private readonly canvas = html("div", { class: "jt-canvas" });
  /** Says what the top rows are inside, once that has scrolled away. */
  private readonly where = html("div", { class: "jt-where", "aria-hidden": true });
  readonly element = html(
    "div",
    { class: "jt-tree", style: `max-height:${TALLEST}px` },
    this.where,
    this.canvas,
  );
  private readonly prefix = `jt-${Math.random().toString(36).slice(2)}`;
  private readonly items = new Map<number, HTMLElement>();
  private lines: Line[] = [];
  private picked = new Set<string>();
  private holdingPicks = new Set<string>();
  private wiring?: Wiring;
  private cursor = "";
  private first = -1;

  constructor(
    public outline: Outline,
    private readonly host: TreeHost,
  ) {
    const attributes = { role: "tree", tabindex: 0, "aria-multiselectable": true };
    this.list = html("div", { ...attributes, "aria-label": host.label });
    this.canvas.append(this.list);
    this.list.addEventListener("keydown", (event) => this.onKey(event));
    this.element.addEventListener("scroll", () => {
      this.sayWhere();
      if (Math.abs(this.firstWanted() - this.first) > SPARE_ROWS / 2) this.draw();
    });
    // A page that is hidden and shown again loses its scrolling without a scroll event.
    new ResizeObserver(() => this.firstWanted() !== this.first && this.draw()).observe(
      this.element,
    );
  }

  render(): void {
    this.lines = this.outline.lines();
    this.items.clear();
    this.list.replaceChildren();
    this.picked = new Set(this.host.picked());
    this.holdingPicks = new Set([...this.picked].flatMap((id) => this.outline.above(id)));
    if (this.host.hasWires) this.wiring = new Wiring(this.lines, this.outline, this.picked);
    this.canvas.style.height = `${this.lines.length * ROW_HEIGHT}px`;
    this.draw();
  }

  /** Moves the cursor to a row that is on show, and scrolls to it if it is out of sight. */
  moveTo(id: string, margin = 0): void {
    this.cursor = id;
    this.render();
    const height = this.element.clientHeight || TALLEST;
    const top = this.cursorIndex() * ROW_HEIGHT;
    const { scrollTop } = this.element;
    if (top < scrollTop) this.element.scrollTop = top - margin * ROW_HEIGHT;
    else if (top + ROW_HEIGHT > scrollTop + height)
      this.element.scrollTop = top + (1 + margin) * ROW_HEIGHT - height;
    this.draw();
  }

  private sayWhere(): void {
    let above = this.lines[Math.ceil(this.element.scrollTop / ROW_HEIGHT)]?.parent;
    while (above?.row.role === "group") above = above.parent;
    const path = above?.parent && (above.row.layerPath ?? above.row.id);
    put(this.where, path && html("code", {}, path.length > 60 ? `…${path.slice(-60)}` : path));
  }

  private firstWanted(): number {
    return Math.max(0, Math.floor(this.element.scrollTop / ROW_HEIGHT) - SPARE_ROWS);
  }

  private draw(): void {
    const first = (this.first = this.firstWanted());
    const shown = this.lines.slice(first, first + TALLEST / ROW_HEIGHT + 2 * SPARE_ROWS);
    const deepest = Math.max(0, ...shown.map((line) => line.depth));
    this.canvas.style.minWidth = `${this.indent(deepest) + 300}px`;
    this.list.style.paddingTop = `${first * ROW_HEIGHT}px`;
    // Scrolling keeps the rows that are already there.
    for (const [index, item] of this.items) {
      if (index >= first && index < first + shown.length) continue;
      item.remove();
      this.items.delete(index);
    }
    let next: HTMLElement | null = null;
    for (const [offset, line] of [...shown.entries()].reverse()) {
      const item: HTMLElement =
        this.items.get(first + offset) ??
        this.list.insertBefore(this.item(line, first + offset), next);
      this.items.set(first + offset, (next = item));
    }
    this.canvas.querySelector(".jt-wires")?.remove();
    if (this.wiring) this.canvas.append(this.wiring.draw(first, first + shown.length));
    this.sayWhere();
    const cursor = this.list.querySelector("[data-cursor]");
    this.list.setAttribute("aria-activedescendant", cursor?.id ?? "");
    for (const { row } of shown) if (this.outline.isPending(row)) this.host.load?.(row);
  }

  private indent(depth: number): number {
    return (this.wiring?.gutter ?? 6) + depth * INDENT;
  }

  private cursorIndex(): number {
    return Math.max(
      0,
      this.lines.findIndex(({ row }) => row.id === this.cursor),
    );
  }

  private item(line: Line, index: number): HTMLElement {
    const { row, depth, isOpen } = line;
    const twisty = html("span", { class: "jt-twisty", "aria-hidden": true });
    const item = html(
      "div",
      {
        id: `${this.prefix}-${index}`,
        role: "treeitem",
        "aria-level": depth + 1,
        "aria-setsize": line.siblings,
        "aria-posinset": line.position,
        "aria-expanded": row.childCount ? isOpen : undefined,
        "aria-selected": this.picked.has(row.id),
        "aria-busy": this.outline.isPending(row) || undefined,
        "data-path": row.id,
        "data-cursor": row.id === this.cursor || undefined,
        "data-holds-pick": (!isOpen && this.holdingPicks.has(row.id)) || undefined,
        "data-own": row.ownFlags?.join(" "),
        "data-lit": this.wiring?.lightOn(line),
        style: `height:${ROW_HEIGHT}px;padding-left:${this.indent(depth)}px`,
      },
      twisty,
      ...this.host.cells(line),
    );
    item.addEventListener("click", (event) => {
      const folds = row.childCount && (event.target === twisty || row.role === "group");
      if (folds) this.fold(row, !isOpen);
      else if (event.shiftKey) this.chooseDownTo(index);
      else this.choose(row, event.ctrlKey || event.metaKey);
    });
    return item;
  }

  private fold(row: RowData, isOpen: boolean): void {
    this.outline.open.set(row.id, isOpen);
    this.moveTo(row.id);
  }

  private choose(row: RowData, keepOthers: boolean): void {
    const others = [...this.picked].filter((id) => id !== row.id);
    if (!keepOthers) this.outline.open.set(row.id, true);
    this.cursor = row.id;
    if (row.role !== "group") {
      const wasPicked = this.picked.has(row.id);
      this.host.pick(!keepOthers ? [row.id] : wasPicked ? others : [...others, row.id]);
    }
    this.moveTo(row.id);
  }

  /** Picks the rows from the cursor to this one that are at its depth. */
  private chooseDownTo(index: number): void {
    const [from, depth] = [this.cursorIndex(), this.lines[index]?.depth];
    const between = this.lines.slice(Math.min(from, index), Math.max(from, index) + 1);
    const ids = between
      .filter((it) => it.depth === depth && it.row.role !== "group")
      .map(({ row }) => row.id);
    this.host.pick(from < index ? ids : ids.reverse());
    this.render();
  }

  focus(): void {
    this.list.focus({ preventScroll: true });
  }

  private onKey(event: KeyboardEvent): void {
    const index = this.cursorIndex();
    const line = this.lines[index];
    if (!line || event.altKey || event.shiftKey) return;
    const { row, parent, isOpen } = line;
    const go = (to: Line | null | undefined) => to && this.moveTo(to.row.id);
    const page = TALLEST / ROW_HEIGHT - 1;
    const actions: Record<string, () => void> = {
      ArrowDown: () => go(this.lines[index + 1]),
      ArrowUp: () => go(this.lines[index - 1]),
      ArrowRight: () => (isOpen ? go(this.lines[index + 1]) : this.fold(row, true)),
      ArrowLeft: () => (isOpen ? this.fold(row, false) : go(parent)),
      PageDown: () => go(this.lines[index + page] ?? this.lines.at(-1)),
      PageUp: () => go(this.lines[Math.max(0, index - page)]),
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
