/** Two axes of an array as a picture to pan and zoom, with a slider for each other axis. */

import { bar, button, html, note, problem, put, select, themed } from "../dom";
import { exact, visible } from "../format";
import type { Host } from "../host";
import type { ArraySource, ArrayStatistics, AxisData } from "../protocol";
import { type Scale, key, scaleOf, upTo } from "./colours";
import { drawTiles, marginOf } from "./drawing";
import { type Tile, Tiles, valueAt } from "./tiles";
import { type Pair, Viewport, pair } from "./viewport";

export class Heatmap {
  readonly element = html("div", { class: "jt-heatmap" });
  private readonly canvas = html("canvas", {
    tabindex: 0,
    role: "img",
    "aria-label": "Heatmap",
    height: 1,
  });
  private readonly controls = html("div");
  private readonly caption = note();
  private readonly readout = html("output", { "aria-label": "Value under the pointer" });
  private readonly view: Viewport;
  private readonly tiles: Tiles;
  private drawn: Tile[] = [];
  private readonly scale: Scale;
  private pointer?: Pair;
  private width = 0;

  constructor(
    host: Host,
    source: ArraySource,
    private readonly axes: AxisData[],
    statistics: ArrayStatistics,
    private readonly tallest: number,
  ) {
    const shape = axes.map(({ size }) => size);
    const name = JSON.stringify([source.kind === "attention" || source, shape]);
    this.view = host.viewports.get(name) ?? new Viewport(shape, source.kind !== "node");
    host.viewports.set(name, this.view);
    this.scale = source.kind === "attention" ? upTo(1) : scaleOf(statistics);
    this.tiles = new Tiles(host.kernel, source, this.scale, (error) =>
      error ? this.element.append(problem(error.message)) : this.draw(),
    );
    const zoom = (label: string, name: string, factor: number) =>
      button(label, () => this.zoom(factor), { "aria-label": name, title: name });
    const zooms = [
      zoom("−", "Zoom out", 0.5),
      zoom("+", "Zoom in", 2),
      zoom("Fit", "Show it all", 0),
    ];
    this.element.append(
      this.controls,
      this.canvas,
      bar(key(this.scale, statistics), ...zooms),
      html("div", { class: "jt-reading" }, this.readout, this.caption),
    );
    this.listen();
    this.showControls();
    themed(this.canvas, () => {
      this.tiles.repaint();
      this.draw();
    });
    new ResizeObserver(() => requestAnimationFrame(() => this.draw())).observe(this.controls);
  }

  private get margin(): Pair {
    return marginOf(this.view, this.axes);
  }

  private showControls(): void {
    const { view, axes } = this;
    const names = axes.map(({ name }) => name);
    const chooser = (side: 0 | 1) =>
      select(side ? "Axis across" : "Axis down", names, view.axes[side], (axis) => {
        view.choose(side, axis);
        this.showControls();
        this.draw();
      });
    const sliders = axes.map(({ name, size, labels }, axis) => {
      const says = (at = 0) => `${name} ${at}${labels ? ` ${visible(labels[at] ?? "")}` : ""}`;
      const label = html("span", {}, says(view.index[axis]));
      const input = html("input", {
        type: "range",
        max: size - 1,
        value: view.index[axis],
        "aria-label": name,
      });
      input.addEventListener("input", () => {
        label.textContent = says((view.index[axis] = input.valueAsNumber));
        this.draw();
      });
      return !view.axes.includes(axis) && html("label", { class: "jt-slider" }, label, input);
    });
    put(this.controls, ...sliders, axes.length > 2 && bar("↓", chooser(0), "→", chooser(1)));
  }

  private listen(): void {
    const { canvas, view } = this;
    const position = (event: MouseEvent): Pair => [
      event.offsetY - this.margin[0],
      event.offsetX - this.margin[1],
    ];
    canvas.addEventListener("pointerdown", (event) => canvas.setPointerCapture(event.pointerId));
    canvas.addEventListener("pointermove", (event) => {
      const [last, now] = [this.pointer, (this.pointer = position(event))];
      if (!last || !canvas.hasPointerCapture(event.pointerId)) return this.read();
      view.pan(pair((side) => last[side] - now[side]));
      this.draw();
    });
    canvas.addEventListener("pointerleave", () => {
      this.pointer = undefined;
      this.read();
    });
    canvas.addEventListener("dblclick", (event) => this.zoom(2, position(event)));
    canvas.addEventListener("wheel", (event) => {
      if (!event.ctrlKey && !event.metaKey) return; // the wheel alone scrolls the notebook
      event.preventDefault();
      this.zoom(Math.exp(-Math.sign(event.deltaY) * 0.25), position(event));
    });
    canvas.addEventListener("keydown", (event) => {
      const arrows: Record<string, Pair> = {
        ArrowUp: [-40, 0],
        ArrowDown: [40, 0],
        ArrowLeft: [0, -40],
        ArrowRight: [0, 40],
      };
      const [step, factor] = [arrows[event.key], { "+": 2, "=": 2, "-": 0.5 }[event.key]];
      if (!step && !factor) return;
      event.preventDefault();
      if (step) view.pan(step);
      this.zoom(factor ?? 1);
    });
  }

  private zoom(factor: number, at?: Pair): void {
    this.view.scale(factor, at);
    this.draw();
  }

  private draw(): void {
    const { canvas, view } = this;
    // While the theme flips, JupyterLab hides the page, and the width reads as zero.
    this.width = this.element.clientWidth || this.width;
    if (!this.width) return;
    view.room = [this.tallest, this.width - this.margin[1]];
    view.pan([0, 0]);
    const tiles = this.tiles.inView(view);
    canvas.ariaBusy = String(!tiles.length);
    if (!tiles.length && this.drawn.length) return; // better the last picture than a blank flash
    drawTiles(canvas, view, this.axes, (this.drawn = tiles), this.scale);
    this.caption.textContent = this.describe();
    this.read();
  }

  private describe(): string {
    const { view } = this;
    const sides = ([0, 1] as const).flatMap((side) => {
      const [axis, [first, stop], stride] = [
        this.axes[view.axes[side]],
        view.span(side),
        view.plane.stride[side],
      ];
      if (!axis) return [];
      const of = stop - first < axis.size ? ` of ${axis.size}` : "";
      return `${axis.name} ${"↓→"[side]} ${first}–${stop - 1}${of}${stride > 1 ? `, 1 in ${stride}` : ""}`;
    });
    return [...sides, ...(sides.some((it) => it.includes(" of ")) ? ["drag to pan"] : [])].join(
      " · ",
    );
  }

  private read(): void {
    const { view, pointer } = this;
    const cell =
      pointer &&
      Math.min(...pointer) >= 0 &&
      pair((side) => view.origin[side] + pointer[side] / view.cell[side]);
    const found = cell && valueAt(this.drawn, cell);
    this.caption.hidden = Boolean(found);
    if (!found) return put(this.readout);
    const where = this.axes.map(({ name, labels }, axis) => {
      const at = found.at[view.axes.indexOf(axis)] ?? view.index[axis] ?? 0;
      return `${name} ${at}${labels ? ` ${visible(labels[at] ?? "")}` : ""}`;
    });
    put(this.readout, `${where.join(", ")}: `, html("b", {}, exact(found.value)));
  }
}
