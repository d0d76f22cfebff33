/** Shows a thumbnail of every attention head, beside the labelled pattern of the chosen one. */

import type { ExplorerContext } from "../context";
import { type Child, button, html, note, toolbar } from "../dom";
import { decodeBase64 } from "../format";
import { linkToRow } from "../links";
import type { AttentionThumbnails } from "./protocol";
import { Slot } from "../slot";
import { paintWithTheme } from "../theme";
import { paintValues, scaleFromZero } from "../values/colours";
import { arrayView } from "../values/values";

const PATTERN_HEIGHT = 360;

const headName = (layer: number, head: number) => `Layer ${layer}, head ${head}`;

/** Returns the grid and the pattern. It updates `chosen`, so that the choice survives an edit. */
export function drawAttention(
  explorer: ExplorerContext,
  layers: AttentionThumbnails[],
  chosen: { layer: number; head: number },
): Child[] {
  if (layers.length === 0) return [note("This model has no nn.Attention layer.")];
  const columnCount = Math.max(...layers.map(({ heads }) => heads));
  const grid = html("div", { class: "jt-grid", style: `--heads:${columnCount}` }, html("span"));
  for (let head = 0; head < columnCount; head++) grid.append(html("span", {}, String(head)));
  const pattern = new Slot();

  function choose(layer: number, head: number): void {
    const name = headName(layer, head);
    chosen.layer = layer;
    chosen.head = head;
    for (const cell of grid.querySelectorAll("button")) {
      cell.ariaPressed = String(cell.ariaLabel === name);
    }
    pattern.show(
      toolbar(html("h4", {}, name), linkToRow(explorer, layers[layer]?.path ?? "")),
      arrayView(explorer, { kind: "attention", layer, head }, PATTERN_HEIGHT),
    );
  }

  layers.forEach((thumbnails, layer) => {
    grid.append(html("span", { style: "grid-column:1", title: thumbnails.path }, String(layer)));
    thumbnailCanvases(thumbnails).forEach((canvas, head) => {
      const name = headName(layer, head);
      const cell = button("", () => choose(layer, head), { "aria-label": name, title: name });
      cell.append(canvas);
      grid.append(cell);
    });
  });

  const chosenStillExists = chosen.head < (layers[chosen.layer]?.heads ?? 0);
  if (chosenStillExists) choose(chosen.layer, chosen.head);
  else choose(0, 0);
  const caption = note(
    "Layers run down, and heads across. In a pattern, each row shows where that token looks.",
  );
  return [html("div", { class: "jt-columns" }, html("div", {}, caption, grid), pattern.element)];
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
