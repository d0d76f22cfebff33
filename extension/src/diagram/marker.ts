/** Moves a label with a step's value along the wire between a request and its handler. */

import { html, setChildren } from "../dom";
import type { StepData, StepValueData } from "../protocol";
import type { Camera, Point, Rectangle } from "./camera";

const TRIP_MS = 900;
/** How long the label rests at the handler, before the reply starts back. */
const REST_MS = 500;
const POINTS_ON_WIRE = 60;

/** Returns points along a wire, from the request back to the handler or to the stage's edge. */
function visibleRoute(wire: SVGPathElement, area: Rectangle): Point[] {
  const length = wire.getTotalLength();
  const toDrawing = wire.getCTM() ?? undefined;
  const route: Point[] = [];
  for (let step = POINTS_ON_WIRE; step >= 0; step--) {
    const point = wire.getPointAtLength((length * step) / POINTS_ON_WIRE);
    const { x, y } = new DOMPoint(point.x, point.y).matrixTransform(toDrawing);
    const isInSight =
      x >= area.x && x <= area.x + area.width && y >= area.y && y <= area.y + area.height;
    if (!isInSight && route.length > 0) break;
    route.push({ x, y });
  }
  return route;
}

/** Returns the text for the values that go one way. The side panel lists all of them. */
function textOf([first, ...others]: StepValueData[]): string {
  const text = [first?.type, first?.preview].filter(Boolean).join("  ");
  return others.length > 0 ? `${text} and ${others.length} more` : text;
}

export class Marker {
  private readonly label = html("span");
  private readonly element = html("div", { class: "jt-marker", "aria-hidden": true }, this.label);
  private trip?: Animation;

  constructor(private readonly camera: Camera) {}

  /** Carries what the request sent to the handler, and then what it got back to the request. */
  async travel(wire: SVGPathElement, step: StepData): Promise<void> {
    this.remove();
    const toHandler = visibleRoute(wire, this.camera.visibleArea());
    const routes = { sent: toHandler, got: [...toHandler].reverse() };
    const trips = (["sent", "got"] as const)
      .map((way) => ({ way, values: step.values.filter(({ direction }) => direction === way) }))
      .filter(({ values }) => values.length > 0);
    if (trips.length === 0) return;

    const isStill = matchMedia("(prefers-reduced-motion: reduce)").matches;
    this.element.dataset.effect = step.effect;
    this.camera.sheet.append(this.element);
    for (const { way, values } of isStill ? trips.slice(-1) : trips) {
      this.element.dataset.direction = way;
      setChildren(this.label, html("b", {}, way), ` ${textOf(values)}`);
      const keyframes = routes[way].map((point) => this.keyframeAt(point));
      Object.assign(this.element.style, keyframes.at(-1)?.dot);
      Object.assign(this.label.style, keyframes.at(-1)?.label);
      if (isStill) return;
      const timing = { duration: TRIP_MS, endDelay: REST_MS, easing: "ease-in-out" };
      this.label.animate(
        keyframes.map(({ label }) => label),
        timing,
      );
      this.trip = this.element.animate(
        keyframes.map(({ dot }) => dot),
        timing,
      );
      const hasArrived = await this.trip.finished.catch(() => false);
      if (!hasArrived) return; // another step has begun
    }
  }

  remove(): void {
    this.trip?.cancel();
    this.element.remove();
  }

  /** Returns the styles for one point. The label is moved sideways to stay in the stage. */
  private keyframeAt({ x, y }: Point) {
    const area = this.camera.visibleArea();
    const width = this.label.offsetWidth;
    const lastLeft = area.x + area.width - width - 4;
    const left = Math.max(area.x + 4, Math.min(x - width / 2, lastLeft));
    return {
      dot: { transform: `translate(${x}px, ${y}px)` },
      label: { transform: `translateX(${left - x}px)` },
    };
  }
}
