/** A heatmap's legend, with the button that makes its colours cover the outliers too. */

import { button, setChildren, toolbar } from "../dom";
import { type ColourScale, colourLegend, cutEnds, scaleFor } from "./colours";
import type { ReadableSummary } from "./statistics";
import type { Viewport } from "./viewport";

/** In an array that is no larger than this, the largest values are what a reader looks for. */
const LARGEST_COVERED_AT_FIRST = 1024;

export class ColourControls {
  readonly element = toolbar();
  private readonly fullRangeButton = button("Full range", () => this.toggle(), {
    title: "Spread the colours over all values, outliers too",
  });

  /** With a `fixedScale`, there is only the legend. */
  constructor(
    private readonly summary: ReadableSummary,
    private readonly view: Viewport,
    private readonly fixedScale: ColourScale | undefined,
    private readonly onChange: () => void,
  ) {
    const { statistics } = summary;
    const { isLowCut, isHighCut } = cutEnds(scaleFor(statistics, false), statistics);
    const hasChoice = !fixedScale && (isLowCut || isHighCut);
    this.fullRangeButton.ariaPressed = String(this.coversAll);
    setChildren(this.element, colourLegend(this.scale, summary), hasChoice && this.fullRangeButton);
  }

  get scale(): ColourScale {
    return this.fixedScale ?? scaleFor(this.summary.statistics, this.coversAll);
  }

  private get coversAll(): boolean {
    return this.view.coloursCoverAll ?? this.summary.statistics.size <= LARGEST_COVERED_AT_FIRST;
  }

  private toggle(): void {
    this.view.coloursCoverAll = !this.coversAll;
    this.fullRangeButton.ariaPressed = String(this.coversAll);
    this.element.firstElementChild?.replaceWith(colourLegend(this.scale, this.summary));
    this.onChange();
  }
}
