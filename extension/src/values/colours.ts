/** Turns numbers into colours: red below zero, blue above, and the page's own shade at zero. */

import { html, themed } from "../dom";
import { decimal, exact } from "../format";
import type { ArrayStatistics } from "../protocol";

type Colour = [number, number, number];

const RAMPS: Record<
  "light" | "dark",
  Record<"zero" | "nan" | "inf", Colour> & Record<"up" | "down", [Colour, Colour]>
> = {
  light: {
    zero: [246, 246, 246],
    up: [
      [96, 165, 208],
      [8, 52, 108],
    ],
    down: [
      [232, 134, 104],
      [112, 4, 34],
    ],
    nan: [226, 0, 226],
    inf: [255, 196, 0],
  },
  dark: {
    zero: [44, 47, 53],
    up: [
      [42, 112, 176],
      [176, 222, 255],
    ],
    down: [
      [178, 70, 52],
      [255, 204, 172],
    ],
    nan: [255, 64, 255],
    inf: [255, 214, 0],
  },
};

export const isDark = () => document.body.dataset.jpThemeLight === "false";

/** Colours saturate at `centre` ± `reach`. */
export interface Scale {
  centre: number;
  reach: number;
  isSigned: boolean;
}

export const upTo = (reach: number): Scale => ({ centre: 0, reach, isSigned: false });

/** A few outliers must not wash out the rest, nor values that are close together all look alike. */
export function scaleOf({ min, max, mean, std }: ArrayStatistics): Scale {
  if (min === null || max === null || mean === null || std === null) return upTo(1);
  if (std > 0 && 20 * std < Math.abs(mean)) {
    return {
      centre: mean,
      reach: Math.min(3 * std, Math.max(max - mean, mean - min)),
      isSigned: true,
    };
  }
  const reach = Math.min(Math.max(-min, max), 3 * Math.hypot(mean, std)) || 1;
  return { centre: 0, reach, isSigned: min < 0 };
}

export function colourOf({ centre, reach }: Scale): (value: number) => Colour {
  const ramp = RAMPS[isDark() ? "dark" : "light"];
  const mix = (a: Colour, b: Colour, t: number): Colour => [
    a[0] + (b[0] - a[0]) * t,
    a[1] + (b[1] - a[1]) * t,
    a[2] + (b[2] - a[2]) * t,
  ];
  return (value) => {
    if (!Number.isFinite(value)) return Number.isNaN(value) ? ramp.nan : ramp.inf;
    const [middle, end] = value < centre ? ramp.down : ramp.up;
    const t = 2 * Math.min(Math.abs(value - centre) / reach, 1);
    return t < 1 ? mix(ramp.zero, middle, t) : mix(middle, end, t - 1);
  };
}

/** Fills a canvas with one pixel for each value. */
export function paint(canvas: HTMLCanvasElement, values: ArrayLike<number>, scale: Scale): void {
  const [image, colour] = [new ImageData(canvas.width, canvas.height), colourOf(scale)];
  image.data.fill(255);
  for (let i = 0; i < values.length; i++) image.data.set(colour(values[i] ?? 0), 4 * i);
  canvas.getContext("2d")?.putImageData(image, 0, 0);
}

/** What the colours mean, with a swatch for NaN and for inf where there are any. */
export function key(scale: Scale, { nan, inf }: ArrayStatistics): HTMLElement {
  const { centre, reach, isSigned } = scale;
  const label = centre ? exact : decimal;
  const swatch = (values: number[], kind: string) => {
    const element = html("span", { class: kind });
    return themed(element, () => {
      const stops = values.map((value) => `rgb(${colourOf(scale)(value).join(" ")})`);
      element.style.background = `linear-gradient(to right, ${stops.join()})`;
    });
  };
  const ramp = [-1, -0.5, 0, 0.5, 1].slice(isSigned ? 0 : 2).map((it) => centre + it * reach);
  const odd = [nan && NaN, inf && Infinity].filter((it) => it !== 0);
  const others = odd.flatMap((it) => [swatch([it, it], "jt-swatch"), it > 0 ? "±inf" : "nan"]);
  return html(
    "span",
    { class: "jt-scale" },
    label(ramp[0] ?? 0),
    swatch(ramp, "jt-ramp"),
    label(centre + reach),
    ...others,
  );
}
