/**
 * Draws a tree of rows that fold, following the ARIA tree pattern.
 *
 * Only the rows in and near the scrolled window have elements, so a large tree stays fast.
 */

import { type Child, html, setChildren } from "../dom";
import type { RowData } from "../protocol";
import type { Outline, VisibleRow } from "./outline";
import { INDENT, ROW_HEIGHT, WireDrawing } from "./wires";

const ROWS_IN_WINDOW = 24;
const WINDOW_HEIGHT = ROWS_IN_WINDOW * ROW_HEIGHT;
/** How many rows are drawn above the window, and how many below it. */
const SPARE_ROWS = 12;
const NARROWEST_ROW = 300;
const LONGEST_BREADCRUMB = 60;

export interface TreeOptions {
  /** The tree's name for screen readers. */
  label: string;
  cells(visibleRow: VisibleRow): Child[];
  picked(): string[];
  pick(ids: string[]): void;
  /** Called for a row that should be open, but whose children have not arrived. */
  loadChildren?(row: RowData): void;
  hasWires?: boolean;
}

export class TreeView {
  private readonly list: HTMLElement;
  /** It is as tall as all the visible rows together, which gives the scroll bar its size. */
  private readonly canvas = html("div", { class: "jt-canvas" });
  /** Shows the path of the top row's parent, once that parent has scrolled out of view. */
  private readonly breadcrumb = html("div", { class: "jt-where", "aria-hidden": true });
  readonly element = html(
    "div",
    { class: "jt-tree", style: `max-height:${WINDOW_HEIGHT}px` },
    this.breadcrumb,
    this.canvas,
  );
  private readonly idPrefix = `jt-${Math.random().toString(36).slice(2)}`;
  /** The element of each drawn row, by the row's index in `visibleRows`. */
  private readonly rowElements = new Map<number, HTMLElement>();
  private visibleRows: VisibleRow[] = [];
  private picked = new Set<string>();
  private ancestorsOfPicked = new Set<string>();
  private wires?: WireDrawing;
  /** The id of the row that the arrow keys move from. */
  private cursor = "";
  private firstDrawn = -1;

  constructor(
    private readonly outline: Outline,
    private readonly options: TreeOptions,
  ) {
    const attributes = { role: "tree", tabindex: 0, "aria-multiselectable": true };
    this.list = html("div", { ...attributes, "aria-label": options.label });
    this.canvas.append(this.list);
    this.list.addEventListener("keydown", (event) => this.onKey(event));
    this.element.addEventListener("scroll", () => {
      this.showBreadcrumb();
      const rowsScrolled = Math.abs(this.firstToDraw() - this.firstDrawn);
      if (rowsScrolled > SPARE_ROWS / 2) this.drawWindow();
    });
    // A page that is hidden and shown again loses its scroll position, with no scroll event.
    const observer = new ResizeObserver(() => {
      if (this.firstToDraw() !== this.firstDrawn) this.drawWindow();
    });
    observer.observe(this.element);
  }

  /** Draws the tree again, after its rows or the picked ones have changed. */
  render(): void {
    const { outline, options } = this;
    this.visibleRows = outline.visibleRows();
    this.rowElements.clear();
    this.list.replaceChildren();
    this.picked = new Set(options.picked());
    this.ancestorsOfPicked = new Set([...this.picked].flatMap((id) => outline.ancestorIds(id)));
    if (options.hasWires) this.wires = new WireDrawing(this.visibleRows, outline, this.picked);
    this.canvas.style.height = `${this.visibleRows.length * ROW_HEIGHT}px`;
    this.drawWindow();
  }

  /** Moves the cursor to a visible row. If that scrolls, `marginRows` more come into view. */
  moveTo(id: string, marginRows = 0): void {
    this.cursor = id;
    this.render();
    const windowHeight = this.element.clientHeight || WINDOW_HEIGHT;
    const rowTop = this.cursorIndex() * ROW_HEIGHT;
    const rowBottom = rowTop + ROW_HEIGHT;
    const margin = marginRows * ROW_HEIGHT;
    const { scrollTop } = this.element;
    if (rowTop < scrollTop) {
      this.element.scrollTop = rowTop - margin;
    } else if (rowBottom > scrollTop + windowHeight) {
      this.element.scrollTop = rowBottom + margin - windowHeight;
    }
    this.drawWindow();
  }

  focus(): void {
    this.list.focus({ preventScroll: true });
  }

  private showBreadcrumb(): void {
    const topRow = this.visibleRows[Math.ceil(this.element.scrollTop / ROW_HEIGHT)];
    let parent = topRow?.parent;
    while (parent?.row.role === "group") parent = parent.parent;
    if (!parent?.parent) return setChildren(this.breadcrumb); // the root needs no breadcrumb
    const path = parent.row.layerPath ?? parent.row.id;
    const text = path.length > LONGEST_BREADCRUMB ? `…${path.slice(-LONGEST_BREADCRUMB)}` : path;
    setChildren(this.breadcrumb, text && html("code", {}, text));
  }

  private firstToDraw(): number {
    return Math.max(0, Math.floor(this.element.scrollTop / ROW_HEIGHT) - SPARE_ROWS);
  }

  /** Draws the rows in and near the window, with their wires. */
  private drawWindow(): void {
    const first = this.firstToDraw();
    const drawn = this.visibleRows.slice(first, first + ROWS_IN_WINDOW + 2 * SPARE_ROWS);
    this.firstDrawn = first;
    const deepest = Math.max(0, ...drawn.map(({ depth }) => depth));
    this.canvas.style.minWidth = `${this.indent(deepest) + NARROWEST_ROW}px`;
    this.list.style.paddingTop = `${first * ROW_HEIGHT}px`;
    this.updateRowElements(first, drawn);

    this.canvas.querySelector(".jt-wires")?.remove();
    if (this.wires) this.canvas.append(this.wires.draw(first, first + drawn.length));
    this.showBreadcrumb();
    const cursorElement = this.list.querySelector("[data-cursor]");
    this.list.setAttribute("aria-activedescendant", cursorElement?.id ?? "");
    for (const { row } of drawn) {
      if (this.outline.isWaitingForChildren(row)) this.options.loadChildren?.(row);
    }
  }

  /** Removes the elements of rows that have scrolled away, and adds those that are missing. */
  private updateRowElements(first: number, drawn: VisibleRow[]): void {
    for (const [index, element] of this.rowElements) {
      if (index >= first && index < first + drawn.length) continue;
      element.remove();
      this.rowElements.delete(index);
    }
    // This goes from the bottom up, so each new element can be put before the one below it.
    let elementBelow: HTMLElement | null = null;
    for (const [offset, visibleRow] of [...drawn.entries()].reverse()) {
      const index = first + offset;
      let element = this.rowElements.get(index);
      if (!element) {
        element = this.drawRow(visibleRow, index);
        this.list.insertBefore(element, elementBelow);
        this.rowElements.set(index, element);
      }
      elementBelow = element;
    }
  }

  private indent(depth: number): number {
    return (this.wires?.gutterWidth ?? 6) + depth * INDENT;
  }

  private cursorIndex(): number {
    const index = this.visibleRows.findIndex(({ row }) => row.id === this.cursor);
    return Math.max(0, index);
  }

  private drawRow(visibleRow: VisibleRow, index: number): HTMLElement {
    const { row, depth, isOpen } = visibleRow;
    const foldArrow = html("span", { class: "jt-twisty", "aria-hidden": true });
    const attributes = {
      id: `${this.idPrefix}-${index}`,
      role: "treeitem",
      "aria-level": depth + 1,
      "aria-setsize": visibleRow.siblingCount,
      "aria-posinset": visibleRow.position,
      "aria-expanded": row.childCount ? isOpen : undefined,
      "aria-selected": this.picked.has(row.id),
      "aria-busy": this.outline.isWaitingForChildren(row) || undefined,
      "data-path": row.id,
      "data-cursor": row.id === this.cursor || undefined,
      "data-holds-pick": (!isOpen && this.ancestorsOfPicked.has(row.id)) || undefined,
      "data-own": row.ownFlags?.join(" "),
      "data-lit": this.wires?.highlightOf(visibleRow),
      style: `height:${ROW_HEIGHT}px;padding-left:${this.indent(depth)}px`,
    };
    const element = html("div", attributes, foldArrow, ...this.options.cells(visibleRow));
    element.addEventListener("click", (event) => {
      const isFolding = row.childCount && (event.target === foldArrow || row.role === "group");
      if (isFolding) this.setOpen(row, !isOpen);
      else if (event.shiftKey) this.pickRangeTo(index);
      else if (event.ctrlKey || event.metaKey) this.togglePicked(row);
      else this.pickOnly(row);
    });
    return element;
  }

  private setOpen(row: RowData, isOpen: boolean): void {
    this.outline.isOpenById.set(row.id, isOpen);
    this.moveTo(row.id);
  }

  private pickOnly(row: RowData): void {
    this.outline.isOpenById.set(row.id, true);
    this.pickAndMoveTo(row, [row.id]);
  }

  private togglePicked(row: RowData): void {
    const others = [...this.picked].filter((id) => id !== row.id);
    this.pickAndMoveTo(row, this.picked.has(row.id) ? others : [...others, row.id]);
  }

  private pickAndMoveTo(row: RowData, ids: string[]): void {
    this.cursor = row.id;
    if (row.role !== "group") this.options.pick(ids); // a group is not a node of the tree
    this.moveTo(row.id);
  }

  /** Picks the rows from the cursor to this one that are as deep as this one. */
  private pickRangeTo(end: number): void {
    const start = this.cursorIndex();
    const wantedDepth = this.visibleRows[end]?.depth;
    const range = this.visibleRows.slice(Math.min(start, end), Math.max(start, end) + 1);
    const ids = range
      .filter(({ depth, row }) => depth === wantedDepth && row.role !== "group")
      .map(({ row }) => row.id);
    // The clicked row goes last, because the inspector shows the last one.
    this.options.pick(start < end ? ids : ids.reverse());
    this.render();
  }

  private onKey(event: KeyboardEvent): void {
    const rows = this.visibleRows;
    const index = this.cursorIndex();
    const current = rows[index];
    if (!current || event.altKey || event.shiftKey) return;
    const { row, parent, isOpen } = current;
    const goTo = (target: VisibleRow | null | undefined) => target && this.moveTo(target.row.id);
    const rowsInPage = ROWS_IN_WINDOW - 1;
    const actions: Record<string, () => void> = {
      ArrowDown: () => goTo(rows[index + 1]),
      ArrowUp: () => goTo(rows[index - 1]),
      ArrowRight: () => (isOpen ? goTo(rows[index + 1]) : this.setOpen(row, true)),
      ArrowLeft: () => (isOpen ? this.setOpen(row, false) : goTo(parent)),
      PageDown: () => goTo(rows[index + rowsInPage] ?? rows.at(-1)),
      PageUp: () => goTo(rows[Math.max(0, index - rowsInPage)]),
      Home: () => goTo(rows[0]),
      End: () => goTo(rows.at(-1)),
      Enter: () => this.pickOnly(row),
      " ": () => this.togglePicked(row),
    };
    const action = actions[event.key];
    if (!action) return;
    event.preventDefault();
    event.stopPropagation();
    action();
  }
}
