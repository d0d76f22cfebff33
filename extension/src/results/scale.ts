/** Colours the cells and tokens of a result: blue above zero, red below it, and clear at zero. */

import { html } from "../dom";
import { formatExact, formatRounded } from "../format";
import type { ScaleData, ShownNumber } from "./protocol";
import "../styles/results.css";

/** From this strength up, text is written in the page's colour, so that it can still be read. */
const STRONG = 0.62;

const SPECIAL_NUMBERS = { nan: NaN, inf: Infinity, "-inf": -Infinity };
const SPECIAL_MARKS = { nan: "×", inf: "∞", "-inf": "−∞" };
const SPECIAL_NAMES = { nan: "nan", inf: "inf", "-inf": "−inf" };

/** Returns a number in the form that the kernel sends. */
export function toShownNumber(value: number): ShownNumber {
  if (Number.isNaN(value)) return "nan";
  if (Number.isFinite(value)) return value;
  return value > 0 ? "inf" : "-inf";
}

/** Writes a value in full. */
export function formatShown(value: ShownNumber): string {
  const number = typeof value === "number" ? value : SPECIAL_NUMBERS[value];
  return formatExact(number).replace("-", "−");
}

/** Returns the mark that a cell has if its value is not finite, and otherwise an empty text. */
export const markOf = (value: ShownNumber) =>
  typeof value === "number" ? "" : SPECIAL_MARKS[value];

/** Gives an element the colour of a value, and returns it. The stylesheet follows the theme. */
export function shade<E extends HTMLElement>(element: E, value: ShownNumber, scale: ScaleData): E {
  const isFinite = typeof value === "number";
  const strength = isFinite ? Math.abs(value) / (scale.radius || 1) : 1;
  const sign = isFinite && value < 0 ? "negative" : "positive";
  element.dataset.shade = isFinite ? sign : value;
  element.style.setProperty("--strength", strength.toFixed(4));
  element.toggleAttribute("data-strong", strength >= STRONG);
  return element;
}

/** Returns the legend of a scale. */
export function scaleLegend(scale: ScaleData): HTMLElement {
  const { radius, isSigned, label, specials } = scale;
  const ends = isSigned ? [-radius, 0, radius] : [0, radius];
  const ticks = ends.map((value) => html("span", {}, formatRounded(value)));
  const bar = html(
    "div",
    { class: "jt-key-bar", "data-signed": isSigned || undefined },
    html("div", { class: "jt-key-ramp" }),
    html("div", { class: "jt-key-ticks" }, ...ticks),
  );
  const hasNumbers = radius > 0;
  const swatches = specials.map((special) => {
    const swatch = shade(html("span", { class: "jt-key-swatch" }, markOf(special)), special, scale);
    return html("span", {}, swatch, SPECIAL_NAMES[special]);
  });
  return html(
    "div",
    { class: "jt-key" },
    hasNumbers ? bar : html("span", {}, "Every finite value is 0."),
    hasNumbers && label && html("span", {}, label),
    ...swatches,
  );
}
