/** The curves of the loss or of a metric, with a readout for the step under the pointer. */

import { html, put, svg } from "../dom";
import { decimal, whole } from "../format";
import { type Reader, clamp, follow, nearest } from "./cursor";
import { type Axis, type Chart, rowsOf } from "./types";

const [HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [250, 48, 24, 8, 228];

type Bucket = [step: number, low: number, high: number, smoothed: number];
type Point = [step: number, loss: number];

function place({ low, high, is_log }: Axis, value: number): number {
  const warp = is_log ? Math.log10 : Number;
  return (warp(value) - warp(low)) / (warp(high) - warp(low));
}

const loss = (value: number) =>
  Math.abs(value) >= 0.1 && Math.abs(value) < 100 ? value.toFixed(3) : decimal(value);

export class CurveChart implements Reader {
  readonly element: HTMLElement;
  private readonly legend = html("div", { class: "jt-heading" });
  private readonly curves = svg("g");
  private readonly mark = svg("g");
  private readonly readout = html("output", { hidden: true });
  private readonly plot = html(
    "div",
    { class: "jt-plot", role: "group" },
    svg("svg", { height: HEIGHT, "aria-hidden": true }, this.curves, this.mark),
    this.readout,
  );
  private readonly resizing = new ResizeObserver(() => this.draw());
  private training: Bucket[] = [];
  private validation: Point[] = [];
  private cursor?: number;

  constructor(private chart: Chart) {
    this.element = html("section", {}, this.legend, this.plot);
    this.resizing.observe(this.plot);
    follow(this.plot, this);
  }

  show(chart: Chart): void {
    this.chart = chart;
    this.plot.setAttribute("aria-label", `${chart.name} by step. Arrow keys read it.`);
    this.training = rowsOf<Bucket>(chart.training, 4);
    this.validation = rowsOf<Point>(chart.validation, 2);
    put(
      this.legend,
      html("h4", {}, chart.name),
      html("span", { class: "jt-train" }, `━ training ${chart.latest_training}`),
      chart.latest_validation &&
        html("span", { class: "jt-held" }, `● validation ${chart.latest_validation}`),
      chart.y.is_log && html("span", {}, "log scale"),
    );
    this.draw();
  }

  pointAt({ clientX }: PointerEvent): void {
    const share = (clientX - this.plot.getBoundingClientRect().left - LEFT) / this.span();
    this.read(share * this.chart.x.high);
  }

  moveBy(by: number): void {
    const last = this.training.length - 1;
    const index = this.cursor === undefined ? last : this.indexAt(this.cursor) + by;
    this.read(this.training[clamp(index, 0, last)]?.[0]);
  }

  leave(): void {
    this.read(undefined);
  }

  dispose(): void {
    this.resizing.disconnect();
  }

  private span(): number {
    return Math.max(this.plot.clientWidth - LEFT - RIGHT, 1);
  }

  private indexAt(step: number): number {
    return nearest(
      this.training.map(([it]) => it),
      step,
    );
  }

  private x(step: number): number {
    return LEFT + this.span() * place(this.chart.x, step);
  }

  private y(value: number): number {
    return BOTTOM - (BOTTOM - TOP) * place(this.chart.y, value);
  }

  private pixels(points: Point[]): string[] {
    return points
      .filter(([, value]) => Number.isFinite(value))
      .map(([step, value]) => `${this.x(step).toFixed(1)},${this.y(value).toFixed(1)}`);
  }

  private draw(): void {
    const column = (at: 1 | 2 | 3) => this.pixels(this.training.map((it) => [it[0], it[at]]));
    const [smoothed, held] = [column(3), this.pixels(this.validation)];
    put(
      this.curves,
      ...this.axes(),
      svg("polygon", {
        class: "jt-train",
        points: [...column(2), ...column(1).reverse()].join(" "),
      }),
      curve("jt-train", smoothed, smoothed.slice(-1)),
      curve("jt-held", held, held),
    );
    this.read(this.cursor);
  }

  private axes(): SVGElement[] {
    const xs = this.chart.x.ticks.map(([step, label]) => [this.x(step), label] as const);
    const ys = this.chart.y.ticks.map(([value, label]) => [this.y(value), label] as const);
    const rules = [...ys.map(([y]) => y), BOTTOM].map((y) => `M${LEFT},${y}h${this.span()}`);
    return [
      svg("path", {
        class: "jt-rules",
        d: [...rules, ...xs.map(([x]) => `M${x},${BOTTOM}v4`)].join(""),
      }),
      svg("text", { y: BOTTOM + 16 }, "step"),
      ...xs.map(([x, label]) => svg("text", { x, y: BOTTOM + 16, "text-anchor": "middle" }, label)),
      ...ys.map(([y, label]) =>
        svg("text", { x: LEFT - 6, y: y + 4, "text-anchor": "end" }, label),
      ),
    ];
  }

  private read(cursor: number | undefined): void {
    this.cursor = cursor;
    const bucket = cursor === undefined ? undefined : this.training[this.indexAt(cursor)];
    this.readout.hidden = !bucket;
    if (!bucket) return put(this.mark);
    const [step, low, high, smoothed] = bucket;
    const held =
      this.validation[
        nearest(
          this.validation.map(([it]) => it),
          step,
        )
      ];
    const raw = low < high ? `${loss(low)} to ${loss(high)}` : loss(low);
    put(this.mark, svg("path", { class: "jt-cursor", d: `M${this.x(step)},${TOP}V${BOTTOM}` }));
    put(
      this.readout,
      html("b", {}, `step ${whole(step)}`),
      html("span", { class: "jt-train" }, `training ${raw}, smoothed ${loss(smoothed)}`),
      held &&
        html("span", { class: "jt-held" }, `validation ${loss(held[1])} at step ${whole(held[0])}`),
    );
  }
}

function curve(kind: string, points: string[], dots: string[]): SVGElement {
  return svg(
    "g",
    { class: kind },
    svg("polyline", { points: points.join(" ") }),
    svg("path", { class: "jt-dots", d: dots.map((dot) => `M${dot}h0`).join("") }),
  );
}
