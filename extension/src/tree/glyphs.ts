/** Draws the symbols at the ends of a wire. Each effect has its own shape as well as its colour. */

import { svg } from "../dom";

const OUTLINES: Record<string, string> = {
  Emit: "M-8-8H3L10 0L3 8H-8Z",
  Random: "M0-10L10 0L0 10L-10 0Z",
  State: "M-4.5-8H4.5L9 0L4.5 8H-4.5L-9 0Z",
};
const OUTLINE_OF_OTHER_EFFECTS = "M0-9L9-2.5L5.5 8H-5.5L-9-2.5Z";

/** Returns the symbol of a request, with a short text inside it. */
export function requestGlyph(effect: string, text = ""): SVGElement[] {
  const isRound = effect === "Ask" || effect === "unhandled";
  const shape = isRound
    ? svg("circle", { r: 8 })
    : svg("path", { d: OUTLINES[effect] ?? OUTLINE_OF_OTHER_EFFECTS });
  return [shape, svg("text", {}, text)];
}

/** Returns the symbol of a handler, which is a square with its effect's first letter. */
export function handlerGlyph(effect: string): SVGElement[] {
  const square = svg("rect", { x: -7, y: -7, width: 14, height: 14, rx: 3 });
  return [square, svg("text", {}, effect[0])];
}

/** Returns an effect's picture for the legend: a short wire that ends in a request's symbol. */
export function legendGlyph(effect: string): SVGElement {
  const glyph = requestGlyph(effect, effect === "unhandled" ? "!" : "");
  return svg(
    "svg",
    { width: 34, height: 16, viewBox: "-32 -10 43 20", "aria-hidden": true },
    svg("path", { class: "jt-line", d: "M-32 0H0" }),
    svg("g", { class: "jt-glyph" }, ...glyph),
  );
}
