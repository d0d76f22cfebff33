/** Picks one of a chart's steps with the pointer or the arrow keys. */

export interface Reader {
  pointAt(event: PointerEvent): void;
  /** An arrow key asks for the step before or after. */
  moveBy(steps: number): void;
  leave(): void;
}

export function follow(element: HTMLElement, reader: Reader): void {
  element.tabIndex = 0;
  element.addEventListener("pointermove", (event) => reader.pointAt(event));
  element.addEventListener("pointerleave", () => reader.leave());
  element.addEventListener("blur", () => reader.leave());
  element.addEventListener("keydown", (event) => {
    if (event.key !== "ArrowLeft" && event.key !== "ArrowRight") return;
    event.preventDefault();
    reader.moveBy(event.key === "ArrowLeft" ? -1 : 1);
  });
}

export const clamp = (value: number, low: number, high: number) =>
  Math.max(low, Math.min(high, value));

/** The index of the step that is nearest, or -1 if there are none. */
export function nearest(steps: number[], step: number): number {
  const distances = steps.map((it) => Math.abs(it - step));
  return distances.indexOf(Math.min(...distances));
}
