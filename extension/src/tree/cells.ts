/** What a row says. */

import { type Child, html } from "../dom";
import { count, plural } from "../format";
import type { RowData, RowFlag } from "../protocol";
import { type Line, unhandledCount } from "./outline";

const EXPLAINED: Record<string, string> = {
  nan: "NaN is here, or below",
  inf: "inf is here, or below",
  failed: "The run fails here, or below",
  static: "An array is in a static field here, or below",
  truncated: "Rows are left out here, or below",
  shared: "The same object is used in several places",
};

export function badge(row: RowData): Child {
  const isUnhandled = row.role === "request" && unhandledCount(row) > 0;
  const effect = isUnhandled ? "unhandled" : row.effect;
  return row.type && html("span", { class: "jt-type", "data-effect": effect }, row.type);
}

export const summary = (row: RowData) =>
  [row.outputShape && `→ ${row.outputShape}`, row.text].filter(Boolean).join(" · ");

export function words({ row, isOpen }: Line): Child[] {
  const unhandled = unhandledCount(row);
  const fault = row.role === "request" ? "no handler" : `${plural(unhandled, "request")} unhandled`;
  // An open row leaves it to its children to say where an edit or a freeze is.
  const isPlain = (flag: RowFlag) =>
    isOpen && ["edited", "partly frozen"].includes(flag) && !row.ownFlags?.includes(flag);
  const flags = (row.flags ?? []).filter((flag) => !isPlain(flag));
  return [
    row.label && html("span", { class: "jt-label", title: row.label }, row.label),
    badge(row),
    ...flags.map((it) => html("span", { "data-flag": it, title: EXPLAINED[it] }, it)),
    unhandled > 0 && !isOpen && html("span", { class: "jt-problem" }, fault),
    html("span", { class: "jt-text", title: summary(row) }, summary(row)),
  ];
}

/** A bar for a part of a whole, and the part as a number. */
export function share(
  part: number | undefined,
  whole: number | undefined,
  noun = "parameter",
  text = count,
): Child[] {
  const fraction = (part ?? 0) / (whole || 1);
  const title = `${plural(part ?? 0, noun)}, ${(100 * fraction).toFixed(1)}% of all`;
  const filled = html("span", { style: `width:${100 * fraction}%` });
  return part
    ? [
        html("span", { class: "jt-share", title }, filled),
        html("span", { class: "jt-count", title }, text(part)),
      ]
    : [];
}
