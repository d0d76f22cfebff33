/** Shows one array: its statistics, a histogram, its shards, a heatmap, and treescope's view. */

import type { ExplorerContext } from "../context";
import { type Child, button, dropDown, html, note, toolbar } from "../dom";
import type { ArraySource } from "../protocol";
import { Slot, drawWhenReady } from "../slot";
import { paintWithTheme } from "../theme";
import { Heatmap } from "./heatmap";
import { drawShards } from "./shards";
import { drawHistogram, drawStatistics } from "./statistics";

const HEATMAP_HEIGHT = 160;

/** Returns a button that opens treescope's own view of a node or an array in the drawer. */
export function treescopeButton(explorer: ExplorerContext, source: ArraySource): HTMLElement {
  const draw = (markup: string) => {
    const frame = html("div", { class: "jt-treescope" });
    // Unlike innerHTML, this runs treescope's scripts, which look for their elements in the page.
    // They read the theme only once, so they are run again for a new theme.
    const insert = () =>
      frame.replaceChildren(document.createRange().createContextualFragment(markup));
    return [paintWithTheme(frame, insert)];
  };
  const open = () => {
    const pendingMarkup = explorer.kernel.ask("treescope", { source });
    explorer.openDrawer("treescope", drawWhenReady(pendingMarkup, draw));
  };
  return button("treescope", open, { title: "treescope's own view of this" });
}

/** Returns an element that asks the kernel about an array, and then shows it. */
export function arrayView(
  explorer: ExplorerContext,
  source: ArraySource,
  heatmapHeight = HEATMAP_HEIGHT,
): HTMLElement {
  return drawWhenReady(explorer.kernel.ask("describe", { source }), (summary) => {
    const { statistics, axes = [], scalar, shards } = summary;
    if (!statistics) return [note(summary.note)];
    const remark = summary.note && note(summary.note);
    if (scalar) return [remark, html("p", { class: "jt-value" }, scalar.replace(/^-/, "−"))];
    const readable = { ...summary, statistics };
    const heatmap = new Heatmap(explorer, source, axes, readable, heatmapHeight).element;
    if (source.kind === "attention") return [heatmap];
    return [
      remark,
      drawStatistics(readable),
      drawHistogram(readable),
      shards && drawShards(shards, axes),
      heatmap,
      // A node already has this button, in the inspector's heading.
      source.kind !== "node" && toolbar(treescopeButton(explorer, source)),
    ];
  });
}

/** Returns a view of the first of several arrays, with a list to choose another. */
export function arrayChooser(
  explorer: ExplorerContext,
  labels: string[],
  sourceOf: (index: number) => ArraySource,
): Child[] {
  if (labels.length === 0) {
    return [note("It gives no array here. It may be in a branch that this run does not take.")];
  }
  const slot = new Slot();
  const show = (index: number) => slot.show(arrayView(explorer, sourceOf(index)));
  show(0);
  const chooser =
    labels.length > 1 ? toolbar(dropDown("Which array", labels, 0, show)) : note(labels[0]);
  return [chooser, slot.element];
}
