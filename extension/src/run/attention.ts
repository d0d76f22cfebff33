/** Shows a thumbnail of every attention head, and the chosen one over the text and as a heatmap. */

import type { ExplorerContext } from "../context";
import { type Child, button, html, note, toolbar } from "../dom";
import { decodeBase64 } from "../format";
import { linkToRow } from "../links";
import type { AttentionSource } from "../protocol";
import { AttentionText } from "../results/tokens";
import { Slot, drawWhenReady } from "../slot";
import { paintWithTheme } from "../theme";
import { paintValues, scaleFromZero } from "../values/colours";
import { arrayView } from "../values/values";
import type { AttentionComparison, AttentionThumbnails, FailedRun } from "./protocol";
import { type Side, failureNote, sidesOf, titled } from "./sides";

const PATTERN_HEIGHT = 360;

/** Names a head by its layer's label, which an edit of other layers does not change. */
interface ChosenHead {
  label: string;
  head: number;
}

type AttentionSide = Side<AttentionThumbnails[] | FailedRun>;

const headName = ({ label, head }: ChosenHead) => `Layer ${label}, head ${head}`;

const layersOf = ({ result }: AttentionSide) => ("error" in result ? [] : result);

/** Returns an element that shows what one head reads, over the text of the prompt. */
export function headOverText(explorer: ExplorerContext, source: AttentionSource): HTMLElement {
  const query = explorer.remembered<number | null>("run.query");
  return drawWhenReady(explorer.kernel.ask("attention_over_text", { source }), (data) => {
    const options = { query: query.get() ?? undefined, onQuery: query.set };
    return [new AttentionText(data, options).element];
  });
}

export class AttentionPage {
  private readonly slot = new Slot();
  readonly element = this.slot.element;
  private readonly details = new Slot();
  private sides: AttentionSide[] = [];
  private shownHead?: ChosenHead;

  constructor(private readonly explorer: ExplorerContext) {}

  refresh(): void {
    this.sides = [];
    void this.slot.fill(this.explorer.kernel.ask("attention", {}), (reply) => this.draw(reply));
  }

  /** Takes away the patterns. It is called when the prompt changes. */
  clear(): void {
    this.sides = [];
    this.slot.show();
  }

  /** Shows the head that has been picked, here or in another tab. */
  onPick(): void {
    const picked = this.pickedHead();
    if (picked && this.shownHead && headName(picked) !== headName(this.shownHead)) {
      this.choose(picked);
    }
  }

  private pickedHead(): ChosenHead | undefined {
    const row = this.explorer.picked().at(-1);
    const head = this.explorer.pickedHead();
    const layer = this.sides.flatMap(layersOf).find(({ headsRow }) => headsRow === row);
    return layer && head !== null ? { label: layer.label, head } : undefined;
  }

  private draw(comparison: AttentionComparison): Child[] {
    this.sides = sidesOf(comparison);
    const firstLayer = comparison.after[0] ?? this.sides.flatMap(layersOf)[0];
    if (!firstLayer) return [note("This model has no nn.Attention layer.")];

    const grids = this.sides.map(({ title, result }) =>
      titled(title, "error" in result ? failureNote(result) : this.drawGrid(result)),
    );
    const candidates = [this.pickedHead(), this.explorer.remembered<ChosenHead>("run.head").get()];
    const chosen = candidates.find((candidate) => candidate && this.exists(candidate));
    this.choose(chosen ?? { label: firstLayer.label, head: 0 }, grids);
    const caption = note(
      "Layers run down, and heads across. In a pattern, each row shows where that token looks.",
    );
    const columns = html("div", { class: "jt-columns" }, ...grids);
    if (grids.length === 1) columns.append(this.details.element);
    else columns.classList.add("jt-compared-heads");
    return [caption, columns, grids.length > 1 && this.details.element];
  }

  private exists({ label, head }: ChosenHead): boolean {
    const layers = this.sides.flatMap(layersOf);
    return layers.some((layer) => layer.label === label && head < layer.heads);
  }

  private drawGrid(layers: AttentionThumbnails[]): HTMLElement {
    if (layers.length === 0) return note("This model has no nn.Attention layer.");
    const columnCount = Math.max(...layers.map(({ heads }) => heads));
    const grid = html("div", { class: "jt-grid", style: `--heads:${columnCount}` }, html("span"));
    for (let head = 0; head < columnCount; head++) grid.append(html("span", {}, String(head)));
    for (const layer of layers) {
      const { label, path } = layer;
      grid.append(html("span", { style: "grid-column:1", title: path }, label));
      thumbnailCanvases(layer).forEach((canvas, head) => {
        const name = headName({ label, head });
        const attributes = { "aria-label": name, title: name };
        const cell = button("", () => this.pick({ label, head }), attributes);
        cell.append(canvas);
        grid.append(cell);
      });
    }
    return grid;
  }

  /** Shows a head that the user has clicked, and picks it in the other tabs. */
  private pick(chosen: ChosenHead): void {
    this.choose(chosen);
    const current = this.sides.filter(({ isBefore }) => !isBefore).flatMap(layersOf);
    const row = current.find(({ label }) => label === chosen.label)?.headsRow;
    if (row) this.explorer.pickHead(row, chosen.head);
    else if (this.pickedHead()) this.explorer.pick([]);
  }

  private choose(chosen: ChosenHead, grids: HTMLElement[] = [this.element]): void {
    const name = headName(chosen);
    this.shownHead = chosen;
    this.explorer.remembered<ChosenHead>("run.head").set(chosen);
    for (const cell of grids.flatMap((grid) => [...grid.querySelectorAll(".jt-grid button")])) {
      cell.ariaPressed = String(cell.ariaLabel === name);
      if (cell.ariaLabel === name) requestAnimationFrame(() => scrollGridTo(cell));
    }
    const columns = this.sides.map((side) => this.drawHead(side, chosen));
    this.details.show(html("div", { class: "jt-columns" }, ...columns));
  }

  private drawHead(side: AttentionSide, chosen: ChosenHead): HTMLElement {
    const { explorer } = this;
    const { title, isBefore, result } = side;
    const name = title ? `${headName(chosen)}, ${title.toLowerCase()}` : headName(chosen);
    const heading = html("h4", {}, name);
    const group = (...content: Child[]) =>
      html("div", { role: "group", "aria-label": `Pattern of ${name}` }, ...content);
    if ("error" in result) return group(toolbar(heading), failureNote(result));
    const layer = result.findIndex(({ label }) => label === chosen.label);
    const thumbnails = result[layer];
    if (!thumbnails || chosen.head >= thumbnails.heads) {
      return group(toolbar(heading), note("That model does not have this head."));
    }
    const source: AttentionSource = { kind: "attention", layer, head: chosen.head, isBefore };
    const isInTree = !isBefore && thumbnails.headsRow !== null;
    return group(
      toolbar(heading),
      headOverText(explorer, source),
      arrayView(explorer, source, PATTERN_HEIGHT),
      isInTree && toolbar(linkToRow(explorer, thumbnails.path)),
    );
  }
}

/** Brings a head into view in a tall grid. Unlike `scrollIntoView`, it never moves the notebook. */
function scrollGridTo(cell: Element): void {
  const grid = cell.parentElement;
  if (!grid) return;
  const { top, bottom } = cell.getBoundingClientRect();
  const frame = grid.getBoundingClientRect();
  const isInView = top >= frame.top && bottom <= frame.bottom;
  if (!isInView) grid.scrollTop += top - frame.top - frame.height / 2;
}

/** Returns a painted canvas for each head of one layer. */
function thumbnailCanvases({ heads, side, data }: AttentionThumbnails): HTMLCanvasElement[] {
  const bytes = decodeBase64(data);
  const bytesPerHead = bytes.length / heads;
  return Array.from({ length: heads }, (_, head) => {
    const weights = bytes.subarray(head * bytesPerHead, (head + 1) * bytesPerHead);
    const canvas = html("canvas", { width: side, height: bytesPerHead / side });
    return paintWithTheme(canvas, () => paintValues(canvas, weights, scaleFromZero(255)));
  });
}
