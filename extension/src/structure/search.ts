/** The search box, and the list of what it finds anywhere in the tree. */

import { Slot, bar, button, html, note } from "../dom";
import { plural } from "../format";
import type { Host } from "../host";
import { share, words } from "../tree/cells";
import { Outline } from "../tree/outline";
import { Tree } from "../tree/tree";
import type { RowData } from "../protocol";

const PAUSE_MS = 200;

export class Search {
  readonly box = html("input", {
    type: "search",
    placeholder: "Search paths, types, shapes, nan …",
    "aria-label": "Search",
    spellcheck: false,
  });
  private readonly slot = new Slot();
  readonly element = html("div", { class: "jt-found", hidden: true }, this.slot.element);
  private tree?: Tree;
  private timer?: number;

  constructor(
    private readonly host: Host,
    private readonly onToggle: (isSearching: boolean) => void,
    private readonly onDone: () => void,
  ) {
    this.box.addEventListener("input", () => {
      clearTimeout(this.timer);
      this.timer = setTimeout(() => this.run(), PAUSE_MS);
    });
    this.element.addEventListener("keydown", ({ key }) => key === "Escape" && this.clear());
    this.box.addEventListener("keydown", ({ key }) => {
      if (key === "Escape") this.clear();
      if (key === "ArrowDown") this.element.querySelector<HTMLElement>("[role=tree]")?.focus();
    });
  }

  clear(): void {
    this.box.value = "";
    if (this.element.hidden) return;
    this.run();
    this.onDone();
  }

  /** Runs the query again, on a tree that has changed. */
  refresh(): void {
    if (this.element.hidden) return;
    const asking = this.host.kernel.ask("find", { text: this.box.value });
    void this.slot.fill(asking, ({ rows, total }) => this.draw(rows, total));
  }

  render(): void {
    this.tree?.render();
  }

  private run(): void {
    this.element.hidden = !this.box.value.trim();
    if (this.element.hidden) this.slot.show();
    this.onToggle(!this.element.hidden);
    this.refresh();
  }

  private draw(rows: RowData[], total: number): HTMLElement[] {
    const { host } = this;
    const listed = rows.map((row) => ({ ...row, label: row.id || row.label, childCount: 0 }));
    this.tree = new Tree(Outline.flat(listed), {
      label: "Search results",
      cells: (line) => [...words(line), ...share(line.row.params, host.structure().root.params)],
      picked: () => host.picked(),
      pick: (ids) => host.pick(ids),
    });
    this.tree.render();
    const count =
      plural(total, "result") +
      (total > rows.length ? `, of which the first ${rows.length.toLocaleString("en")}` : "");
    const pickAll =
      total > 1 &&
      total === rows.length &&
      button("Select all", () => host.pick(rows.map(({ id }) => id)));
    const hint = note(
      "Try a path such as blocks.*.mlp, a type, a shape such as 768x768, a dtype, or nan, inf, frozen, shared or unhandled.",
    );
    return [
      bar(
        note(count),
        pickAll,
        button("Back to the tree", () => this.clear()),
      ),
      total ? this.tree.element : hint,
    ];
  }
}
