/** Shows the drawing, and turns clicks and keys into picks, openings and moves of the cursor. */

import { html } from "../dom";
import type { Remembered } from "../remembered";
import { Camera, type CameraPosition, type Point, type Rectangle } from "./camera";
import { followGestures } from "./gestures";
import { KEYS_HELP, onStageKey } from "./keyboard";
import { type Part, type Picture, handleOf, isMember, isOpen, isStack, shapeOf } from "./picture";

export interface StageActions {
  /** Picks a part. With `isAdded`, the others that are picked stay so. */
  pick(part: Part, isAdded: boolean): void;
  /** Opens a folded box, or folds an open one. */
  toggle(part: Part): void;
}

/** Returns the id of a part's node. For a stack, it is that of the first member. */
export const nodeOf = (part: Part) => (isStack(part) ? (part.cells[0] ?? part) : part).node;

const boxOf = (part: Part) => (part.isCell ? (part.parent ?? part) : part);

function isInside({ x, y }: Point, area: Rectangle): boolean {
  return x >= area.x && x <= area.x + area.width && y >= area.y && y <= area.y + area.height;
}

export class Stage {
  readonly element = html("div", {
    class: "jt-stage",
    role: "tree",
    tabindex: 0,
    "aria-label": "Diagram",
    "aria-description": KEYS_HELP,
    "aria-multiselectable": true,
  });
  readonly camera: Camera;
  picture?: Picture;
  /** The part that the arrow keys move from. */
  cursor?: Part;
  private litPart?: Part;
  /** Whether the last single click opened or folded something. */
  private hasJustToggled = false;
  private onceVisible: (() => void)[] = [];

  constructor(
    readonly actions: StageActions,
    position: Remembered<CameraPosition | null>,
  ) {
    const { element } = this;
    this.camera = new Camera(element, position);
    followGestures(element, this.camera);
    element.addEventListener("click", (event) => this.onClick(event));
    element.addEventListener("keydown", (event) => onStageKey(this, event));
    element.addEventListener("pointerover", (event) => this.onPoint(event.target as Element));
    element.addEventListener("pointerdown", () => delete element.dataset.keyboard);
    element.addEventListener("pointerleave", () => this.light(undefined));
    element.addEventListener("blur", () => this.light(undefined));
    // This waits a frame, because an observer must not change the size that it observes.
    new ResizeObserver(() => requestAnimationFrame(() => this.onResize())).observe(element);
  }

  /** Waits until the stage is on the page. Nothing in a hidden tab can be measured. */
  async whenVisible(): Promise<void> {
    if (this.element.clientWidth > 0) return;
    await new Promise<void>((resolve) => this.onceVisible.push(resolve));
  }

  /**
   * Shows a new drawing in place of the old one.
   *
   * The box of the node `anchor` stays where it is on the screen. If that is out of sight or has
   * gone, the first box in sight does.
   */
  show(picture: Picture, anchor?: string): void {
    const isFirst = this.picture === undefined;
    const oldCorner = this.anchorIn(picture, anchor);
    const oldCursor = this.cursor;
    this.picture = picture;
    this.litPart = undefined;
    this.camera.sheet.replaceChildren(picture.element);
    this.camera.setDrawingSize(this.camera.sheet.offsetWidth, this.camera.sheet.offsetHeight);
    this.setCursor(this.successorOf(oldCursor) ?? picture.nodes[0]);

    if (oldCorner) this.camera.keepInPlace(oldCorner.before, this.cornerOf(oldCorner.part));
    else if (!isFirst || !this.camera.restore()) this.showStart();
  }

  /** Shows the top of the drawing at a size that can be read, with its first input in sight. */
  showStart(): void {
    const first = this.picture?.nodes[0];
    if (!first) return;
    const { x, width } = this.camera.areaOf(shapeOf(first));
    this.camera.showStart(x + width / 2);
  }

  /** Puts the cursor on a part, and brings it into view. A tall box shows its title. */
  moveTo(part: Part | undefined, isJump = true): void {
    if (!part) return;
    this.setCursor(part);
    if (isOpen(part) && isJump) this.camera.bringIntoView(this.camera.areaOf(part.element), true);
    const area = this.camera.areaOf(isOpen(part) ? handleOf(part) : part.element);
    this.camera.bringIntoView(area, isJump);
  }

  setCursor(part: Part | undefined): void {
    this.cursor = part;
    this.picture?.mark("data-cursor", [part?.element]);
    this.element.setAttribute("aria-activedescendant", part?.element.id ?? "");
  }

  /** Lights the arrows and the wires of a part. */
  light(part: Part | undefined): void {
    const box = part && boxOf(part);
    if (box === this.litPart) return;
    this.litPart = box;
    this.picture?.mark("data-lit", box ? this.picture.linesOf(box) : []);
  }

  private cornerOf(part: Part): Point {
    return this.camera.areaOf(handleOf(boxOf(part)));
  }

  /** Returns a part of a new drawing that is in sight in the old one, and where it is there. */
  private anchorIn(next: Picture, anchor?: string): { part: Part; before: Point } | undefined {
    if (!this.picture) return undefined;
    const visibleArea = this.camera.visibleArea();
    const wanted = this.picture.partOf(anchor);
    let outOfSight;
    for (const old of [wanted, this.cursor, ...this.picture.nodes]) {
      const part = old && next.partOf(nodeOf(old));
      if (!part) continue;
      const found = { part, before: this.cornerOf(old) };
      if (old === wanted || isInside(found.before, visibleArea)) return found;
      outOfSight ??= found;
    }
    return outOfSight;
  }

  /** Returns what stands for an old drawing's part in this one, or else the box around it. */
  private successorOf(old: Part | undefined): Part | undefined {
    if (!old) return undefined;
    const part = this.picture?.partOf(nodeOf(old));
    if (!part) return this.successorOf(old.parent);
    if (old.head !== undefined) return part.cells[old.head] ?? part;
    return isStack(old) ? boxOf(part) : part;
  }

  private onResize(): void {
    if (this.element.clientWidth === 0) return;
    if (this.camera.followResize() && this.camera.isAutomatic) {
      this.showStart();
      this.moveTo(this.cursor);
    }
    for (const resolve of this.onceVisible.splice(0)) resolve();
  }

  private onPoint(target: Element): void {
    const part = this.picture?.partAt(target);
    // The pointer is nearly always over some open box, so only such a box's title counts.
    const isOnBackground = part && isOpen(part) && !target.closest(".jt-toggle, text");
    this.light(isOnBackground ? undefined : part);
  }

  private onClick(event: MouseEvent): void {
    const target = event.target as Element;
    const part = this.picture?.partAt(target);
    if (!part) return;
    this.setCursor(part);
    const isAdded = event.ctrlKey || event.metaKey || event.shiftKey;
    const isOnToggle = !part.isCell && (isStack(part) || target.closest(".jt-toggle") !== null);
    if (event.detail > 1) {
      // A double click opens or folds a box once, wherever on the box it is.
      if (!this.hasJustToggled && event.detail === 2) this.actions.toggle(part);
      return;
    }
    this.hasJustToggled = isOnToggle || isMember(part);
    if (isOnToggle) this.actions.toggle(part);
    else this.actions.pick(part, isAdded);
  }
}
