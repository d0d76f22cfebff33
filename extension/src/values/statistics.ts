/** Shows an array's statistics and its histogram. */

import { type Child, html } from "../dom";
import { counted, formatAmong, formatInteger, formatRounded, formatShare } from "../format";
import type { ArrayStatistics, ArraySummary } from "../protocol";

/** The summary of an array whose values can be read. */
export type ReadableSummary = ArraySummary & { statistics: ArrayStatistics };

/** One kind of value that is not finite, and how many of them an array has. */
export interface NonFiniteCount {
  name: string;
  value: number;
  count: number;
}

/** Returns the number of NaNs and of each infinity, for those that an array has. */
export function nonFiniteCounts(summary: ReadableSummary): NonFiniteCount[] {
  const { statistics, negativeInf = 0 } = summary;
  const counts = [
    { name: "nan", value: NaN, count: statistics.nan },
    { name: "−inf", value: -Infinity, count: negativeInf },
    { name: "inf", value: Infinity, count: statistics.inf - negativeInf },
  ];
  return counts.filter(({ count }) => count > 0);
}

/** Returns the distance from the smallest finite value to the largest. */
export function spreadOf({ min, max }: ArrayStatistics): number {
  return (max ?? 0) - (min ?? 0);
}

const integerText = (value: string | bigint) => String(value).replace("-", "−");

function figure(name: string, value: string, title?: string, isBad = false): HTMLElement {
  const attributes = { title, "data-bad": isBad || undefined };
  return html("div", attributes, html("span", {}, name), html("b", {}, value));
}

function nonFiniteFigure(summary: ReadableSummary): HTMLElement {
  const found = nonFiniteCounts(summary);
  if (found.length === 0) return figure("nan / inf", "0 / 0");
  const names = found.map(({ name }) => name).join(" / ");
  const counts = found.map(({ count }) => formatInteger(count)).join(" / ");
  return figure(names, counts, undefined, true);
}

/** Returns a tile for each statistic. */
export function drawStatistics(summary: ReadableSummary): Child {
  const { statistics, integerRange } = summary;
  const { mean, std, min, max, nan, inf, zeros, size } = statistics;
  const format = (value: number | null) => formatAmong(value, spreadOf(statistics));
  const [minText, maxText] = integerRange?.map(integerText) ?? [min, max].map(format);
  // The mean arrives as a float, which can't tell the largest integers apart.
  const isMeanRounded = integerRange && Math.abs(mean ?? 0) > Number.MAX_SAFE_INTEGER;
  const meanText = isMeanRounded ? formatRounded(mean) : format(mean);
  const prefix = nan + inf > 0 ? "finite " : "";
  const zerosTitle = `${formatInteger(zeros)} of ${counted(size, "value")}`;
  return html(
    "div",
    { class: "jt-statistics" },
    figure(`${prefix}mean`, minText === maxText ? (minText ?? "") : meanText),
    figure(`${prefix}std`, formatRounded(std)),
    nonFiniteFigure(summary),
    figure(`${prefix}min`, minText ?? ""),
    figure(`${prefix}max`, maxText ?? ""),
    figure("zeros", formatShare(zeros, size), zerosTitle),
  );
}

/** Says which values belong in one bin of the histogram. */
function describeBin(summary: ReadableSummary, bin: number, binCount: number): string {
  const { statistics, integerRange } = summary;
  if (!integerRange) {
    const spread = spreadOf(statistics);
    const edge = (index: number) => (statistics.min ?? 0) + (spread / binCount) * index;
    return `from ${formatAmong(edge(bin), spread)} to ${formatAmong(edge(bin + 1), spread)}`;
  }
  const low = BigInt(integerRange[0]);
  const high = BigInt(integerRange[1]);
  const bins = BigInt(binCount);
  const startOf = (index: number) => low + ((high - low) * BigInt(index) + bins - 1n) / bins;
  const first = startOf(bin);
  const last = bin === binCount - 1 ? high : startOf(bin + 1) - 1n;
  if (first > last) return "here, between two integers";
  if (first === last) return `equal to ${integerText(first)}`;
  return `from ${integerText(first)} to ${integerText(last)}`;
}

/** Returns the histogram, unless all finite values are equal. */
export function drawHistogram(summary: ReadableSummary): Child {
  const { statistics, integerRange, histogram: counts = [] } = summary;
  const [low, high] = integerRange ?? [statistics.min, statistics.max];
  if (low === high) return null;
  const largestCount = Math.max(...counts);
  const bars = counts.map((count, bin) => {
    // A bin with any value in it is tall enough to see.
    const height = count === 0 ? 0 : Math.max(5, (100 * count) / largestCount);
    const title = `${counted(count, "value")} ${describeBin(summary, bin, counts.length)}`;
    return html("span", { title }, html("i", { style: `height:${height}%` }));
  });
  const label = "Histogram of the values, from min to max";
  return html("div", { class: "jt-histogram", role: "img", "aria-label": label }, ...bars);
}
