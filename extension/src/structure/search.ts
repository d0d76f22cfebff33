/** The search box, and the list of the rows that it finds anywhere in the tree. */

import type { ExplorerContext } from "../context";
import { button, html, note, toolbar } from "../dom";
import { countedWithShown } from "../format";
import type { SearchResults } from "../protocol";
import { Slot } from "../slot";
import { shareCells, textCells } from "../tree/cells";
import { Outline } from "../tree/outline";
import { TreeView } from "../tree/tree";

/** A search starts when the user has stopped typing for this long. */
const PAUSE_MS = 200;
const ADVICE =
  "Try a path such as blocks.*.mlp, a type, a shape such as 768x768, a dtype, or nan, inf, frozen, shared or unhandled.";

export class Search {
  readonly box = html("input", {
    type: "search",
    placeholder: "Search paths, types, shapes, nan …",
    "aria-label": "Search",
    spellcheck: false,
  });
  private readonly results = new Slot();
  readonly element = html("div", { class: "jt-found", hidden: true }, this.results.element);
  private list?: TreeView;
  private timer?: number;

  /** `onToggle` is called at each new query, and `onClear` when the user leaves the results. */
  constructor(
    private readonly explorer: ExplorerContext,
    private readonly onToggle: (isSearching: boolean) => void,
    private readonly onClear: () => void,
  ) {
    this.box.addEventListener("input", () => {
      clearTimeout(this.timer);
      this.timer = setTimeout(() => this.onQuery(), PAUSE_MS);
    });
    this.box.addEventListener("keydown", ({ key }) => {
      if (key === "Escape") this.clear();
      if (key === "ArrowDown") this.element.querySelector<HTMLElement>("[role=tree]")?.focus();
    });
    this.element.addEventListener("keydown", ({ key }) => {
      if (key === "Escape") this.clear();
    });
  }

  /** Empties the box, and goes back to the tree. */
  clear(): void {
    this.box.value = "";
    if (this.element.hidden) return;
    this.onQuery();
    this.onClear();
  }

  /** Asks the kernel for the results of the query, if there is one. */
  refresh(): void {
    if (this.element.hidden) return;
    const pendingResults = this.explorer.kernel.ask("find", { text: this.box.value });
    void this.results.fill(pendingResults, (results) => this.drawResults(results));
  }

  /** Draws the same results again, after other rows have been picked. */
  render(): void {
    this.list?.render();
  }

  private onQuery(): void {
    const isSearching = this.box.value.trim() !== "";
    this.element.hidden = !isSearching;
    if (!isSearching) this.results.show();
    this.onToggle(isSearching);
    this.refresh();
  }

  private drawResults({ rows, total }: SearchResults): HTMLElement[] {
    const { explorer } = this;
    const flatRows = rows.map((row) => ({ ...row, label: row.id || row.label, childCount: 0 }));
    this.list = new TreeView(Outline.flat(flatRows), {
      label: "Search results",
      cells: (visibleRow) => [
        ...textCells(visibleRow),
        ...shareCells(visibleRow.row.params, explorer.structure().root.params),
      ],
      picked: () => explorer.picked(),
      pick: (ids) => explorer.pick(ids),
    });
    this.list.render();

    const canPickAll = total > 1 && total === rows.length;
    const header = toolbar(
      note(countedWithShown(total, rows.length, "result")),
      canPickAll && button("Select all", () => explorer.pick(rows.map(({ id }) => id))),
      button("Back to the tree", () => this.clear()),
    );
    return [header, total > 0 ? this.list.element : note(ADVICE)];
  }
}
