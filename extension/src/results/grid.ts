/** Draws a result as grids of layers by heads or by tokens. It can be used in any tab. */

import { html, note } from "../dom";
import { formatRounded } from "../format";
import type { CellData, GridData, GridFigureData } from "./protocol";
import { markOf, scaleLegend, shade } from "./scale";

/** Column labels that are longer than this are turned on their side, unless cells hold text. */
const LONGEST_UPRIGHT_LABEL = 3;

const ARROW_STEPS: Record<string, [rows: number, columns: number]> = {
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
};

/** A figure with its title, its grids, its legend, and a line that describes the cell in hand. */
export class GridFigure {
  readonly element: HTMLElement;
  private readonly readout = html("p", { class: "jt-readout", "aria-live": "polite" });
  private readonly cells = new Map<HTMLElement, CellData>();
  private pickedElement: HTMLElement | undefined;

  /** `onPick` is called when the user clicks a cell, or presses Enter or the space bar on it. */
  constructor(
    private readonly figure: GridFigureData,
    private readonly onPick?: (cell: CellData) => void,
  ) {
    const { title, subtitle, grids, extras, scale, notes } = figure;
    const extraCells = extras.map(([label, cell]) => this.drawExtra(label, cell));
    this.element = html(
      "div",
      { class: "jt-figure", "data-pickable": onPick && true },
      title && html("h4", {}, title),
      subtitle && note(subtitle),
      html("div", { class: "jt-panels" }, ...grids.map((grid) => this.drawGrid(grid))),
      extras.length && html("div", { class: "jt-extras" }, ...extraCells),
      scaleLegend(scale),
      ...notes.map((text) => note(text)),
      this.readout,
    );
    this.element.addEventListener("pointerover", ({ target }) => this.describe(target));
    this.element.addEventListener("focusin", ({ target }) => this.describe(target));
    this.element.addEventListener("pointerleave", () => this.describe(this.pickedElement));
    this.element.addEventListener("click", ({ target }) => this.pick(target));
    this.element.addEventListener("keydown", (event) => {
      const isChoosing = event.key === "Enter" || event.key === " ";
      if (isChoosing && this.pick(event.target)) event.preventDefault();
    });
  }

  /** Outlines the cell of one head, or of one layer if `head` is null. It calls no `onPick`. */
  markPicked(path: string | undefined, head: number | null): void {
    const isMatch = (cell?: CellData) =>
      path !== undefined && cell?.path === path && (cell.head ?? null) === head;
    if (this.pickedElement && isMatch(this.cells.get(this.pickedElement))) return;
    const matches = [...this.cells].filter(([, cell]) => isMatch(cell));
    // A layer has a cell for every token, and then none of them stands for the layer.
    this.outline(matches.length === 1 ? matches[0]?.[0] : undefined);
  }

  private outline(element: HTMLElement | undefined): void {
    this.pickedElement?.removeAttribute("aria-selected");
    this.pickedElement = element;
    element?.setAttribute("aria-selected", "true");
    this.describe(element);
  }

  private describe(target: EventTarget | null | undefined): void {
    const cell = this.cells.get(target as HTMLElement);
    if (cell || !target) this.readout.textContent = cell?.description ?? "";
  }

  /** Picks the cell of an element, and says whether it has one. */
  private pick(target: EventTarget | null): boolean {
    const cell = this.cells.get(target as HTMLElement);
    if (!cell) return false;
    this.outline(target as HTMLElement);
    this.onPick?.(cell);
    return true;
  }

  private drawCell(tag: "td" | "span", cell: CellData): HTMLElement {
    const attributes = {
      class: "jt-cell",
      tabindex: -1,
      title: cell.description,
      "aria-label": cell.description,
      "data-path": cell.path,
      "data-head": cell.head,
      "data-position": cell.position,
      "data-bold": cell.isBold || undefined,
    };
    const element = html(tag, attributes, cell.text ?? markOf(cell.value));
    this.cells.set(element, cell);
    return shade(element, cell.value, this.figure.scale);
  }

  private drawExtra(label: string, cell: CellData): HTMLElement {
    const element = this.drawCell("span", cell);
    element.tabIndex = 0;
    element.role = "button";
    const value = typeof cell.value === "number" ? formatRounded(cell.value) : cell.value;
    return html("span", {}, element, `${label} ${value}`);
  }

  private drawGrid(grid: GridData): HTMLElement {
    const { title, rowTitle, columnTitle, rowLabels, columnLabels, cells } = grid;
    const hasText = cells.some((row) => row.some((cell) => cell?.text !== undefined));
    const hasLongLabels = columnLabels.some((label) => label.length > LONGEST_UPRIGHT_LABEL);
    const elements = cells.map((row) => row.map((cell) => cell && this.drawCell("td", cell)));
    const rows = elements.map((row, index) => {
      const label = html("th", { scope: "row" }, rowLabels[index]);
      return html("tr", {}, label, ...row.map((element) => element ?? html("td")));
    });
    const ticks = columnLabels.map((label) =>
      html("th", { scope: "col", title: label }, html("span", {}, label)),
    );
    const tickRow = html("tr", {}, html("td"), ...ticks);
    const table = html(
      "table",
      {
        role: "grid",
        "aria-label": title || this.figure.title,
        "data-text": hasText || undefined,
        "data-turned": (hasLongLabels && !hasText && columnLabels.length > 1) || undefined,
      },
      html("tbody", {}, ...rows),
      html("tfoot", {}, tickRow),
    );
    moveWithArrows(table, elements);
    return html(
      "div",
      { class: "jt-panel" },
      html("div", { class: "jt-panel-title" }, title),
      html("div", { class: "jt-row-title" }, rowTitle),
      html("div", { class: "jt-cells" }, table),
      html("div", { class: "jt-column-title" }, columnTitle),
    );
  }
}

/** Makes a table one stop for the Tab key, inside which the arrow keys move the focus. */
function moveWithArrows(table: HTMLElement, rows: Array<Array<HTMLElement | null>>): void {
  let current = rows.flat().find((element) => element !== null);
  if (current) current.tabIndex = 0;
  table.addEventListener("focusin", ({ target }) => {
    if (current) current.tabIndex = -1;
    current = target as HTMLElement;
    current.tabIndex = 0;
  });
  table.addEventListener("keydown", (event) => {
    const step = ARROW_STEPS[event.key];
    if (!step || !current) return;
    event.preventDefault();
    let row = rows.findIndex((elements) => elements.includes(current ?? null));
    let column = rows[row]?.indexOf(current) ?? 0;
    do {
      row += step[0];
      column += step[1];
    } while (rows[row]?.[column] === null); // it steps over gaps, and stops at the edge
    rows[row]?.[column]?.focus();
  });
}
