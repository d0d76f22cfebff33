/** Asks the kernel for drawings, one at a time, and remembers which boxes are open. */

import type { ExplorerContext } from "../context";
import type { Remembered } from "../remembered";
import type { DiagramData, ViewChange, ViewData } from "./protocol";

export interface DrawingRequest {
  change?: ViewChange;
  /**
   * A trial starts from the boxes that the user has opened, and not from those that the last trial
   * opened. So going through picks, search results or steps leaves no trail of open boxes.
   */
  isTrial?: boolean;
  /** Puts the drawing on the page. The next request waits for it. */
  show(data: DiagramData): Promise<void>;
}

export class Drawings {
  /** The open boxes of the drawing on the page. */
  shownView: ViewData | null;
  readonly showsValues: Remembered<boolean>;
  /** The boxes that the user has opened, without those of a trial. */
  private keptView: ViewData | null;
  private readonly remembered: Remembered<Record<"shown" | "kept", ViewData | null>>;
  private queue = Promise.resolve();
  private newest?: DrawingRequest;

  /** `onError` is called if a drawing fails, and `onWait` whenever a wait starts or ends. */
  constructor(
    private readonly explorer: ExplorerContext,
    private readonly onError: (error: Error) => void,
    private readonly onWait: (isWaiting: boolean) => void,
  ) {
    this.remembered = explorer.remembered("diagram.view");
    this.showsValues = explorer.remembered("diagram.values");
    this.shownView = this.remembered.get()?.shown ?? null;
    this.keptView = this.remembered.get()?.kept ?? null;
  }

  request(request: DrawingRequest): void {
    this.newest = request;
    this.onWait(true);
    this.queue = this.queue.then(async () => {
      const isOvertaken = request.isTrial && this.newest !== request && this.newest?.isTrial;
      if (!isOvertaken) await this.draw(request).catch(this.onError);
      if (this.newest !== request) return;
      this.newest = undefined;
      this.onWait(false);
    });
  }

  /** Keeps open the boxes that the last trial opened. */
  keepShown(): void {
    this.keptView = this.shownView;
  }

  /** Makes the next drawing start from the boxes that were open before the trials. */
  dropTrial(): void {
    this.queue = this.queue.then(() => void (this.shownView = this.keptView));
  }

  /** Returns whether the model has thumbnails now. They need an input. */
  hasValues(): boolean {
    return Boolean(this.showsValues.get() && this.explorer.structure().run);
  }

  private async draw({ change, isTrial, show }: DrawingRequest): Promise<void> {
    const view = isTrial ? this.keptView : this.shownView;
    const args = { view, change: change ?? null, values: this.hasValues() };
    const data = await this.explorer.kernel.ask("diagram", args);
    this.shownView = data.view;
    if (!isTrial && (change || view === null)) this.keepShown();
    this.remembered.set({ shown: this.shownView, kept: this.keptView });
    await show(data);
  }
}
