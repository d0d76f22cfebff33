/** Shows each token's loss and the likeliest next tokens, before and after the edits. */

import { type Child, button, code, html, note, setChildren } from "../dom";
import { formatPercent, formatRounded, formatToken } from "../format";
import type { PredictionComparison, TokenPredictions, TokenProbability } from "./protocol";
import { failureNote, sidesOf } from "./sides";

/** A token with this loss, in nats, gets the strongest colour. */
const HIGH_LOSS = 12;

function probabilityList(topTokens: TokenProbability[]): HTMLElement {
  const items = topTokens.map(([token, probability]) => {
    const filledPart = html("span", { style: `width:${100 * (probability ?? 0)}%` });
    return html(
      "li",
      {},
      html("code", { title: token }, formatToken(token)),
      html("span", { class: "jt-share" }, filledPart),
      html("span", { class: "jt-count" }, formatPercent(probability)),
    );
  });
  return html("ol", { class: "jt-chances" }, ...items);
}

/** Returns the likeliest tokens to follow one position. The footer gives a `limit` on how many. */
export function nextTokens(
  comparison: PredictionComparison,
  position: number,
  limit?: number,
): HTMLElement {
  const columns = sidesOf(comparison).map(({ title, result: predictions }) => {
    const heading = limit === undefined ? title : `Next token, ${title.toLowerCase()}`;
    const content =
      "error" in predictions
        ? failureNote(predictions)
        : probabilityList((predictions.topTokens.at(position) ?? []).slice(0, limit));
    const attributes = { role: "group", "aria-label": title || "Next token" };
    return html("div", attributes, title && html("h4", {}, heading), content);
  });
  return html("div", { class: "jt-columns" }, ...columns);
}

/** Returns the attributes that colour a token by its loss. The kernel sends null for NaN. */
function lossAttributes(loss: number | null | undefined): Record<string, string> {
  return {
    title: `loss ${formatRounded(loss ?? NaN)}`,
    style: `--strength:${Math.min((loss ?? HIGH_LOSS) / HIGH_LOSS, 1)}`,
    "data-loss": loss?.toFixed(1) ?? "nan",
  };
}

const FIRST_TOKEN_ATTRIBUTES = {
  title: "Nothing predicts the first token",
  style: "--strength:0",
  "data-loss": "–",
};

function meanLoss(losses: TokenPredictions["losses"]): number {
  const total = losses.reduce<number>((sum, loss) => sum + (loss ?? NaN), 0);
  return total / losses.length;
}

/** Returns the prompt's tokens as buttons, above the predictions that follow the chosen one. */
export function drawPredictions(comparison: PredictionComparison): Child[] {
  const { tokens } = comparison;
  const prompts = html("div", { class: "jt-columns" });
  const following = html("div");

  function choose(position: number): void {
    for (const tokenButton of prompts.querySelectorAll<HTMLElement>("button")) {
      tokenButton.ariaPressed = String(tokenButton.dataset.position === String(position));
    }
    const title = html("h4", {}, "What follows ", code(formatToken(tokens[position] ?? "")));
    setChildren(following, title, nextTokens(comparison, position));
  }

  for (const { title, result: predictions } of sidesOf(comparison)) {
    if ("error" in predictions) continue;
    const { losses } = predictions;
    const buttons = tokens.map((token, position) => {
      const loss = position === 0 ? FIRST_TOKEN_ATTRIBUTES : lossAttributes(losses[position - 1]);
      const attributes = { ...loss, "data-position": position };
      return button(formatToken(token), () => choose(position), attributes);
    });
    const mean = losses.length > 0 && `mean loss ${formatRounded(meanLoss(losses))}`;
    const caption = note([title, mean].filter(Boolean).join(": "));
    const list = html("div", { class: "jt-tokens" }, ...buttons);
    prompts.append(html("div", {}, caption, list));
    requestAnimationFrame(() => (list.scrollTop = list.scrollHeight)); // the last one is chosen
  }
  choose(tokens.length - 1);
  const heading = "Each token's loss. Pick one to see what the model expects after it.";
  return [html("h4", {}, heading), prompts, following];
}
