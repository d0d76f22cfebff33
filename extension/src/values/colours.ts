/** Turns numbers into colours: red below zero, blue above it, and nearly the page's own at zero. */

import { html } from "../dom";
import { formatAmong } from "../format";
import type { ArrayStatistics } from "../protocol";
import { isDark, paintWithTheme } from "../theme";
import { type ReadableSummary, nonFiniteCounts } from "./statistics";

type Rgb = [red: number, green: number, blue: number];

/** The colours for one theme. Each side of zero has a colour halfway and one at its end. */
interface ColourMap {
  zero: Rgb;
  positive: { halfway: Rgb; end: Rgb };
  negative: { halfway: Rgb; end: Rgb };
  nan: Rgb;
  inf: Rgb;
  negativeInf: Rgb;
}

const LIGHT_MAP: ColourMap = {
  zero: [246, 246, 246],
  positive: { halfway: [96, 165, 208], end: [8, 52, 108] },
  negative: { halfway: [232, 134, 104], end: [112, 4, 34] },
  nan: [226, 0, 226],
  inf: [255, 196, 0],
  negativeInf: [0, 168, 120],
};

const DARK_MAP: ColourMap = {
  zero: [44, 47, 53],
  positive: { halfway: [42, 112, 176], end: [176, 222, 255] },
  negative: { halfway: [178, 70, 52], end: [255, 204, 172] },
  nan: [255, 64, 255],
  inf: [255, 214, 0],
  negativeInf: [40, 208, 152],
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

/** Returns a scale that suits an array. Unless it `coversAll`, it stops short of outliers. */
export function scaleFor(statistics: ArrayStatistics, coversAll: boolean): ColourScale {
  const { min, max, mean, std } = statistics;
  if (min === null || max === null || mean === null || std === null) return scaleFromZero(1);
  // Values that are close together, and far from zero, would all get the same colour.
  const isFarFromZero = min < max && 20 * std < Math.abs(mean);
  const centre = isFarFromZero ? mean : 0;
  const furthest = Math.max(max - centre, centre - min);
  // A few outliers would make all other values pale.
  const rootMeanSquare = Math.hypot(mean - centre, std);
  const radius = coversAll ? furthest : Math.min(furthest, 3 * rootMeanSquare);
  return { centre, radius: radius || 1, isSigned: min < centre };
}

/** Says at which ends of a scale an array has values that lie beyond it. */
export function cutEnds({ centre, radius }: ColourScale, { min, max }: ArrayStatistics) {
  return {
    isLowCut: min !== null && centre - min > radius,
    isHighCut: max !== null && max - centre > radius,
  };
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
    if (!Number.isFinite(value)) return value > 0 ? map.inf : map.negativeInf;
    const { halfway, end } = value < centre ? map.negative : map.positive;
    const strength = Math.min(Math.abs(value - centre) / radius, 1);
    if (strength < 0.5) return mix(map.zero, halfway, 2 * strength);
    return mix(halfway, end, 2 * strength - 1);
  };
}

/** Returns a value's colour in the current theme, as CSS. */
export function cssColour(value: number, scale: ColourScale): string {
  return `rgb(${colourFunction(scale)(value).join(" ")})`;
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
export function colourLegend(scale: ColourScale, summary: ReadableSummary): HTMLElement {
  const { centre, radius, isSigned } = scale;
  const { isLowCut, isHighCut } = cutEnds(scale, summary.statistics);
  const gradient = (values: number[], className: string) => {
    const element = html("span", { class: className });
    return paintWithTheme(element, () => {
      const stops = values.map((value) => cssColour(value, scale));
      element.style.background = `linear-gradient(to right, ${stops.join()})`;
    });
  };
  const swatch = (value: number, label: string) => [gradient([value, value], "jt-swatch"), label];

  const fractions = isSigned ? [-1, -0.5, 0, 0.5, 1] : [0, 0.5, 1];
  const values = fractions.map((fraction) => centre + fraction * radius);
  const end = (sign: string, value = 0) => html("span", {}, sign, formatAmong(value, radius));
  return html(
    "span",
    { class: "jt-scale" },
    end(isLowCut ? "≤ " : "", values[0]),
    gradient(values, "jt-ramp"),
    end(isHighCut ? "≥ " : "", values.at(-1)),
    ...nonFiniteCounts(summary).flatMap(({ value, name }) => swatch(value, name)),
  );
}
