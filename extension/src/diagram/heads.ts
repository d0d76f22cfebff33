/** The part of the side panel that reads a head over the text, above the latest patching grid. */

import type { ExplorerContext } from "../context";
import { type Child, button, dropDown, html, note, toolbar } from "../dom";
import type { RowData } from "../protocol";
import { GridFigure } from "../results/grid";
import { headOverText } from "../run/attention";
import type { AttentionThumbnails, PatchingProgress } from "../run/protocol";
import { Slot } from "../slot";

/** The sublayers of `nn.Attention` whose output has one part for each head. */
const BY_HEAD = ["pattern", "heads"];

export class HeadPanel {
  private readonly reading = new Slot();
  private readonly patching = html("div");
  readonly element = html("div", { class: "jt-head-panel" }, this.reading.element, this.patching);
  /** The head that was last picked. A pattern that is picked with no head shows this one. */
  private head = 0;
  private figure?: GridFigure;
  /** What `patching` shows, as JSON. Drawing the same grid again would take the focus from it. */
  private shownPatching = "";
  private version = 0;

  constructor(private readonly explorer: ExplorerContext) {}

  /** Shows the head of a row, if it is an attention layer's pattern or its heads. */
  show(row: RowData | undefined): void {
    const { explorer } = this;
    const { language, run } = explorer.structure();
    const hasRun = Boolean(language?.prompt && !run?.error);
    const isByHead = BY_HEAD.includes(row?.label ?? "");
    const version = ++this.version;
    this.head = explorer.pickedHead() ?? this.head;

    if (row && isByHead && hasRun) {
      const pendingLayers = explorer.kernel.ask("attention", {});
      void this.reading.fill(pendingLayers, ({ after }) => this.drawReading(row.id, after));
    } else if (isByHead && language && !language.prompt) {
      this.reading.show(note("Run a prompt in the Run tab, to read each head over its text."));
    } else {
      this.reading.show();
    }

    if (!row || !hasRun) return this.showPatching(null, false);
    void explorer.kernel
      .ask("latest_patching", {})
      .catch(() => null) // the inspector shows what is wrong with the kernel
      .then((progress) => version === this.version && this.showPatching(progress, isByHead));
  }

  private drawReading(rowId: string, layers: AttentionThumbnails[]): Child[] {
    const { explorer } = this;
    const layer = layers.findIndex(
      ({ path, headsRow }) => headsRow === rowId || path.split("@")[0] === rowId,
    );
    const found = layers[layer];
    if (!found) return [];
    const head = Math.min(this.head, found.heads - 1);
    const numbers = Array.from({ length: found.heads }, (_, index) => String(index));
    const menu = dropDown("Head", numbers, head, (index) =>
      explorer.pickHead(found.headsRow ?? rowId, index),
    );
    // The menu is drawn again after each choice, and the arrow keys must go on working in it.
    if (this.reading.element.querySelector("select:focus")) queueMicrotask(() => menu.focus());
    const canPatch = explorer.structure().language?.isTransformer;
    return [
      toolbar(
        html("label", {}, "Head", menu),
        canPatch && button("Patch…", () => explorer.goToPatching()),
      ),
      headOverText(explorer, { kind: "attention", layer, head }),
    ];
  }

  /** Shows the grid if it has a cell for what is picked, or if that is an attention layer's. */
  private showPatching(progress: PatchingProgress | null, isByHead: boolean): void {
    const { explorer } = this;
    const path = explorer.picked().at(-1);
    const cells = progress?.figure.grids.flatMap((grid) => grid.cells.flat()) ?? [];
    const isRelevant = isByHead || cells.some((cell) => cell?.path === path);
    const shown = isRelevant ? progress : null;
    const json = JSON.stringify([shown?.figure, shown?.isOutdated]);
    if (json !== this.shownPatching) {
      this.shownPatching = json;
      this.drawPatching(shown);
    }
    this.figure?.markPicked(path, explorer.pickedHead());
  }

  private drawPatching(progress: PatchingProgress | null): void {
    this.figure = undefined;
    this.patching.replaceChildren();
    if (!progress) return;
    const remark = progress.isOutdated
      ? "The edits have changed since this was measured."
      : "A click on a cell picks it in every tab.";
    this.figure = new GridFigure({ ...progress.figure, notes: [remark] }, ({ path, head }) => {
      if (path !== undefined) this.explorer.pickHead(path, head ?? null);
    });
    this.patching.append(this.figure.element);
  }
}
