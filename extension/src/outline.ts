/** The rows that the browser knows, and which of them are unfolded. */

import type { Row, Structure } from "./types";

/** A row that is on show. */
export interface Line {
  row: Row;
  parent: Line | null;
  depth: number;
  isOpen: boolean;
}

export const unhandledCount = (row: Row) =>
  row.wires.reduce((sum, [handler, , count]) => sum + (handler === null ? count : 0), 0);

/** A model opens breadth first, for as long as it fits in this many lines. */
const FIRST_LINES = 22;

export class Outline {
  private rows = new Map<string, Row>();
  private readonly open = new Set<string>();
  root: Row;

  constructor(structure: Structure) {
    this.root = structure.rows[0];
    this.reset(structure);
    const queue = [this.root];
    for (const row of queue) {
      if (row !== this.root && queue.length + row.children.length > FIRST_LINES) continue;
      // Opening only the first of many twins would make it look special, so lists open whole.
      const isListed = /^\d+$/.test(row.label) || row.role === "range";
      const holdsOnlyLeaves = this.children(row).every((child) => !child.children.length);
      if (row.label && row !== this.root && (isListed || holdsOnlyLeaves)) continue;
      this.open.add(row.id);
      queue.push(...this.children(row));
    }
  }

  /** Takes the rows of an edited tree. Paths survive edits, so the same rows stay open. */
  reset(structure: Structure): void {
    this.root = structure.rows[0];
    this.rows = new Map();
    this.add(structure.rows);
  }

  add(rows: Row[]): void {
    for (const row of rows) this.rows.set(row.id, row);
  }

  get(id: string): Row | undefined {
    return this.rows.get(id);
  }

  isLoaded(row: Row): boolean {
    return row.children.every((id) => this.rows.has(id));
  }

  setOpen(row: Row, isOpen: boolean): void {
    if (isOpen) this.open.add(row.id);
    else this.open.delete(row.id);
  }

  isPending(row: Row): boolean {
    return this.open.has(row.id) && !this.isLoaded(row);
  }

  lines(): Line[] {
    const lines: Line[] = [];
    const stack: [Row, Line | null][] = [[this.root, null]];
    for (let next = stack.pop(); next; next = stack.pop()) {
      const [row, parent] = next;
      const isOpen = this.open.has(row.id) && row.children.length > 0 && this.isLoaded(row);
      const line = { row, parent, depth: parent ? parent.depth + 1 : 0, isOpen };
      lines.push(line);
      if (isOpen) for (const child of this.children(row).reverse()) stack.push([child, line]);
    }
    return lines;
  }

  private children(row: Row): Row[] {
    return row.children.flatMap((id) => this.rows.get(id) ?? []);
  }
}
