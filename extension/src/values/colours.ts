/** Turns numbers into colours: red below zero, blue above it, and nearly the page's own at zero. */

import { html } from "../dom";
import { formatExact, formatRounded } from "../format";
import type { ArrayStatistics } from "../protocol";
import { isDark, paintWithTheme } from "../theme";

type Rgb = [red: number, green: number, blue: number];

/** The colours for one theme. Each side of zero has a colour halfway and one at its end. */
interface ColourMap {
  zero: Rgb;
  positive: { halfway: Rgb; end: Rgb };
  negative: { halfway: Rgb; end: Rgb };
  nan: Rgb;
  inf: Rgb;
}

const LIGHT_MAP: ColourMap = {
  zero: [246, 246, 246],
  positive: { halfway: [96, 165, 208], end: [8, 52, 108] },
  negative: { halfway: [232, 134, 104], end: [112, 4, 34] },
  nan: [226, 0, 226],
  inf: [255, 196, 0],
};

const DARK_MAP: ColourMap = {
  zero: [44, 47, 53],
  positive: { halfway: [42, 112, 176], end: [176, 222, 255] },
  negative: { halfway: [178, 70, 52], end: [255, 204, 172] },
  nan: [255, 64, 255],
  inf: [255, 214, 0],
};

/** The range of numbers that the colours cover. They are strongest at `centre` ± `radius`. */
export interface ColourScale {
  centre: number;
  radius: number;
  /** Whether any value is below the centre. */
  isSigned: boolean;
}

/** Returns the scale for values between 0 and `largest`. */
export function scaleFromZero(largest: number): ColourScale {
  return { centre: 0, radius: largest, isSigned: false };
}

/** Returns a scale that suits an array's values. */
export function scaleFor({ min, max, mean, std }: ArrayStatistics): ColourScale {
  if (min === null || max === null || mean === null || std === null) return scaleFromZero(1);
  // Values that are close together, and far from zero, would all get the same colour.
  if (std > 0 && 20 * std < Math.abs(mean)) {
    const furthest = Math.max(max - mean, mean - min);
    return { centre: mean, radius: Math.min(3 * std, furthest), isSigned: true };
  }
  // The range stops short of a few outliers, which would make all other values pale.
  const rootMeanSquare = Math.hypot(mean, std);
  const radius = Math.min(Math.max(-min, max), 3 * rootMeanSquare);
  return { centre: 0, radius: radius || 1, isSigned: min < 0 };
}

function mix(from: Rgb, to: Rgb, fraction: number): Rgb {
  return [
    from[0] + (to[0] - from[0]) * fraction,
    from[1] + (to[1] - from[1]) * fraction,
    from[2] + (to[2] - from[2]) * fraction,
  ];
}

/** Returns a function that gives each value its colour in the current theme. */
export function colourFunction({ centre, radius }: ColourScale): (value: number) => Rgb {
  const map = isDark() ? DARK_MAP : LIGHT_MAP;
  return (value) => {
    if (Number.isNaN(value)) return map.nan;
    if (!Number.isFinite(value)) return map.inf;
    const { halfway, end } = value < centre ? map.negative : map.positive;
    const strength = Math.min(Math.abs(value - centre) / radius, 1);
    if (strength < 0.5) return mix(map.zero, halfway, 2 * strength);
    return mix(halfway, end, 2 * strength - 1);
  };
}

/** Fills a canvas with one pixel for each value, row by row. */
export function paintValues(
  canvas: HTMLCanvasElement,
  values: ArrayLike<number>,
  scale: ColourScale,
): void {
  const colourOf = colourFunction(scale);
  const image = new ImageData(canvas.width, canvas.height);
  image.data.fill(255); // this makes each pixel's fourth byte opaque
  for (let index = 0; index < values.length; index++) {
    image.data.set(colourOf(values[index] ?? 0), 4 * index);
  }
  canvas.getContext("2d")?.putImageData(image, 0, 0);
}

/** Returns a legend of the colours. It includes NaN and inf if the array has any. */
export function colourLegend(scale: ColourScale, statistics: ArrayStatistics): HTMLElement {
  const { centre, radius, isSigned } = scale;
  const gradient = (values: number[], className: string) => {
    const element = html("span", { class: className });
    return paintWithTheme(element, () => {
      const colours = values.map(colourFunction(scale));
      const stops = colours.map((colour) => `rgb(${colour.join(" ")})`);
      element.style.background = `linear-gradient(to right, ${stops.join()})`;
    });
  };
  const swatch = (value: number, label: string) => [gradient([value, value], "jt-swatch"), label];

  const fractions = isSigned ? [-1, -0.5, 0, 0.5, 1] : [0, 0.5, 1];
  const values = fractions.map((fraction) => centre + fraction * radius);
  // Ends that are close together need more digits to look different.
  const format = centre === 0 ? formatRounded : formatExact;
  return html(
    "span",
    { class: "jt-scale" },
    format(values[0] ?? 0),
    gradient(values, "jt-ramp"),
    format(centre + radius),
    ...(statistics.nan > 0 ? swatch(NaN, "nan") : []),
    ...(statistics.inf > 0 ? swatch(Infinity, "±inf") : []),
  );
}
