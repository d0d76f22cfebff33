/** Each layer's gradient and update norms: a heatmap over time, and the values at one step. */

import { html, put } from "../dom";
import { decimal, whole } from "../format";
import { type Reader, clamp, follow, nearest } from "./cursor";
import { type Grid, type Norms, rowsOf } from "./types";

const short = (value: number) =>
  value > 0 && (value < 1e-3 || value >= 1e4) ? value.toExponential(0) : decimal(value);

/** One kind of norm. Its elements last, so that an update neither flickers nor scrolls. */
class Column {
  readonly key = html("div", { class: "jt-key" });
  readonly map: HTMLElement;
  readonly values: HTMLElement;
  private readonly image: HTMLImageElement;
  private readonly mark = html("i");
  private rows: number[][] = [];

  constructor(
    readonly kind: "gradient" | "update",
    private readonly ramp: string,
  ) {
    this.image = html("img", { alt: `Each layer's ${kind} norm over time` });
    this.map = html("div", { class: "jt-map" }, this.image, this.mark);
    this.values = html("ol", { "aria-label": `Each layer's ${kind} norm` });
  }

  show({ values, image, low, high }: Grid, width: number): void {
    this.rows = rowsOf<number[]>(values, width);
    this.image.src = image;
    const ramp = html("img", { src: this.ramp, alt: "to" });
    put(this.key, html("span", {}, this.kind), short(low), ramp, short(high));
  }

  read(index: number, width: number, isMarked: boolean): void {
    const cell = (value: number) =>
      html("li", { class: Number.isFinite(value) ? undefined : "jt-problem" }, decimal(value));
    put(this.values, ...this.rows.map((row) => cell(row[index] ?? NaN)));
    this.mark.hidden = !isMarked;
    this.mark.style.left = `${(100 * index) / width}%`;
    this.mark.style.width = `${100 / width}%`;
  }
}

export class NormMaps implements Reader {
  readonly element: HTMLElement;
  private readonly note = html("span", {}, "after the first steps");
  private readonly shown = html("output", { "aria-live": "off" });
  private readonly layers = html("ol", { "aria-label": "Layers" });
  private readonly columns: Column[];
  private readonly table: HTMLElement;
  private steps: number[] = [];
  private cursor?: number;

  constructor(ramp: string) {
    this.columns = [new Column("gradient", ramp), new Column("update", ramp)];
    this.table = html(
      "div",
      { class: "jt-norms", role: "group", "aria-label": "Norms by layer. Arrow keys pick a step." },
      html("div", { class: "jt-key" }, html("span", {}, "layer")),
      ...this.columns.map((it) => it.key),
      this.layers,
      ...this.columns.flatMap((it) => [it.map, it.values]),
    );
    const title = html("h4", {}, "Norms by layer");
    const heading = html("div", { class: "jt-heading" }, title, this.note, this.shown);
    this.element = html("section", {}, heading, this.table);
    follow(this.table, this);
  }

  show({ layers, steps, grids }: Norms): void {
    this.table.style.visibility = layers.length ? "" : "hidden";
    if (!layers.length) return;
    this.steps = steps;
    put(this.note, `steps ${whole(steps[0] ?? 0)} to ${whole(steps.at(-1) ?? 0)}, log scale`);
    put(this.layers, ...layers.map((layer) => html("li", { title: layer }, layer)));
    for (const column of this.columns) {
      const grid = grids[column.kind];
      if (grid) column.show(grid, steps.length);
    }
    this.read(this.cursor);
  }

  pointAt({ target, clientX }: PointerEvent): void {
    const box = (target as Element).closest(".jt-map")?.getBoundingClientRect();
    if (box) this.readAt(Math.floor(((clientX - box.left) / box.width) * this.steps.length));
    else this.leave();
  }

  moveBy(by: number): void {
    this.readAt(this.index() + by);
  }

  leave(): void {
    this.read(undefined);
  }

  private index(): number {
    return this.cursor === undefined ? this.steps.length - 1 : nearest(this.steps, this.cursor);
  }

  private readAt(index: number): void {
    this.read(this.steps[clamp(index, 0, this.steps.length - 1)]);
  }

  private read(cursor: number | undefined): void {
    this.cursor = cursor;
    const index = this.index();
    put(this.shown, `values at step ${whole(this.steps[index] ?? 0)}`);
    for (const it of this.columns) it.read(index, this.steps.length, cursor !== undefined);
  }
}
