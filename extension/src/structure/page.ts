/** The Structure tab. It holds the tree or a search's results, a side panel, and the legend. */

import type { ExplorerContext } from "../context";
import { button, errorNote, html, note, setChildren, toolbar } from "../dom";
import { linkToRow } from "../links";
import type { RowData } from "../protocol";
import { shareCells, textCells } from "../tree/cells";
import { legendGlyph } from "../tree/glyphs";
import { Outline } from "../tree/outline";
import { TreeView } from "../tree/tree";
import { Inspector } from "./inspector";
import { Search } from "./search";
import { Stepper } from "./stepper";

/** How many more rows come into view when the tree scrolls to a row. */
const ROWS_OF_CONTEXT = 4;

/** What the page remembers while the user steps through a run. */
interface Stepping {
  /** The row of the request that is shown. */
  requestRow?: string;
  /** Which rows were open before. Each step opens more, and they are folded again after it. */
  openBefore: Map<string, boolean>;
}

export class StructurePage {
  readonly element = html("div");
  readonly search: Search;
  private readonly outline: Outline;
  private readonly tree: TreeView;
  private readonly inspector: Inspector;
  private readonly stepper: Stepper;
  private readonly banner = html("div", { class: "jt-banner" });
  private readonly legend = html("div", { class: "jt-legend" });
  /** The ids of the rows whose children have been asked for. */
  private readonly loading = new Set<string>();
  private stepping?: Stepping;

  constructor(
    private readonly explorer: ExplorerContext,
    onSearch: () => void,
  ) {
    this.outline = new Outline(explorer.structure());
    this.tree = new TreeView(this.outline, {
      label: "Structure",
      hasWires: true,
      cells: (visibleRow) => [
        ...textCells(visibleRow),
        ...shareCells(visibleRow.row.params, this.outline.root.params),
      ],
      picked: () => {
        const requestRow = this.stepping?.requestRow;
        return requestRow === undefined ? explorer.picked() : [requestRow];
      },
      pick: (ids) => {
        // The rows that a step has opened stay open, or the clicked row could vanish.
        if (this.stepping) this.stepping.openBefore = this.outline.isOpenById;
        this.stopStepping();
        explorer.pick(ids);
      },
      loadChildren: (row) => void this.loadChildren(row),
    });
    this.inspector = new Inspector(explorer, this.outline, "Diagram");
    this.stepper = new Stepper(explorer, ({ row }) => this.showStep(row));
    const onToggle = (isSearching: boolean) => {
      onSearch();
      this.tree.element.hidden = isSearching;
      if (!isSearching) void this.reveal(this.lastPicked());
    };
    this.search = new Search(explorer, onToggle, () => this.tree.focus());

    const main = html("div", {}, this.tree.element, this.search.element);
    const side = html(
      "section",
      { class: "jt-side", "aria-label": "Inspector" },
      this.inspector.element,
      this.stepper.element,
    );
    this.element.append(this.banner, html("div", { class: "jt-split" }, main, side), this.legend);
  }

  /** Draws the whole page again, after an edit or for a new input. */
  refresh(): void {
    const { run } = this.explorer.structure();
    const failedRow = run?.failedRow ?? undefined;
    const link =
      failedRow !== undefined && linkToRow(this.explorer, failedRow, "Show the layer that fails");
    setChildren(
      this.banner,
      run?.error && errorNote(run.error),
      link && toolbar(link),
      run?.note && note(run.note),
    );
    this.stopStepping();
    this.reloadRows();
    void this.reveal(failedRow);
    void this.onPick();
  }

  /** Draws the newest rows from the kernel, and leaves the side panel as it is. */
  reloadRows(): void {
    this.outline.reset(this.explorer.structure());
    this.loading.clear();
    this.tree.render();
    this.search.refresh();
    this.showLegend();
  }

  /** Brings the last picked row into view, and describes it in the side panel. */
  async onPick(): Promise<void> {
    const id = this.lastPicked();
    this.stopStepping();
    this.search.render();
    this.tree.render();
    await this.reveal(id);
    if (id !== this.lastPicked()) return; // the user has picked another row meanwhile
    await this.inspector.show(id === undefined ? undefined : this.outline.get(id));
  }

  private lastPicked(): string | undefined {
    return this.explorer.picked().at(-1);
  }

  /** Asks the kernel for more rows. They are dropped if the tree has changed meanwhile. */
  private async fetchRows(operation: "children" | "unfold" | "reveal", row: string): Promise<void> {
    const { version } = this.explorer.structure();
    const branches = await this.explorer.kernel.ask(operation, { row });
    if (version === this.explorer.structure().version) this.outline.add(branches);
  }

  /** Opens the rows above a row, and scrolls to it. A row that has been removed is ignored. */
  private async reveal(id: string | undefined): Promise<void> {
    if (id === undefined) return;
    if (!this.outline.get(id)) await this.fetchRows("reveal", id).catch(() => undefined);
    if (!this.outline.get(id)) return;
    this.outline.openAncestors(id);
    this.tree.moveTo(id, ROWS_OF_CONTEXT);
  }

  private async loadChildren(row: RowData): Promise<void> {
    if (this.loading.has(row.id)) return;
    this.loading.add(row.id);
    await this.fetchRows("children", row.id).catch((error: Error) => {
      this.outline.isOpenById.set(row.id, false);
      this.showError(error);
    });
    this.loading.delete(row.id);
    this.tree.render();
  }

  private showError(error: Error): void {
    setChildren(this.banner, errorNote(error.message));
  }

  private async openAll(): Promise<void> {
    const rootId = this.outline.root.id;
    const hasAllRows = this.outline.setAllOpen(true);
    if (!hasAllRows) {
      this.tree.render();
      await this.fetchRows("unfold", rootId).catch((error: Error) => this.showError(error));
      this.outline.setAllOpen(true);
    }
    this.outline.isOpenById.set(rootId, true);
    this.tree.moveTo(this.lastPicked() || rootId, ROWS_OF_CONTEXT);
  }

  private foldAll(): void {
    const rootId = this.outline.root.id;
    this.outline.setAllOpen(false);
    this.outline.isOpenById.set(rootId, true);
    this.tree.moveTo(rootId, ROWS_OF_CONTEXT);
  }

  private startStepping(): void {
    this.stepping = { openBefore: new Map(this.outline.isOpenById) };
    this.showSidePanel();
    this.search.clear();
    this.stepper.start();
    this.tree.render();
  }

  private stopStepping(): void {
    if (!this.stepping) return;
    this.outline.isOpenById = this.stepping.openBefore;
    this.stepping = undefined;
    this.showSidePanel();
    this.tree.render();
  }

  /** Shows the stepper while the user steps through a run, and the inspector otherwise. */
  private showSidePanel(): void {
    const isStepping = this.stepping !== undefined;
    this.stepper.element.hidden = !isStepping;
    this.inspector.element.hidden = isStepping;
    this.legend.querySelector("[aria-pressed]")?.setAttribute("aria-pressed", String(isStepping));
  }

  private showStep(requestRow: string): void {
    if (!this.stepping) return;
    this.stepping.requestRow = requestRow;
    this.outline.isOpenById = new Map(this.stepping.openBefore);
    void this.reveal(requestRow);
  }

  private showLegend(): void {
    const { requestCounts, run } = this.explorer.structure();
    const entries = Object.entries(requestCounts).map(([effect, count]) => {
      const text = effect === "unhandled" ? `${count} unhandled` : `${effect} ${count}`;
      return html("span", { "data-effect": effect }, legendGlyph(effect), text);
    });
    const hasRequests = entries.length > 0;
    const stepButton = button(
      "Step through a run",
      () => (this.stepping ? this.stopStepping() : this.startStepping()),
      { "aria-pressed": this.stepping !== undefined },
    );
    const buttons = toolbar(
      hasRequests && run && stepButton,
      button("Open all", () => this.openAll()),
      button("Fold all", () => this.foldAll()),
    );
    setChildren(this.legend, hasRequests && html("span", {}, "■ handler"), ...entries, buttons);
  }
}
