/** The logit lens: what the model would predict at each position, if it stopped at each block. */

import { type Child, html, note } from "../dom";
import { percent, visible } from "../format";
import type { LensTable } from "../protocol";

export function lens({ tokens, stages, promptLength }: LensTable): Child[] {
  const final = stages.at(-1)?.topTokens ?? [];
  const head = html(
    "tr",
    {},
    html("td"),
    ...tokens.map((token) => html("th", { scope: "col" }, visible(token))),
  );
  const rows = stages.map(({ path, topTokens }) => {
    const cells = topTokens.map(([token, chance], position) => {
      const attributes = {
        title: percent(chance),
        style: `--strength:${chance ?? 0}`,
        "data-final": token === final[position]?.[0] || undefined,
      };
      return html("td", attributes, visible(token));
    });
    return html("tr", {}, html("th", { scope: "row" }, path), ...cells);
  });
  const table = html(
    "table",
    { "aria-label": "Logit lens" },
    html("thead", {}, head),
    html("tbody", {}, ...rows),
  );
  return [
    note(
      "The likeliest next token, if the model stopped after each block. A stronger colour is a higher probability, and bold agrees with the last block.",
      promptLength > tokens.length &&
        ` These are the last ${tokens.length} of ${promptLength} tokens.`,
    ),
    html("div", { class: "jt-lens", tabindex: 0 }, table),
  ];
}
