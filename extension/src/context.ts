/** The interface through which each part of the explorer reaches the others. */

import type { Kernel } from "./kernel";
import type { StructureData } from "./protocol";
import type { Remembered } from "./remembered";
import type { PredictionComparison } from "./run/protocol";
import type { Viewport } from "./values/viewport";

export interface ExplorerContext {
  kernel: Kernel;
  /** The position and zoom of each heatmap, kept here so that an edit does not reset them. */
  viewports: Map<string, Viewport>;
  /** Returns the newest description of the tree that the kernel has sent. */
  structure(): StructureData;
  /** Returns the ids of the picked rows. The inspector shows the last one. */
  picked(): string[];
  /** Picks these rows in place of the others, and tells the kernel. */
  pick(ids: string[]): void;
  /** Returns the head that is picked within the last picked row, or null if none is. */
  pickedHead(): number | null;
  /** Picks one row, and one of its attention heads. `pick` leaves no head picked. */
  pickHead(rowId: string, head: number | null): void;
  /** Returns a value that the kernel keeps, under a key such as "run.tab". */
  remembered<Value>(key: string): Remembered<Value>;
  /** Picks a row, and brings it into view: in the Diagram tab if that is open, or in Structure. */
  goTo(id: string): void;
  /** Opens a tab, and brings the last picked row into view there. */
  showPickIn(tab: "Structure" | "Diagram"): void;
  /** Opens the Run tab at its form for patching. */
  goToPatching(): void;
  /** Brings a layer's equations into view in the Compiled tab. */
  goToJaxpr(id: string): void;
  /** Shows something across the whole width, under the tabs. */
  openDrawer(title: string, content: HTMLElement): void;
  /** Returns the model's predictions. The Run tab and the footer share one request for them. */
  predictions(): Promise<PredictionComparison>;
}
