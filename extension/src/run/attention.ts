/** Every head as a thumbnail, in a grid of layers by heads. One opens into its labelled pattern. */

import { type Child, Slot, bar, button, html, note, themed } from "../dom";
import { decoded } from "../format";
import type { Host } from "../host";
import { link } from "../structure/inspector";
import type { AttentionThumbnails } from "../protocol";
import { paint, upTo } from "../values/colours";
import { values } from "../values/values";

/** `opened` is kept by the caller, so that the same head stays open after an edit. */
export function attention(
  host: Host,
  layers: AttentionThumbnails[],
  opened: { layer: number; head: number },
): Child[] {
  if (!layers.length) return [note("This model has no nn.Attention layer.")];
  const most = Math.max(...layers.map(({ heads }) => heads));
  const grid = html("div", { class: "jt-grid", style: `--heads:${most}` }, html("span"));
  const pattern = new Slot();
  for (let head = 0; head < most; head++) grid.append(html("span", {}, String(head)));

  function open(layer: number, head: number): void {
    const path = layers[layer]?.path ?? "";
    Object.assign(opened, { layer, head });
    for (const it of grid.querySelectorAll("button"))
      it.ariaPressed = String(it.ariaLabel === `Layer ${layer}, head ${head}`);
    pattern.show(
      bar(html("h4", {}, `Layer ${layer}, head ${head}`), link(host, path)),
      values(host, { kind: "attention", layer, head }, 360),
    );
  }

  layers.forEach(({ path, heads, side, data }, layer) => {
    const bytes = decoded(data);
    const size = bytes.length / heads;
    grid.append(html("span", { style: "grid-column:1", title: path }, String(layer)));
    for (let head = 0; head < heads; head++) {
      const name = `Layer ${layer}, head ${head}`;
      const canvas = html("canvas", { width: side, height: size / side });
      const cell = button("", () => open(layer, head), { "aria-label": name, title: name });
      cell.append(
        themed(canvas, () =>
          paint(canvas, bytes.subarray(head * size, (head + 1) * size), upTo(255)),
        ),
      );
      grid.append(cell);
    }
  });
  const isThere = opened.head < (layers[opened.layer]?.heads ?? 0);
  open(isThere ? opened.layer : 0, isThere ? opened.head : 0);
  const caption = note(
    "Layers run down, and heads across. In a pattern, each row shows where that token looks.",
  );
  return [html("div", { class: "jt-columns" }, html("div", {}, caption, grid), pattern.element)];
}
