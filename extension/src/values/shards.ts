/** Draws a sharded array as a grid, with a block for each shard that names its devices. */

import { html } from "../dom";
import type { AxisData, ShardData } from "../protocol";

/** An axis along which the array is split, with the position at which each of its parts starts. */
interface SplitAxis {
  axisIndex: number;
  name: string;
  starts: number[];
}

const spanOf = (shard: ShardData, axisIndex: number) => shard.spans[axisIndex] ?? [0, 0];

function splitAxesOf(shards: ShardData[], axes: AxisData[]): SplitAxis[] {
  const allAxes = axes.map(({ name }, axisIndex) => {
    const starts = new Set(shards.map((shard) => spanOf(shard, axisIndex)[0]));
    return { axisIndex, name, starts: [...starts].sort((left, right) => left - right) };
  });
  return allAxes.filter(({ starts }) => starts.length > 1);
}

/** Returns a shard's row or column in the grid, counting from 1, when these axes run that way. */
function gridLine(shard: ShardData, splitAxes: SplitAxis[]): number {
  let line = 0;
  for (const { axisIndex, starts } of splitAxes) {
    const [start] = spanOf(shard, axisIndex);
    line = line * starts.length + starts.indexOf(start);
  }
  return line + 1;
}

/** Returns the grid. The first split axis runs down, and all the others run across. */
export function drawShards(shards: ShardData[], axes: AxisData[]): HTMLElement {
  const splitAxes = splitAxesOf(shards, axes);
  // The last axis runs across, as it does in the heatmap, even if it is the only one that is split.
  const onlyLastIsSplit = splitAxes[0]?.axisIndex === axes.length - 1;
  const axesDown = onlyLastIsSplit ? [] : splitAxes.slice(0, 1);
  const axesAcross = splitAxes.slice(axesDown.length);

  const blocks = shards.map((shard, index) => {
    const ranges = splitAxes.map(({ axisIndex, name }) => {
      const [start, stop] = spanOf(shard, axisIndex);
      return `${name} ${start}–${stop - 1}`;
    });
    const area = `${gridLine(shard, axesDown)}/${gridLine(shard, axesAcross)}`;
    const hue = (205 + 137 * index) % 360; // the golden angle keeps neighbours' colours far apart
    return html(
      "div",
      { style: `grid-area:${area};--hue:${hue}` },
      html("b", {}, shard.devices.join(", ")),
      ranges.join(", ") || "a whole copy each",
    );
  });
  return html("div", { class: "jt-shards", role: "group", "aria-label": "Shards" }, ...blocks);
}
