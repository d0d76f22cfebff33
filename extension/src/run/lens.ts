/** Shows the logit lens: the token that the model would predict if it stopped after each block. */

import { type Child, html, note } from "../dom";
import { formatPercent, formatToken } from "../format";
import type { LensTable } from "./protocol";

/** Returns a table with a row for each block and a column for each position. */
export function drawLens({ tokens, stages, promptLength }: LensTable): Child[] {
  const finalTokens = (stages.at(-1)?.topTokens ?? []).map(([token]) => token);
  const headings = tokens.map((token) => html("th", { scope: "col" }, formatToken(token)));
  const rows = stages.map(({ path, topTokens }) => {
    const cells = topTokens.map(([token, probability], position) => {
      const attributes = {
        title: formatPercent(probability),
        style: `--strength:${probability ?? 0}`,
        "data-final": token === finalTokens[position] || undefined,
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
  const isShortened = promptLength > tokens.length;
  const caption = note(
    "The likeliest next token, if the model stopped after each block. A stronger colour is a higher probability, and bold agrees with the last block.",
    isShortened && ` These are the last ${tokens.length} of ${promptLength} tokens.`,
  );
  return [caption, html("div", { class: "jt-lens", tabindex: 0 }, table)];
}
