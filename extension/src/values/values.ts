/** Shows one array: its statistics, a histogram, its shards, a heatmap, and treescope's view. */

import type { ExplorerContext } from "../context";
import { type Child, button, dropDown, html, note, toolbar } from "../dom";
import { counted, formatExact, formatRounded } from "../format";
import type { ArraySource, ArrayStatistics } from "../protocol";
import { Slot, drawWhenReady } from "../slot";
import { paintWithTheme } from "../theme";
import { Heatmap } from "./heatmap";
import { drawShards } from "./shards";

const HEATMAP_HEIGHT = 160;

function drawStatistics({ mean, std, min, max, nan, inf, zeros, size }: ArrayStatistics): Child {
  const figure = (name: string, value: string, isBad = false) =>
    html("div", { "data-bad": isBad || undefined }, html("span", {}, name), html("b", {}, value));
  return html(
    "div",
    { class: "jt-statistics" },
    figure("mean", formatRounded(mean)),
    figure("std", formatRounded(std)),
    figure("nan / inf", `${nan} / ${inf}`, nan + inf > 0),
    figure("min", formatRounded(min)),
    figure("max", formatRounded(max)),
    figure("zeros", `${formatRounded((100 * zeros) / size)}%`),
  );
}

function drawHistogram(counts: number[], { min, max }: ArrayStatistics): Child {
  if (min === null || max === null || min === max) return null;
  const largestCount = Math.max(...counts);
  const edge = (bin: number) => formatRounded(min + ((max - min) * bin) / counts.length);
  const bars = counts.map((count, bin) => {
    // A bin with any value in it is tall enough to see.
    const height = count === 0 ? 0 : Math.max(2, (100 * count) / largestCount);
    const title = `${counted(count, "value")} from ${edge(bin)} to ${edge(bin + 1)}`;
    return html("span", { title }, html("i", { style: `height:${height}%` }));
  });
  const label = "Histogram of the values, from min to max";
  return html("div", { class: "jt-histogram", role: "img", "aria-label": label }, ...bars);
}

/** Writes the value of an array that has no axes. Its minimum is null if it is not finite. */
function formatScalar({ min, nan }: ArrayStatistics): string {
  if (min !== null) return formatExact(min);
  return nan > 0 ? "nan" : "±inf";
}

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
    const { statistics, axes = [], histogram = [], shards } = summary;
    if (!statistics) return [note(summary.note)];
    const remark = summary.note && note(summary.note);
    if (axes.length === 0) {
      return [remark, html("p", { class: "jt-value" }, formatScalar(statistics))];
    }
    const heatmap = new Heatmap(explorer, source, axes, statistics, heatmapHeight).element;
    if (source.kind === "attention") return [heatmap];
    return [
      remark,
      drawStatistics(statistics),
      drawHistogram(histogram, statistics),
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
