/** Turns numbers into colours: red below zero, blue above, and the page's own shade at zero. */

import type { Statistics } from "../types";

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

/** The size at which colours saturate. A few outliers must not wash out everything else. */
export function limitOf({ min, max, mean, std }: Statistics): number {
  const largest = Math.max(Math.abs(min ?? 0), Math.abs(max ?? 0));
  return Math.min(largest, 3 * Math.hypot(mean ?? 0, std ?? 0)) || 1;
}

export function colourScale(limit: number): (value: number) => Colour {
  const ramp = RAMPS[isDark() ? "dark" : "light"];
  const mix = (a: Colour, b: Colour, t: number): Colour => [
    a[0] + (b[0] - a[0]) * t,
    a[1] + (b[1] - a[1]) * t,
    a[2] + (b[2] - a[2]) * t,
  ];
  return (value) => {
    if (!Number.isFinite(value)) return Number.isNaN(value) ? ramp.nan : ramp.inf;
    const [middle, end] = value < 0 ? ramp.down : ramp.up;
    const t = 2 * Math.min(Math.abs(value) / limit, 1);
    return t < 1 ? mix(ramp.zero, middle, t) : mix(middle, end, t - 1);
  };
}

/** Fills a canvas with one pixel for each value. */
export function paint(canvas: HTMLCanvasElement, values: ArrayLike<number>, limit: number): void {
  const [image, colour] = [new ImageData(canvas.width, canvas.height), colourScale(limit)];
  image.data.fill(255);
  for (let i = 0; i < values.length; i++) image.data.set(colour(values[i] ?? 0), 4 * i);
  canvas.getContext("2d")?.putImageData(image, 0, 0);
}
