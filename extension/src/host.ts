/** What every part of the explorer may use. */

import type { Kernel } from "./kernel";
import type { Viewport } from "./values/viewport";
import type { PredictionComparison, StructureData } from "./protocol";

export interface Host {
  kernel: Kernel;
  structure(): StructureData;
  picked(): string[];
  pick(ids: string[]): void;
  /** Picks a row, and brings it into view in the Structure tab. */
  goTo(id: string): void;
  /** Brings a layer's equations into view in the Compiled tab. */
  goToJaxpr(id: string): void;
  /** Shows something across the whole width, under the tabs. */
  openDrawer(title: string, content: HTMLElement): void;
  /** Asked once for each version, since two places show them. */
  predictions(): Promise<PredictionComparison>;
  /** Where each heatmap was looking, so that an edit does not move it. */
  viewports: Map<string, Viewport>;
}
