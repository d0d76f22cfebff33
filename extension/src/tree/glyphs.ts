/** Each kind of effect has a shape of its own, so that colour is never the only difference. */

import { svg } from "../dom";

const SHAPES: Record<string, string> = {
  Emit: "M-8-8H3L10 0L3 8H-8Z",
  Random: "M0-10L10 0L0 10L-10 0Z",
  State: "M-4.5-8H4.5L9 0L4.5 8H-4.5L-9 0Z",
  other: "M0-9L9-2.5L5.5 8H-5.5L-9-2.5Z",
};

export function requestGlyph(effect: string, text = ""): SVGElement[] {
  const isRound = effect === "Ask" || effect === "unhandled";
  const shape = isRound
    ? svg("circle", { r: 8 })
    : svg("path", { d: SHAPES[effect] ?? SHAPES.other });
  return [shape, svg("text", {}, text)];
}

export function handlerGlyph(effect: string): SVGElement[] {
  return [svg("rect", { x: -7, y: -7, width: 14, height: 14, rx: 3 }), svg("text", {}, effect[0])];
}

/** A piece of wire and a request, for the legend. */
export function sample(effect: string): SVGElement {
  const glyph = requestGlyph(effect, effect === "unhandled" ? "!" : "");
  return svg(
    "svg",
    { width: 34, height: 16, viewBox: "-32 -10 43 20", "aria-hidden": true },
    svg("path", { class: "jt-line", d: "M-32 0H0" }),
    svg("g", { class: "jt-glyph" }, ...glyph),
  );
}
