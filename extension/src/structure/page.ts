/** The Structure tab: the tree or a search's results, a side panel, and the legend. */

import { bar, button, html, note, problem, put } from "../dom";
import type { Host } from "../host";
import { share, words } from "../tree/cells";
import { sample } from "../tree/glyphs";
import { Outline } from "../tree/outline";
import { Tree } from "../tree/tree";
import type { BranchData, RowData } from "../protocol";
import { Inspector, link } from "./inspector";
import { Search } from "./search";
import { Stepper } from "./stepper";

export class StructurePage {
  readonly element = html("div");
  readonly search: Search;
  private readonly outline: Outline;
  private readonly tree: Tree;
  private readonly inspector: Inspector;
  private readonly stepper: Stepper;
  private readonly banner = html("div", { class: "jt-banner" });
  private readonly legend = html("div", { class: "jt-legend" });
  private readonly loading = new Set<string>();
  /** While stepping: the request on show, and what was open before. */
  private stepping?: { row?: string; open: Map<string, boolean> };

  constructor(
    private readonly host: Host,
    onSearch: () => void,
  ) {
    this.outline = new Outline(host.structure());
    this.tree = new Tree(this.outline, {
      label: "Structure",
      hasWires: true,
      cells: (line) => [...words(line), ...share(line.row.params, this.outline.root.params)],
      picked: () => (this.stepping?.row === undefined ? host.picked() : [this.stepping.row]),
      pick: (ids) => {
        if (this.stepping) this.stepping.open = this.outline.open; // the clicked row must stay on show
        if (this.stepping) this.step(false);
        host.pick(ids);
      },
      load: (row) => void this.load(row),
    });
    this.inspector = new Inspector(host, this.outline);
    this.stepper = new Stepper(host, (row) => this.showStep(row));
    this.search = new Search(
      host,
      (isSearching) => {
        onSearch();
        this.tree.element.hidden = isSearching;
        if (!isSearching) void this.reveal(host.picked().at(-1));
      },
      () => this.tree.focus(),
    );
    const side = html(
      "section",
      { class: "jt-side", "aria-label": "Inspector" },
      this.inspector.element,
      this.stepper.element,
    );
    const main = html("div", {}, this.tree.element, this.search.element);
    this.element.append(this.banner, html("div", { class: "jt-split" }, main, side), this.legend);
  }

  /** Takes in a new tree, or a new input. */
  refresh(): void {
    const { run } = this.host.structure();
    const failed = run?.failedRow ?? undefined;
    put(
      this.banner,
      run?.error && problem(run.error),
      failed !== undefined && bar(link(this.host, failed, "Show the layer that fails")),
      run?.note && note(run.note),
    );
    if (this.stepping) this.step(false);
    this.reflag();
    if (failed !== undefined) void this.reveal(failed);
    void this.onPick();
  }

  /** Takes in the same rows with new flags. */
  reflag(): void {
    this.outline.reset(this.host.structure());
    this.loading.clear();
    this.tree.render();
    this.search.refresh();
    this.showLegend();
  }

  async onPick(): Promise<void> {
    const id = this.host.picked().at(-1);
    if (this.stepping) this.step(false);
    this.search.render();
    this.tree.render();
    await this.reveal(id);
    if (id === this.host.picked().at(-1))
      await this.inspector.show(id === undefined ? undefined : this.outline.get(id));
  }

  private async fetch(operation: "children" | "unfold" | "reveal", row: string): Promise<void> {
    const { version } = this.host.structure();
    const branches: BranchData[] = await this.host.kernel.ask(operation, { row });
    if (version === this.host.structure().version) this.outline.add(branches);
  }

  private async reveal(id: string | undefined): Promise<void> {
    if (id === undefined) return;
    // If the row has gone, as after its removal, there is nothing to bring into view.
    if (!this.outline.get(id)) await this.fetch("reveal", id).catch(() => undefined);
    if (!this.outline.get(id)) return;
    this.outline.reveal(id);
    this.tree.moveTo(id, 4);
  }

  private async load(row: RowData): Promise<void> {
    if (this.loading.has(row.id)) return;
    this.loading.add(row.id);
    await this.fetch("children", row.id).catch((error: Error) => {
      this.outline.open.set(row.id, false);
      put(this.banner, problem(error.message));
    });
    this.loading.delete(row.id);
    this.tree.render();
  }

  private async setAll(isOpen: boolean): Promise<void> {
    const top = this.outline.root;
    if (!this.outline.setAll(top, isOpen) && isOpen) {
      this.tree.render();
      await this.fetch("unfold", top.id).catch((error: Error) =>
        put(this.banner, problem(error.message)),
      );
      this.outline.setAll(top, true);
    }
    this.outline.open.set(top.id, true);
    this.tree.moveTo((isOpen && this.host.picked().at(-1)) || top.id, 4);
  }

  private step(isOn: boolean): void {
    if (this.stepping) this.outline.open = this.stepping.open;
    this.stepping = isOn ? { open: new Map(this.outline.open) } : undefined;
    [this.stepper.element.hidden, this.inspector.element.hidden] = [!isOn, isOn];
    if (isOn) this.search.clear();
    if (isOn) this.stepper.start();
    this.legend.querySelector("[aria-pressed]")?.setAttribute("aria-pressed", String(isOn));
    this.tree.render();
  }

  private showStep(row: string): void {
    if (!this.stepping) return;
    this.stepping.row = row;
    this.outline.open = new Map(this.stepping.open);
    void this.reveal(row);
  }

  private showLegend(): void {
    const { requestCounts, run } = this.host.structure();
    const keys = Object.entries(requestCounts).map(([effect, count]) =>
      html(
        "span",
        { "data-effect": effect },
        sample(effect),
        effect === "unhandled" ? `${count} unhandled` : `${effect} ${count}`,
      ),
    );
    put(
      this.legend,
      keys.length > 0 && html("span", {}, "■ handler"),
      ...keys,
      bar(
        keys.length > 0 &&
          run &&
          button("Step through a run", () => this.step(!this.stepping), {
            "aria-pressed": Boolean(this.stepping),
          }),
        button("Open all", () => this.setAll(true)),
        button("Fold all", () => this.setAll(false)),
      ),
    );
  }
}
