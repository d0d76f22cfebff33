/** Next-token probabilities and per-token loss, before and after the edits. */

import { type Child, button, html, note, put } from "../dom";
import { decimal, percent, visible } from "../format";
import type {
  FailedPredictions,
  PredictionComparison,
  TokenPredictions,
  TokenProbability,
} from "../protocol";

/** A token with this loss, in nats, has the strongest tint. */
const SURPRISING = 12;

function sides({
  before,
  after,
}: PredictionComparison): [string, TokenPredictions | FailedPredictions][] {
  return before
    ? [
        ["Before the edits", before],
        ["After", after],
      ]
    : [["", after]];
}

function chances(topTokens: TokenProbability[]): HTMLElement {
  const rows = topTokens.map(([token, chance]) =>
    html(
      "li",
      {},
      html("code", { title: token }, visible(token)),
      html("span", { class: "jt-share" }, html("span", { style: `width:${100 * (chance ?? 0)}%` })),
      html("span", { class: "jt-count" }, percent(chance)),
    ),
  );
  return html("ol", { class: "jt-chances" }, ...rows);
}

/** The likeliest tokens to follow one position, with a column for each side. */
export function nextTokens(
  comparison: PredictionComparison,
  position: number,
  count = Infinity,
): HTMLElement {
  const columns = sides(comparison).map(([title, side]) =>
    html(
      "div",
      { role: "group", "aria-label": title || "Next token" },
      title && html("h4", {}, count < Infinity ? `Next token, ${title.toLowerCase()}` : title),
      "error" in side
        ? html("p", { class: "jt-note", title: side.error }, "That model does not run.")
        : chances((side.topTokens.at(position) ?? []).slice(0, count)),
    ),
  );
  return html("div", { class: "jt-columns" }, ...columns);
}

export function predictions(comparison: PredictionComparison): Child[] {
  const { tokens } = comparison;
  const [strips, next] = [html("div", { class: "jt-columns" }), html("div")];

  function choose(position: number): void {
    for (const it of strips.querySelectorAll<HTMLElement>("button"))
      it.ariaPressed = String(it.dataset.position === String(position));
    const title = html(
      "h4",
      {},
      "What follows ",
      html("code", {}, visible(tokens[position] ?? "")),
    );
    put(next, title, nextTokens(comparison, position));
  }

  for (const [title, side] of sides(comparison)) {
    if ("error" in side) continue;
    const chips = tokens.map((token, position) => {
      const loss = position ? side.losses[position - 1] : 0;
      return button(visible(token), () => choose(position), {
        title: position ? `loss ${decimal(loss ?? NaN)}` : "Nothing predicts the first token",
        style: `--strength:${Math.min((loss ?? SURPRISING) / SURPRISING, 1)}`,
        "data-position": position,
        "data-loss": position ? (loss?.toFixed(1) ?? "nan") : "–",
      });
    });
    const mean =
      side.losses.reduce<number>((sum, loss) => sum + (loss ?? NaN), 0) / side.losses.length;
    const caption = [title, side.losses.length > 0 && `mean loss ${decimal(mean)}`]
      .filter(Boolean)
      .join(": ");
    strips.append(html("div", {}, note(caption), html("div", { class: "jt-tokens" }, ...chips)));
  }
  choose(tokens.length - 1);
  return [
    html("h4", {}, "Each token's loss. Pick one to see what the model expects after it."),
    strips,
    next,
  ];
}
