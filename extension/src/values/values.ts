/** Everything about one array: statistics, a histogram, a heatmap, its shards, and treescope. */

import { type Child, Slot, awaited, bar, button, html, note, select, themed } from "../dom";
import { decimal, exact, plural } from "../format";
import type { Host } from "../host";
import type { ArraySource, ArrayStatistics, AxisData, ShardData } from "../protocol";
import { Heatmap } from "./heatmap";

function statistics(values: ArrayStatistics): HTMLElement {
  const tiles = {
    mean: decimal(values.mean),
    std: decimal(values.std),
    "nan / inf": `${values.nan} / ${values.inf}`,
    min: decimal(values.min),
    max: decimal(values.max),
    zeros: `${decimal((100 * values.zeros) / values.size)}%`,
  };
  const isBad = (name: string) =>
    (name === "nan / inf" && values.nan + values.inf > 0) || undefined;
  return html(
    "div",
    { class: "jt-statistics" },
    ...Object.entries(tiles).map(([name, value]) =>
      html("div", { "data-bad": isBad(name) }, html("span", {}, name), html("b", {}, value)),
    ),
  );
}

function histogram(counts: number[], { min, max }: ArrayStatistics): Child {
  if (min === null || max === null || min === max) return null;
  const most = Math.max(...counts);
  const edge = (bin: number) => decimal(min + ((max - min) * bin) / counts.length);
  const bars = counts.map((n, bin) =>
    html(
      "span",
      { title: `${plural(n, "value")} from ${edge(bin)} to ${edge(bin + 1)}` },
      html("i", { style: `height:${n && Math.max(2, (100 * n) / most)}%` }),
    ),
  );
  const label = "Histogram of the values, from min to max";
  return html("div", { class: "jt-histogram", role: "img", "aria-label": label }, ...bars);
}

/** The array as a rectangle, cut where its shards meet. Further split axes are cut across too. */
function shardPicture(shards: ShardData[], axes: AxisData[]): Child[] {
  const cuts = axes.map((_, axis) =>
    [...new Set(shards.map(({ spans }) => spans[axis]?.[0] ?? 0))].sort((a, b) => a - b),
  );
  const split = axes.flatMap((_, axis) => ((cuts[axis]?.length ?? 0) > 1 ? [axis] : []));
  const down = split.length > 1 || split[0] !== axes.length - 1 ? split.slice(0, 1) : [];
  const slot = ({ spans }: ShardData, along: number[]) =>
    1 +
    along.reduce(
      (sum, axis) =>
        sum * (cuts[axis]?.length ?? 1) + (cuts[axis]?.indexOf(spans[axis]?.[0] ?? 0) ?? 0),
      0,
    );
  const blocks = shards.map((shard, index) => {
    const spans = split.map(
      (axis) =>
        `${axes[axis]?.name} ${shard.spans[axis]?.[0]}–${(shard.spans[axis]?.[1] ?? 0) - 1}`,
    );
    const area = `${slot(shard, down)}/${slot(shard, split.slice(down.length))}`;
    const style = `grid-area:${area};--hue:${(205 + 137 * index) % 360}`;
    return html(
      "div",
      { style },
      html("b", {}, shard.devices.join(", ")),
      spans.join(", ") || "a whole copy each",
    );
  });
  return [html("div", { class: "jt-shards", role: "group", "aria-label": "Shards" }, ...blocks)];
}

export function treescope(host: Host, source: ArraySource): HTMLElement {
  const draw = (markup: string) => {
    const frame = html("div", { class: "jt-treescope" });
    // Unlike innerHTML, this runs treescope's scripts, which must find themselves in the page.
    // They read the theme once, so a new theme needs them run again.
    const insert = () =>
      frame.replaceChildren(document.createRange().createContextualFragment(markup));
    return [themed(frame, insert)];
  };
  const open = () =>
    host.openDrawer("treescope", awaited(host.kernel.ask("treescope", { source }), draw));
  return button("treescope", open, { title: "treescope's own view of this" });
}

export function values(host: Host, source: ArraySource, tallest = 160): HTMLElement {
  return awaited(host.kernel.ask("describe", { source }), (found) => {
    const { statistics: numbers, axes = [], shards } = found;
    if (!numbers) return [note(found.note)];
    if (!axes.length) {
      const value = numbers.min === null ? (numbers.nan ? "nan" : "±inf") : exact(numbers.min);
      return [found.note && note(found.note), html("p", { class: "jt-value" }, value)];
    }
    const heatmap = new Heatmap(host, source, axes, numbers, tallest).element;
    if (source.kind === "attention") return [heatmap];
    return [
      found.note && note(found.note),
      statistics(numbers),
      histogram(found.histogram ?? [], numbers),
      ...(shards ? shardPicture(shards, axes) : []),
      heatmap,
      source.kind !== "node" && bar(treescope(host, source)),
    ];
  });
}

/** One of several arrays, with a way to choose among them. */
export function choiceOfValues(
  host: Host,
  labels: string[],
  source: (index: number) => ArraySource,
  tallest?: number,
): Child[] {
  if (!labels.length)
    return [note("It gives no array here. It may be in a branch that this run does not take.")];
  const slot = new Slot();
  const show = (index: number) => slot.show(values(host, source(index), tallest));
  show(0);
  return [
    labels.length > 1 ? bar(select("Which array", labels, 0, show)) : note(labels[0]),
    slot.element,
  ];
}
