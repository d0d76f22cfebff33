/** Shows the logit lens: the token that the model would predict if it stopped after each block. */

import { type Child, html, note } from "../dom";
import { formatPercent, formatToken } from "../format";
import type { LensComparison, LensTable } from "./protocol";
import { failureNote, sidesOf, titled } from "./sides";

/** Returns the lens of the model, below that of the model before the edits if there are any. */
export function drawLens(comparison: LensComparison): Child[] {
  const { before, after } = comparison;
  const original = before && !("error" in before) ? before : undefined;
  const tables = sidesOf(comparison).map(({ title, isBefore, result }) => {
    if ("error" in result) return titled(title, failureNote(result));
    return titled(title, drawTable(result, isBefore ? undefined : original));
  });
  const { tokens, promptLength } = after;
  const isShortened = promptLength > tokens.length;
  const caption = note(
    "The likeliest next token, if the model stopped after each block. A stronger colour is a higher probability, and bold agrees with the last block.",
    original && " A frame marks a token that the edits have changed.",
    isShortened && ` These are the last ${tokens.length} of ${promptLength} tokens.`,
  );
  return [caption, ...tables];
}

/** Returns a table with a row for each block and a column for each position. */
function drawTable({ tokens, stages }: LensTable, original?: LensTable): HTMLElement {
  const finalIds = stages.at(-1)?.topIds ?? [];
  const headings = tokens.map((token) => html("th", { scope: "col" }, formatToken(token)));
  const rows = stages.map(({ path, topTokens, topIds }) => {
    const originalIds = original?.stages.find((stage) => stage.path === path)?.topIds ?? topIds;
    const cells = topTokens.map(([token, probability], position) => {
      const attributes = {
        title: `${formatToken(token)} (#${topIds[position]}): ${formatPercent(probability)}`,
        style: `--strength:${probability ?? 0}`,
        "data-final": topIds[position] === finalIds[position] || undefined,
        "data-changed": topIds[position] !== originalIds[position] || undefined,
      };
      return html("td", attributes, formatToken(token));
    });
    return html("tr", {}, html("th", { scope: "row" }, path), ...cells);
  });
  const table = html(
    "table",
    { "aria-label": "Logit lens" },
    html("thead", {}, html("tr", {}, html("td"), ...headings)),
    html("tbody", {}, ...rows),
  );
  return html("div", { class: "jt-lens", tabindex: 0 }, table);
}
