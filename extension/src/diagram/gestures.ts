/**
 * Pans and zooms the diagram with a mouse, a touchpad or fingers.
 *
 * The wheel scrolls the notebook until the diagram has been clicked. After that it scrolls the
 * diagram as far as its edge, and then the notebook again.
 */

import type { Camera, Point } from "./camera";

/** A pointer that has moved less than this many pixels is still making a click. */
const CLICK_DISTANCE = 4;
const PIXELS_PER_LINE = 32;
/** A mouse's wheel turns in far larger steps than a touchpad's pinch, so a step is cut to this. */
const LARGEST_ZOOM_STEP = 25;
const ZOOM_PER_PIXEL = 0.01;

const distance = (a: Point, b: Point) => Math.hypot(a.x - b.x, a.y - b.y);

/** Makes the stage follow drags, pinches and the wheel. */
export function followGestures(stage: HTMLElement, camera: Camera): void {
  /** Where each pointer that is down was last seen. */
  const pointers = new Map<number, Point>();
  let isDragging = false;

  function pointOf({ clientX, clientY }: MouseEvent): Point {
    const { x, y } = stage.getBoundingClientRect();
    return { x: clientX - x, y: clientY - y };
  }

  function onWheel(event: WheelEvent): void {
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : PIXELS_PER_LINE;
    const right = -event.deltaX * unit;
    const down = -event.deltaY * unit;
    if (event.ctrlKey || event.metaKey) {
      const step = Math.sign(down) * Math.min(Math.abs(down), LARGEST_ZOOM_STEP);
      camera.zoom(Math.exp(step * ZOOM_PER_PIXEL), pointOf(event));
      event.preventDefault();
    } else if (document.activeElement === stage) {
      const hasMoved = event.shiftKey
        ? camera.scroll(right || down, 0)
        : camera.scroll(right, down);
      if (hasMoved) event.preventDefault();
    }
  }

  function onMove(event: PointerEvent): void {
    const before = pointers.get(event.pointerId);
    if (!before) return;
    if (event.buttons === 0) return onRelease(event); // it was let go outside the stage
    const now = pointOf(event);
    if (!isDragging && distance(before, now) < CLICK_DISTANCE) return;
    isDragging = true;
    stage.setPointerCapture(event.pointerId);
    stage.dataset.dragging = "";

    const otherFinger = [...pointers.values()].find((point) => point !== before);
    if (otherFinger) {
      const oldGap = Math.max(1, distance(before, otherFinger));
      camera.zoom(distance(now, otherFinger) / oldGap, otherFinger);
    } else {
      camera.pan(now.x - before.x, now.y - before.y);
    }
    pointers.set(event.pointerId, now);
  }

  function onRelease(event: PointerEvent): void {
    pointers.delete(event.pointerId);
    delete stage.dataset.dragging;
  }

  stage.addEventListener("wheel", onWheel, { passive: false });
  stage.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    if (pointers.size === 0) isDragging = false;
    pointers.set(event.pointerId, pointOf(event));
  });
  stage.addEventListener("pointermove", onMove);
  stage.addEventListener("pointerup", onRelease);
  stage.addEventListener("pointercancel", onRelease);
  // The browser sends a click at the end of a drag too.
  const dropClickAfterDrag = (event: Event) => isDragging && event.stopImmediatePropagation();
  stage.addEventListener("click", dropClickAfterDrag, { capture: true });
}
