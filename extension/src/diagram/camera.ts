/** Decides which part of the drawing is in the stage, and how large it is. */

import { html } from "../dom";
import type { Remembered } from "../remembered";

export interface Point {
  x: number;
  y: number;
}

export interface Rectangle extends Point {
  width: number;
  height: number;
}

/** A zoom, and the point of the drawing that is in the middle of the stage's top edge. */
export interface CameraPosition extends Point {
  scale: number;
}

const MARGIN = 12;
/** The room that is left around a box that is brought into view. */
const CONTEXT = 48;
/** This much of the drawing stays in the stage, however far it is dragged. */
const LEAST_IN_VIEW = 60;
/** Below this zoom the smallest labels are hard to read. */
const READABLE_SCALE = 0.8;
const SMALLEST_SCALE = 0.1;
const LARGEST_SCALE = 3;
/** The position is sent to the kernel when it has not changed for this long. */
const PAUSE_MS = 300;

const clamp = (value: number, low: number, high: number) => Math.max(low, Math.min(high, value));

/** Returns a shift that brings a span into a window, with some room. A long span shows its start. */
function shiftInto(start: number, length: number, windowLength: number, context: number): number {
  const end = start + length;
  if (start >= 0 && end <= windowLength) return 0;
  const room = clamp((windowLength - length) / 2, MARGIN, context);
  if (start < 0 || length > windowLength - 2 * MARGIN) return room - start;
  return windowLength - room - end;
}

/** Returns how much of a shift can be made before the drawing's edge comes into the window. */
function shiftWithin(shift: number, start: number, length: number, windowLength: number): number {
  const hiddenBefore = Math.max(0, MARGIN - start);
  const hiddenAfter = Math.max(0, start + length + MARGIN - windowLength);
  return clamp(shift, -hiddenAfter, hiddenBefore);
}

export class Camera {
  /** Holds the drawing, and is moved and scaled. */
  readonly sheet = html("div", { class: "jt-sheet" });
  /** True until the user moves the drawing. Until then, it is placed anew when it changes. */
  isAutomatic = true;
  /** True from a call of `fit` until the drawing is next moved. */
  isFitted = false;
  private readonly downMark = html("div", { class: "jt-scroll-mark", "data-axis": "down" });
  private readonly acrossMark = html("div", { class: "jt-scroll-mark", "data-axis": "across" });
  private drawingSize = { width: 0, height: 0 };
  /** Where the drawing's top left corner is in the stage. */
  private corner: Point = { x: 0, y: 0 };
  private scale = 1;
  /** The stage's width when the drawing was last placed in it. */
  private stageWidth = 0;
  private timer?: number;

  constructor(
    private readonly stage: HTMLElement,
    private readonly remembered: Remembered<CameraPosition | null>,
  ) {
    stage.append(this.sheet, this.downMark, this.acrossMark);
  }

  setDrawingSize(width: number, height: number): void {
    this.drawingSize = { width, height };
  }

  /** Goes back to where the user left the drawing. Returns false if they never moved it. */
  restore(): boolean {
    const position = this.remembered.get();
    if (!position) return false;
    this.scale = position.scale;
    const x = this.stage.clientWidth / 2 - position.x * this.scale;
    this.moveByHand({ x, y: -position.y * this.scale });
    return true;
  }

  /** Shows the top of the drawing, at a size that can be read. `middle` is an x to keep in view. */
  showStart(middle: number): void {
    const { width } = this.drawingSize;
    const wholeScale = this.scaleThatFits();
    const widthScale = (this.stage.clientWidth - 2 * MARGIN) / width;
    this.scale = wholeScale >= READABLE_SCALE ? wholeScale : clamp(widthScale, READABLE_SCALE, 1);

    const spareWidth = this.stage.clientWidth - width * this.scale;
    const onMiddle = this.stage.clientWidth / 2 - middle * this.scale;
    // Boxes open towards the right, so that is where the spare room is left.
    const indent = Math.min(spareWidth / 2, CONTEXT);
    const x = spareWidth >= 0 ? indent : clamp(onMiddle, spareWidth - MARGIN, MARGIN);
    this.isAutomatic = true;
    this.isFitted = false;
    this.stage.style.height = "";
    this.move({ x, y: MARGIN });
  }

  /** Shows the whole drawing, however small that makes it. */
  fit(): void {
    this.scale = this.scaleThatFits();
    const x = (this.stage.clientWidth - this.drawingSize.width * this.scale) / 2;
    this.stage.style.height = "";
    this.moveByHand({ x, y: MARGIN });
    this.isFitted = true;
  }

  /** Zooms around a point of the stage, which is by default its middle. */
  zoom(factor: number, around?: Point): void {
    const { x, y } = around ?? { x: this.stage.clientWidth / 2, y: this.stage.clientHeight / 2 };
    const { width, height } = this.drawingSize;
    const wholeScale = Math.min(this.stage.clientWidth / width, this.stage.clientHeight / height);
    const smallest = Math.min(SMALLEST_SCALE, wholeScale, this.scale);
    const change = clamp(this.scale * factor, smallest, LARGEST_SCALE) / this.scale;
    this.scale *= change;
    const corner = { x: x + (this.corner.x - x) * change, y: y + (this.corner.y - y) * change };
    this.moveByHand(corner);
  }

  /** Moves the drawing by some pixels. */
  pan(right: number, down: number): void {
    this.moveByHand({ x: this.corner.x + right, y: this.corner.y + down });
  }

  /** Works like `pan`, but stops at the drawing's edges. Returns whether it moved. */
  scroll(right: number, down: number): boolean {
    const { x, y, width, height } = this.inStage({ x: 0, y: 0, ...this.drawingSize });
    const allowedRight = shiftWithin(right, x, width, this.stage.clientWidth);
    const allowedDown = shiftWithin(down, y, height, this.stage.clientHeight);
    const mainShift = Math.abs(down) >= Math.abs(right) ? allowedDown : allowedRight;
    if (Math.abs(mainShift) < 0.5) return false;
    this.pan(allowedRight, allowedDown);
    return true;
  }

  /** After a new drawing has come, puts a point where another one was in the old drawing. */
  keepInPlace(before: Point, after: Point): void {
    this.pan((before.x - after.x) * this.scale, (before.y - after.y) * this.scale);
    this.growStage();
  }

  /** Moves a part of the drawing into the stage. After a jump, it goes towards the middle. */
  bringIntoView(area: Rectangle, isJump = false): void {
    const { x, y, width, height } = this.inStage(area);
    const whole = this.inStage({ x: 0, y: 0, ...this.drawingSize });
    const { clientWidth, clientHeight } = this.stage;
    const wantedRight = shiftInto(x, width, clientWidth, CONTEXT);
    const wantedDown = shiftInto(y, height, clientHeight, isJump ? Infinity : CONTEXT);
    const right = shiftWithin(wantedRight, whole.x, whole.width, clientWidth);
    const down = shiftWithin(wantedDown, whole.y, whole.height, clientHeight);
    this.move({ x: this.corner.x + right, y: this.corner.y + down });
  }

  /** Returns the part of the drawing that is in the stage. */
  visibleArea(): Rectangle {
    const { corner, scale, stage } = this;
    const size = { width: stage.clientWidth / scale, height: stage.clientHeight / scale };
    return { x: -corner.x / scale, y: -corner.y / scale, ...size };
  }

  /** Returns where an element is, in the drawing's own units. */
  areaOf(element: Element): Rectangle {
    const { x, y, width, height } = element.getBoundingClientRect();
    const sheet = this.sheet.getBoundingClientRect();
    const size = { width: width / this.scale, height: height / this.scale };
    return { x: (x - sheet.x) / this.scale, y: (y - sheet.y) / this.scale, ...size };
  }

  /** Keeps the same point in the middle if the stage's width has changed. Returns if it has. */
  followResize(): boolean {
    const growth = this.stage.clientWidth - this.stageWidth;
    const isInUse = this.stageWidth > 0 && this.stage.clientWidth > 0;
    if (!isInUse || growth === 0) return false;
    this.move({ x: this.corner.x + growth / 2, y: this.corner.y });
    return true;
  }

  private inStage({ x, y, width, height }: Rectangle): Rectangle {
    const { corner, scale } = this;
    const size = { width: width * scale, height: height * scale };
    return { x: corner.x + x * scale, y: corner.y + y * scale, ...size };
  }

  /** Returns the zoom at which the whole drawing fits in the tallest stage that is allowed. */
  private scaleThatFits(): number {
    const tallest = parseFloat(getComputedStyle(this.stage).maxHeight);
    const widthScale = (this.stage.clientWidth - 2 * MARGIN) / this.drawingSize.width;
    const heightScale = (tallest - 2 * MARGIN) / this.drawingSize.height;
    return Math.min(1, widthScale, heightScale);
  }

  /** Makes room for the drawing. The stage does not shrink, since that would scroll the page. */
  private growStage(): void {
    const wanted = Math.ceil(this.drawingSize.height * this.scale + 2 * MARGIN);
    const oldHeight = parseFloat(this.stage.style.height) || 0;
    this.stage.style.height = `${Math.max(oldHeight, wanted)}px`;
    this.showScrollMarks();
  }

  private moveByHand(corner: Point): void {
    this.isAutomatic = false;
    this.isFitted = false;
    this.move(corner);
  }

  private move({ x, y }: Point): void {
    if (!this.stage.style.height) this.growStage();
    const { clientWidth, clientHeight } = this.stage;
    const { width, height } = this.inStage({ x: 0, y: 0, ...this.drawingSize });
    const leastWidth = Math.min(LEAST_IN_VIEW, width);
    const leastHeight = Math.min(LEAST_IN_VIEW, height);
    this.corner = {
      x: clamp(x, leastWidth - width, clientWidth - leastWidth),
      y: clamp(y, leastHeight - height, clientHeight - leastHeight),
    };
    this.stageWidth = clientWidth;
    const translation = `translate(${this.corner.x}px, ${this.corner.y}px)`;
    this.sheet.style.transform = `${translation} scale(${this.scale})`;
    this.showScrollMarks();
    this.rememberSoon();
  }

  /** Shows, as scroll bars would, how much of the drawing is out of sight. */
  private showScrollMarks(): void {
    const visible = this.visibleArea();
    const show = (mark: HTMLElement, start: number, length: number, whole: number) => {
      const from = clamp(start / whole, 0, 1);
      const to = clamp((start + length) / whole, 0, 1);
      mark.hidden = to - from > 0.999;
      mark.style.setProperty("--from", String(from));
      mark.style.setProperty("--to", String(to));
    };
    show(this.downMark, visible.y, visible.height, this.drawingSize.height);
    show(this.acrossMark, visible.x, visible.width, this.drawingSize.width);
  }

  private rememberSoon(): void {
    const { x, y, width } = this.visibleArea();
    const position = this.isAutomatic ? null : { x: x + width / 2, y, scale: this.scale };
    clearTimeout(this.timer);
    if (position === null && !this.remembered.get()) return;
    this.timer = setTimeout(() => this.remembered.set(position), PAUSE_MS);
  }
}
