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
  /** The query that was last sent, and a promise that its results have been drawn. */
  private sent?: { query: string; isDrawn: Promise<void> };
  private foundIds: string[] = [];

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
      if (key === "Enter") void this.pickNextResult();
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
    const query = this.box.value;
    const pendingResults = this.explorer.kernel.ask("find", { text: query });
    const isDrawn = this.results.fill(pendingResults, (results) => this.drawResults(results));
    this.sent = { query, isDrawn };
  }

  /** Draws the same results again, after other rows have been picked. */
  render(): void {
    this.list?.render();
  }

  /** Searches at once, and picks the first result, or the one after the result that is picked. */
  private async pickNextResult(): Promise<void> {
    const query = this.box.value;
    const isNewQuery = this.sent?.query !== query;
    if (isNewQuery) this.onQuery();
    // The results may be asked for again meanwhile, and only the last reply is drawn.
    for (let awaited; awaited !== this.sent;) {
      awaited = this.sent;
      await awaited?.isDrawn;
    }
    if (this.sent?.query !== query) return; // the user has typed more, or has left the search
    const pickedIndex = this.foundIds.indexOf(this.explorer.picked().at(-1) ?? " ");
    const id = this.foundIds[pickedIndex + 1] ?? this.foundIds[0];
    if (id === undefined) return;
    this.explorer.pick([id]);
    this.list?.moveTo(id);
  }

  private onQuery(): void {
    clearTimeout(this.timer);
    this.sent = undefined;
    this.foundIds = [];
    const isSearching = this.box.value.trim() !== "";
    this.element.hidden = !isSearching;
    if (!isSearching) this.results.show();
    this.onToggle(isSearching);
    this.refresh();
  }

  private drawResults({ rows, total }: SearchResults): HTMLElement[] {
    const { explorer } = this;
    this.foundIds = rows.map(({ id }) => id);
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
      canPickAll && button("Select all", () => explorer.pick(this.foundIds)),
      button("Back to the tree", () => this.clear()),
    );
    return [header, total > 0 ? this.list.element : note(ADVICE)];
  }
}
