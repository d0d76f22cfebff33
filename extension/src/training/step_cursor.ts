/** Lets the user pick one of a chart's steps, with the pointer or with the arrow keys. */

/** A chart that can show the numbers of the step that was picked. */
export interface StepCursor {
  /** Picks the step under the pointer. */
  pointAt(event: PointerEvent): void;
  /** Picks the step before (-1) or after (1) the current one. */
  moveBy(offset: number): void;
  /** Picks no step. */
  clear(): void;
}

/** Has the pointer and the arrow keys move a cursor, while they are on an element. */
export function attachCursor(element: HTMLElement, cursor: StepCursor): void {
  element.addEventListener("pointermove", (event) => cursor.pointAt(event));
  element.addEventListener("pointerleave", () => cursor.clear());
  element.addEventListener("blur", () => cursor.clear());
  element.addEventListener("keydown", (event) => {
    if (event.key !== "ArrowLeft" && event.key !== "ArrowRight") return;
    event.preventDefault();
    cursor.moveBy(event.key === "ArrowLeft" ? -1 : 1);
  });
}

/** Returns the item at an index, or the first or last item if the index is out of range. */
export function itemNear<Item>(items: Item[], index: number): Item | undefined {
  return items[Math.max(0, Math.min(items.length - 1, index))];
}

/** Returns the index of the step that is nearest to `target`, or -1 if there are no steps. */
export function indexOfNearest(steps: number[], target: number): number {
  const distances = steps.map((step) => Math.abs(step - target));
  return distances.indexOf(Math.min(...distances));
}

/** Returns how far across an element the pointer is, from 0 at the left to 1 at the right. */
export function fractionAcross(element: Element, event: PointerEvent): number {
  const box = element.getBoundingClientRect();
  return (event.clientX - box.left) / box.width;
}
