/** Holds the rows that the kernel has sent, and remembers which of them are open. */

import type { BranchData, RowData, RowTree } from "../protocol";

/** A row whose ancestors are all open, with its place among the other such rows. */
export interface VisibleRow {
  row: RowData;
  parent: VisibleRow | null;
  depth: number;
  isOpen: boolean;
  /** Its number among its siblings, counting from 1. */
  position: number;
  siblingCount: number;
}

/** A new tree opens level by level, for as long as it fits in this many rows. */
const ROWS_AT_FIRST = 22;

/** The id of a flat list's root, which is never shown. No path is a single space. */
const HIDDEN_ROOT = " ";

/** Returns how many requests in a row, or below it, have no handler. */
export function unhandledCount(row: RowData): number {
  const unhandled = (row.wires ?? []).filter((wire) => wire.handler === null);
  return unhandled.reduce((sum, wire) => sum + wire.count, 0);
}

export class Outline {
  root: RowData;
  /** The rows that have been opened (true) or folded (false). The others keep their default. */
  isOpenById = new Map<string, boolean>();
  private rowsById = new Map<string, RowData>();
  private childrenById = new Map<string, RowData[]>();
  private parentIds = new Map<string, string>();

  constructor(tree: RowTree) {
    this.root = tree.root;
    this.reset(tree);
    this.openFirstRows();
  }

  /** Returns an outline that shows these rows as a plain list. */
  static flat(rows: RowData[]): Outline {
    const root = { id: HIDDEN_ROOT, childCount: rows.length };
    return new Outline({ root, branches: [[HIDDEN_ROOT, rows]] });
  }

  /** Replaces all the rows. An edit does not change paths, so the same rows stay open. */
  reset({ root, branches }: RowTree): void {
    this.root = root;
    this.rowsById = new Map([[root.id, root]]);
    this.childrenById = new Map();
    this.parentIds = new Map();
    this.add(branches);
  }

  /** Adds rows that the kernel has sent later. */
  add(branches: BranchData[]): void {
    for (const [parentId, rows] of branches) {
      this.childrenById.set(parentId, rows);
      for (const row of rows) {
        this.rowsById.set(row.id, row);
        this.parentIds.set(row.id, parentId);
      }
    }
  }

  get(id: string): RowData | undefined {
    return this.rowsById.get(id);
  }

  find(test: (row: RowData) => boolean): RowData | undefined {
    return [...this.rowsById.values()].find(test);
  }

  /** Returns the ids of a row's ancestors, nearest first. */
  ancestorIds(id: string): string[] {
    const ids = [];
    let parentId = this.parentIds.get(id);
    while (parentId !== undefined) {
      ids.push(parentId);
      parentId = this.parentIds.get(parentId);
    }
    return ids;
  }

  /** Opens a row's ancestors, which makes the row visible. */
  openAncestors(id: string): void {
    for (const ancestorId of this.ancestorIds(id)) this.isOpenById.set(ancestorId, true);
  }

  /** Opens or folds every row that has arrived. Returns whether all the tree's rows have. */
  setAllOpen(isOpen: boolean): boolean {
    const queue = [this.root];
    let isComplete = true;
    for (const row of queue) {
      const isLoaded = this.childrenById.has(row.id);
      if (row.childCount) {
        this.isOpenById.set(row.id, isOpen && isLoaded);
        isComplete &&= isLoaded;
      }
      for (const child of this.children(row)) queue.push(child);
    }
    return isComplete;
  }

  /** Says whether a row should be open, but its children have not arrived yet. */
  isWaitingForChildren(row: RowData): boolean {
    return this.shouldBeOpen(row) && !this.childrenById.has(row.id);
  }

  /** Returns the visible rows, from top to bottom. */
  visibleRows(): VisibleRow[] {
    // This keeps its own stack, because a very deep tree would overflow the call stack.
    const stack: VisibleRow[] = [];
    const pushRows = (rows: RowData[], parent: VisibleRow | null) => {
      const depth = parent ? parent.depth + 1 : 0;
      for (const [index, row] of [...rows.entries()].reverse()) {
        const isOpen = this.shouldBeOpen(row) && this.childrenById.has(row.id);
        stack.push({ row, parent, depth, isOpen, position: index + 1, siblingCount: rows.length });
      }
    };
    pushRows(this.root.id === HIDDEN_ROOT ? this.children(this.root) : [this.root], null);

    const visibleRows: VisibleRow[] = [];
    for (let next = stack.pop(); next; next = stack.pop()) {
      visibleRows.push(next);
      if (next.isOpen) pushRows(this.children(next.row), next);
    }
    return visibleRows;
  }

  private openFirstRows(): void {
    const shown = [this.root];
    for (const row of shown) {
      if (row !== this.root && !this.isWorthOpening(row, shown.length)) continue;
      this.isOpenById.set(row.id, true);
      shown.push(...this.children(row));
    }
  }

  /** Says whether a row starts open, when this many rows are shown already. */
  private isWorthOpening(row: RowData, shownCount: number): boolean {
    const children = this.children(row);
    if (shownCount + children.length > ROWS_AT_FIRST) return false;
    const isOnlyChild = shownCount <= 2 && row.role !== "group";
    if (!row.label || isOnlyChild) return true;
    // Opening only the first of many numbered rows would make that one look special.
    const isNumbered = /^\d+$/.test(row.label) || row.role === "group";
    const hasOnlyLeaves = children.every((child) => !child.childCount);
    return !isNumbered && !hasOnlyLeaves;
  }

  private shouldBeOpen(row: RowData): boolean {
    const isOpenByDefault = !row.label; // a handler's body has no label
    return Boolean(row.childCount) && (this.isOpenById.get(row.id) ?? isOpenByDefault);
  }

  private children(row: RowData): RowData[] {
    return this.childrenById.get(row.id) ?? [];
  }
}
