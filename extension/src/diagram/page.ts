/** The Diagram tab. It joins the toolbar, the drawing, the search and the side panel. */

import type { ExplorerContext } from "../context";
import { button, errorNote, html, note, noteWithCode, setChildren, toolbar } from "../dom";
import { linkToRow } from "../links";
import type { StepData } from "../protocol";
import { isDark } from "../theme";
import { Drawings } from "./drawings";
import { Finder } from "./finder";
import { ZOOM_STEP } from "./keyboard";
import { Picks } from "./picks";
import { type Part, Picture, canOpen, isMember, isOpen, isStack } from "./picture";
import type { DiagramData, FoundBox, ViewChange } from "./protocol";
import { SidePanel } from "./side";
import { Stage, nodeOf } from "./stage";
import { Stepping } from "./stepping";
import { DiagramToolbar, download } from "./toolbar";

/** A request for a new drawing. */
interface Redraw {
  change?: ViewChange;
  /** See `DrawingRequest`. */
  isTrial?: boolean;
  /** The node whose box stays where it is on the screen. */
  anchor?: string;
  /** Whether to start from the top again, unless the user has moved the drawing. */
  mayMove?: boolean;
  /** It is called once the drawing is in the stage, with the part that the change was about. */
  after?(target: Part | undefined): void;
}

export class DiagramPage {
  readonly element = html("div");
  private readonly finder: Finder;
  private readonly stage: Stage;
  private readonly toolbar: DiagramToolbar;
  private readonly drawings: Drawings;
  private readonly side: SidePanel;
  private readonly stepping: Stepping;
  private readonly picks: Picks;
  private readonly banner = html("div", { class: "jt-banner" });
  private readonly problem = html("div", { class: "jt-diagram-problem" });
  private readonly advice = html("div", { class: "jt-page", hidden: true });
  private readonly content: HTMLElement;
  private shownColourVersion = -1;
  /** The version of the tree that the drawing in the stage shows. */
  private drawnVersion = -1;

  constructor(
    private readonly explorer: ExplorerContext,
    private readonly treeSearchBox: HTMLElement,
  ) {
    this.stage = new Stage(
      { pick: (part, isAdded) => this.pick(part, isAdded), toggle: (part) => this.toggle(part) },
      explorer.remembered("diagram.camera"),
    );
    const { camera, element: stageElement } = this.stage;
    this.picks = new Picks(explorer);
    this.drawings = new Drawings(
      explorer,
      (error) => this.showError(error),
      (isWaiting) => (stageElement.ariaBusy = String(isWaiting)),
    );
    this.finder = new Finder(explorer, {
      reveal: (box) => this.revealFound(box),
      mark: () => this.finder.markIn(this.stage.picture),
      leave: () => stageElement.focus({ preventScroll: true }),
    });
    this.toolbar = new DiagramToolbar({
      colourBy: (choice) => this.colourBy(choice),
      toggleValues: () => this.toggleValues(),
      toggleStepping: () => this.toggleStepping(),
      openAll: () => this.changeAll("openAll"),
      foldAll: () => this.changeAll("foldAll"),
      zoomOut: () => camera.zoom(1 / ZOOM_STEP),
      zoomIn: () => camera.zoom(ZOOM_STEP),
      fit: () => camera.fit(),
      save: () => void this.save().catch((error: Error) => this.showError(error)),
    });
    this.side = new SidePanel(explorer);
    this.stepping = new Stepping(explorer, this.stage, (step) => this.showStep(step));

    const bars = [this.toolbar.element, this.finder.element, this.problem];
    const main = html(
      "div",
      { class: "jt-diagram-main" },
      ...bars,
      stageElement,
      this.toolbar.legend,
    );
    const sideParts = [this.side.element, this.stepping.element];
    const side = html("section", { class: "jt-side", "aria-label": "Inspector" }, ...sideParts);
    this.content = html("div", { class: "jt-split jt-diagram" }, main, side);
  }

  /** Draws the page again, after an edit or for a new input. The same boxes stay open. */
  refresh(): void {
    // A view whose diagram is never opened need not have its controls on the page.
    if (!this.content.parentElement) this.element.append(this.banner, this.advice, this.content);
    const { hasDiagram, isRunnable, colourVersion } = this.explorer.structure();
    this.shownColourVersion = colourVersion;
    this.content.hidden = !hasDiagram;
    this.advice.hidden = hasDiagram;
    showFailure(this.banner, this.explorer);
    if (!hasDiagram) {
      const advice = isRunnable
        ? "A diagram shows one call, so give this an input: `jt.show(model, x)`."
        : "This is not a model or a function, so there is no call to draw.";
      return setChildren(this.advice, noteWithCode(advice));
    }
    this.side.reloadRows();
    this.stopStepping();
    if (this.picks.isShown) this.redraw({ after: () => this.describePick() });
    else this.revealPick();
    this.finder.refresh();
  }

  /** Catches up with what has happened while another tab was open. */
  onTabChange(isShown: boolean): void {
    // The header has one search box, and each of the two tabs keeps its own query.
    if (isShown && !this.content.hidden) this.treeSearchBox.replaceWith(this.finder.box);
    else this.finder.box.replaceWith(this.treeSearchBox);
    if (!isShown) return;
    this.followColours();
    this.onPick();
  }

  /** Draws again if the kernel has other colours, or other choices of them. */
  followColours(): void {
    const { colourVersion } = this.explorer.structure();
    if (!this.isInUse() || colourVersion === this.shownColourVersion) return;
    this.shownColourVersion = colourVersion;
    this.redraw({ mayMove: true, after: () => this.describePick() });
  }

  /** Shows what has been picked in another tab, in the side panel or from Python. */
  onPick(): void {
    // This waits for a click to finish, and for both of the traits that a head's pick changes.
    queueMicrotask(() => {
      if (this.isInUse() && !this.picks.isShown) this.revealPick();
    });
  }

  /** Opens the boxes around the last picked row, and brings it into view. */
  private revealPick(): void {
    const row = this.explorer.picked().at(-1);
    this.stopStepping();
    this.picks.setShown(undefined);
    const after = (target: Part | undefined) => {
      if (!this.picks.isShown) return; // something else has been picked meanwhile
      if (row === this.explorer.picked().at(-1)) this.picks.setShown(target?.node);
      this.stage.moveTo(target);
      this.describePick();
    };
    if (row === undefined) this.redraw({ after });
    else this.redraw({ change: { kind: "revealRow", row }, isTrial: true, mayMove: true, after });
  }

  /** Works like `revealPick`, and moves the focus to the drawing. */
  goToPick(): void {
    if (!this.isInUse()) return;
    this.revealPick();
    this.stage.element.focus({ preventScroll: true });
  }

  private isInUse(): boolean {
    return !this.element.hidden && this.content.parentElement !== null && !this.content.hidden;
  }

  private redraw({ change, isTrial, anchor, mayMove, after }: Redraw): void {
    const { stage } = this;
    const show = async (data: DiagramData) => {
      await stage.whenVisible();
      const mustMove = mayMove && stage.picture && stage.camera.isAutomatic;
      const mustFit = mayMove && !change && stage.camera.isFitted;
      const picture = new Picture(data.svg);
      stage.camera.sheet.style.visibility = "";
      stage.show(picture, anchor);
      this.drawnVersion = this.explorer.structure().version;
      if (mustMove) stage.showStart();
      if (mustFit) stage.camera.fit();
      this.toolbar.showColours(data);
      setChildren(this.problem, data.colourError && errorNote(data.colourError));
      after?.(picture.partOf(data.target));
      this.picks.mark(picture);
      this.finder.markIn(picture);
      this.stepping.mark();
    };
    this.drawings.request({ change, isTrial, show });
  }

  private showError(error: Error): void {
    const retry = button("Try again", () => this.redraw({ after: () => this.describePick() }));
    setChildren(this.problem, errorNote(error.message), toolbar(retry));
    if (this.drawnVersion === this.explorer.structure().version) return;
    this.stage.camera.sheet.style.visibility = "hidden"; // it is of the model before the edit
    this.describePick();
  }

  private describePick(): void {
    void this.side.show(this.picks.rowlessIn(this.stage.picture)?.node);
  }

  private pick(part: Part, isAdded: boolean): void {
    if (isStack(part)) return;
    this.keepShownBoxes();
    this.picks.pick(part, isAdded);
    if (this.stage.picture) this.picks.mark(this.stage.picture);
    this.describePick();
    if (isMember(part) && !isAdded) this.toggle(part);
  }

  private toggle(part: Part): void {
    if (!canOpen(part) && !isOpen(part)) return;
    this.keepShownBoxes();
    const node = nodeOf(part);
    const change = { kind: isOpen(part) ? "fold" : "open", node } as const;
    this.redraw({ change, anchor: node, after: (target) => this.stage.setCursor(target) });
  }

  private changeAll(kind: "openAll" | "foldAll"): void {
    this.stopStepping();
    this.redraw({ change: { kind }, after: () => this.stage.showStart() });
  }

  private revealFound({ node }: FoundBox): void {
    this.stopStepping();
    const after = (target: Part | undefined) => this.stage.moveTo(target);
    this.redraw({ change: { kind: "reveal", node }, isTrial: true, mayMove: true, after });
  }

  /** Keeps the boxes that a trial has opened, or the clicked one could vanish. */
  private keepShownBoxes(): void {
    this.drawings.keepShown();
    this.stopStepping();
  }

  private colourBy(choice: string): void {
    const pendingChoice = this.explorer.kernel.ask("colour_diagram", { choice });
    pendingChoice.catch((error: Error) => this.showError(error));
    this.redraw({ mayMove: true });
  }

  private toggleValues(): void {
    this.drawings.showsValues.set(!this.drawings.hasValues());
    this.showControls();
    this.redraw({ mayMove: true });
  }

  private toggleStepping(): void {
    if (this.stepping.isOn) {
      this.stopStepping();
      this.redraw({ mayMove: true });
    } else {
      this.drawings.keepShown();
      this.stepping.start();
      this.showControls();
    }
  }

  /** Goes back to the inspector. The next drawing has the boxes that were open before. */
  private stopStepping(): void {
    if (this.stepping.isOn) this.drawings.dropTrial();
    this.stepping.stop();
    this.showControls();
  }

  private showStep(step: StepData): void {
    const change = { kind: "revealRow", row: step.row, use: step.useNumber - 1 } as const;
    const after = (request: Part | undefined) => this.stepping.show(step, request);
    this.redraw({ change, isTrial: true, mayMove: true, after });
  }

  private showControls(): void {
    const isStepping = this.stepping.isOn;
    this.side.element.hidden = isStepping;
    this.toolbar.showState(this.explorer.structure(), this.drawings.hasValues(), isStepping);
  }

  private async save(): Promise<void> {
    const view = this.drawings.shownView;
    if (!view) return;
    const theme = isDark() ? "dark" : "light";
    const values = this.drawings.hasValues();
    const svg = await this.explorer.kernel.ask("diagram_file", { view, values, theme });
    download(svg, this.explorer.structure().name ?? "diagram");
  }
}

/** Says in a banner why the call fails, if it does. */
function showFailure(banner: HTMLElement, explorer: ExplorerContext): void {
  const { run } = explorer.structure();
  const row = run?.failedRow ?? undefined;
  setChildren(
    banner,
    run?.error && errorNote(run.error),
    row !== undefined && toolbar(linkToRow(explorer, row, "Show the layer that fails")),
    run?.note && note(run.note),
  );
}
