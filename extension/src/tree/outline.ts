/** The rows that the browser knows, and which of them are unfolded. */

import type { BranchData, RowData, RowTree } from "../protocol";

/** A row that is on show. */
export interface Line {
  row: RowData;
  parent: Line | null;
  depth: number;
  isOpen: boolean;
  position: number;
  siblings: number;
}

export const unhandledCount = (row: RowData) =>
  (row.wires ?? []).reduce((sum, { handler, count }) => sum + (handler === null ? count : 0), 0);

/** A model opens breadth first, for as long as it fits in this many lines. */
const FIRST_LINES = 22;

export class Outline {
  root: RowData;
  /** What was opened or folded on purpose. */
  open = new Map<string, boolean>();
  private rows = new Map<string, RowData>();
  private kids = new Map<string, RowData[]>();
  private parents = new Map<string, string>();

  constructor(sheet: RowTree) {
    this.root = sheet.root;
    this.reset(sheet);
    const queue = [this.root];
    for (const row of queue) {
      const children = this.children(row);
      if (row !== this.root && queue.length + children.length > FIRST_LINES) continue;
      // Opening only the first of many twins would make it look special.
      const isListed = /^\d+$/.test(row.label ?? "") || row.role === "group";
      const isDull = children.every((child) => !child.childCount);
      const isOnly = queue.length <= 2 && row.role !== "group";
      if (row.label && row !== this.root && (isListed || isDull) && !isOnly) continue;
      this.open.set(row.id, true);
      queue.push(...children);
    }
  }

  /** Rows with no tree around them. */
  static flat(rows: RowData[]): Outline {
    return new Outline({ root: { id: " ", childCount: rows.length }, branches: [[" ", rows]] });
  }

  /** Takes the rows of an edited tree. Paths survive edits, so the same rows stay open. */
  reset({ root, branches }: RowTree): void {
    this.root = root;
    this.rows = new Map([[root.id, root]]);
    this.kids = new Map();
    this.parents = new Map();
    this.add(branches);
  }

  add(branches: BranchData[]): void {
    for (const [parent, rows] of branches) {
      this.kids.set(parent, rows);
      for (const row of rows) {
        this.rows.set(row.id, row);
        this.parents.set(row.id, parent);
      }
    }
  }

  get(id: string): RowData | undefined {
    return this.rows.get(id);
  }

  find(test: (row: RowData) => boolean): RowData | undefined {
    return [...this.rows.values()].find(test);
  }

  /** The ids above a row, nearest first. */
  above(id: string): string[] {
    const ids = [];
    for (let up = this.parents.get(id); up !== undefined; up = this.parents.get(up)) ids.push(up);
    return ids;
  }

  reveal(id: string): void {
    for (const up of this.above(id)) this.open.set(up, true);
  }

  /** Opens or folds a row and all that is known below it. Says whether that was everything. */
  setAll(top: RowData, isOpen: boolean): boolean {
    const queue = [top];
    let isWhole = true;
    for (const row of queue) {
      const isLoaded = this.kids.has(row.id);
      if (row.childCount) this.open.set(row.id, isOpen && isLoaded);
      isWhole &&= isLoaded || !row.childCount;
      for (const child of this.children(row)) queue.push(child);
    }
    return isWhole;
  }

  isPending(row: RowData): boolean {
    return this.wantsOpen(row) && !this.kids.has(row.id);
  }

  lines(): Line[] {
    const lines: Line[] = [];
    const line = (row: RowData, parent: Line | null, position: number, siblings: number): Line => {
      const isOpen = this.wantsOpen(row) && this.kids.has(row.id);
      return { row, parent, depth: parent ? parent.depth + 1 : 0, isOpen, position, siblings };
    };
    const below = (parent: Line | null, rows: RowData[]) =>
      rows.map((row, index) => line(row, parent, index + 1, rows.length)).reverse();
    const stack = below(null, this.root.id === " " ? this.children(this.root) : [this.root]);
    for (let next = stack.pop(); next; next = stack.pop()) {
      lines.push(next);
      if (next.isOpen) for (const it of below(next, this.children(next.row))) stack.push(it);
    }
    return lines;
  }

  /** A handler's body has no label, and is open unless it was folded. */
  private wantsOpen(row: RowData): boolean {
    return Boolean(row.childCount) && (this.open.get(row.id) ?? !row.label);
  }

  private children(row: RowData): RowData[] {
    return this.kids.get(row.id) ?? [];
  }
}
