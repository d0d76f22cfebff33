/** Builds the cells of a row: its label, type, flags, summary and share of the total. */

import { type Child, html } from "../dom";
import { counted, formatCount, formatPercent } from "../format";
import type { RowData, RowFlag } from "../protocol";
import { type VisibleRow, unhandledCount } from "./outline";

const FLAG_TOOLTIPS: Partial<Record<RowFlag, string>> = {
  nan: "NaN is here, or below",
  inf: "inf is here, or below",
  failed: "The run fails here, or below",
  static: "An array is in a static field here, or below",
  truncated: "Rows are left out here, or below",
  shared: "The same object is used in several places",
};

/** An open row does not repeat these flags of its children, since the children are in view. */
const FLAGS_LEFT_TO_CHILDREN: RowFlag[] = ["edited", "partly frozen"];

/** Returns the name of a row's type, in its effect's colour if it is a request or a handler. */
export function typeBadge(row: RowData): Child {
  const isUnhandled = row.role === "request" && unhandledCount(row) > 0;
  const effect = isUnhandled ? "unhandled" : row.effect;
  return row.type && html("span", { class: "jt-type", "data-effect": effect }, row.type);
}

/** Returns the shape of a row's output, followed by the row's own text. */
export function rowSummary(row: RowData): string {
  const output = row.outputShape && `→ ${row.outputShape}`;
  return [output, row.text].filter(Boolean).join(" · ");
}

/** Returns the cells on the left of a row, which are all text. */
export function textCells({ row, isOpen }: VisibleRow): Child[] {
  const isLeftToChildren = (flag: RowFlag) =>
    isOpen && FLAGS_LEFT_TO_CHILDREN.includes(flag) && !row.ownFlags?.includes(flag);
  const flags = (row.flags ?? []).filter((flag) => !isLeftToChildren(flag));

  const unhandled = unhandledCount(row);
  const warning =
    row.role === "request" ? "no handler" : `${counted(unhandled, "request")} unhandled`;
  const summary = rowSummary(row);
  return [
    row.label && html("span", { class: "jt-label", title: row.label }, row.label),
    typeBadge(row),
    ...flags.map((flag) => html("span", { "data-flag": flag, title: FLAG_TOOLTIPS[flag] }, flag)),
    unhandled > 0 && !isOpen && html("span", { class: "jt-problem" }, warning),
    html("span", { class: "jt-text", title: summary }, summary),
  ];
}

/** Returns two cells: a bar that shows an amount's share of the total, and the amount itself. */
export function shareCells(
  amount: number | undefined,
  total: number | undefined,
  noun = "parameter",
  format = formatCount,
): Child[] {
  if (!amount) return [];
  const percent = 100 * (amount / (total || 1));
  const title = `${counted(amount, noun)}, ${formatPercent(percent / 100)} of all`;
  const filledPart = html("span", { style: `width:${percent}%` });
  return [
    html("span", { class: "jt-share", title }, filledPart),
    html("span", { class: "jt-count", title }, format(amount)),
  ];
}
