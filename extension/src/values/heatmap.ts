/** Two axes of an array as a picture to pan and zoom, with a slider for each other axis. */

import { bar, button, html, note, problem, put, select, themed } from "../dom";
import { decimal, visible } from "../format";
import type { Host } from "../host";
import type { Axis, Source } from "../types";
import { colourScale } from "./colours";
import { type Tile, Tiles, valueAt } from "./tiles";
import { type Pair, Viewport, pair } from "./viewport";

/** The room for token labels, above and to the left. */
const MARGIN: Pair = [58, 72];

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
  private pointer?: Pair;

  constructor(
    host: Host,
    source: Source,
    private readonly axes: Axis[],
    private readonly limit: number,
    isSigned: boolean,
    private readonly tallest: number,
  ) {
    const shape = axes.map(({ size }) => size);
    const key = JSON.stringify([source.kind === "attention" || source, shape]);
    this.view = host.viewports.get(key) ?? new Viewport(shape, source.kind !== "node");
    host.viewports.set(key, this.view);
    this.tiles = new Tiles(host.kernel, source, limit, (error) =>
      error ? this.element.append(problem(error.message)) : this.draw(),
    );
    const zoom = (label: string, name: string, factor: number) =>
      button(label, () => this.zoom(factor), { "aria-label": name, title: name });
    const zooms = [
      zoom("−", "Zoom out", 0.5),
      zoom("+", "Zoom in", 2),
      zoom("Fit", "Show it all", 0),
    ];
    const ramp = html("span", { class: "jt-ramp" });
    const scale = html(
      "span",
      { class: "jt-scale" },
      decimal(isSigned ? -limit : 0),
      ramp,
      decimal(limit),
    );
    this.element.append(
      this.controls,
      this.canvas,
      bar(scale, ...zooms),
      html("div", { class: "jt-reading" }, this.readout, this.caption),
    );
    this.listen();
    this.showControls();
    themed(this.canvas, () => {
      const stops = [-1, -0.5, 0, 0.5, 1]
        .slice(isSigned ? 0 : 2)
        .map((it) => `rgb(${colourScale(1)(it).join(" ")})`);
      ramp.style.background = `linear-gradient(to right, ${stops.join()})`;
      this.tiles.repaint();
      this.draw();
    });
    new ResizeObserver(() => requestAnimationFrame(() => this.draw())).observe(this.controls);
  }

  private get margin(): Pair {
    return pair((side) => (this.axes[this.view.axes[1 - side] ?? -1]?.labels ? MARGIN[side] : 0));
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
    const { canvas, view, margin } = this;
    const width = this.element.clientWidth;
    const pen = canvas.getContext("2d");
    if (!width || !pen) return;
    view.room = [this.tallest, width - margin[1]];
    view.pan([0, 0]);
    const tiles = this.tiles.inView(view);
    this.canvas.ariaBusy = String(!tiles.length);
    if (!tiles.length && this.drawn.length) return; // better the last picture than a blank flash
    this.drawn = tiles;

    const { cell, origin, sizes } = view;
    const height = margin[0] + Math.ceil(Math.min(this.tallest, sizes[0] * cell[0]));
    canvas.style.height = `${height}px`;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `11px ${getComputedStyle(canvas).fontFamily}`;
    pen.textBaseline = "middle";
    const pixel = (side: 0 | 1, at: number) =>
      Math.round(margin[side] + (Math.min(at, sizes[side]) - origin[side]) * cell[side]);
    this.drawLabels(pen, pixel);
    pen.rect(margin[1], margin[0], width, height);
    pen.clip();
    pen.imageSmoothingEnabled = false;
    for (const { picture, start, stride } of tiles) {
      const [y, x] = pair((side) => pixel(side, start[side]));
      const [bottom, right] = pair((side) =>
        pixel(side, start[side] + stride[side] * (side ? picture.width : picture.height)),
      );
      pen.drawImage(picture, x, y, right - x, bottom - y);
    }
    if (cell[1] >= 44 && cell[0] >= 14) this.drawNumbers(pen, pixel);
    this.caption.textContent = this.describe();
    this.read();
  }

  private drawLabels(
    pen: CanvasRenderingContext2D,
    pixel: (side: 0 | 1, at: number) => number,
  ): void {
    pen.fillStyle = getComputedStyle(this.canvas).color;
    for (const side of [0, 1] as const) {
      const labels = this.axes[this.view.axes[side]]?.labels ?? [];
      const [[first, stop], every] = [this.view.span(side), Math.ceil(11 / this.view.cell[side])];
      for (let at = first; at < Math.min(stop, labels.length); at += every) {
        const [text, along] = [visible(labels[at] ?? "").slice(0, 12), pixel(side, at + 0.5)];
        pen.save();
        pen.translate(side ? along : MARGIN[1] - 5, side ? MARGIN[0] - 5 : along);
        pen.rotate(side ? -Math.PI / 2 : 0);
        pen.textAlign = side ? "left" : "right";
        pen.fillText(text, 0, 0, (side ? MARGIN[0] : MARGIN[1]) - 6);
        pen.restore();
      }
    }
  }

  private drawNumbers(
    pen: CanvasRenderingContext2D,
    pixel: (side: 0 | 1, at: number) => number,
  ): void {
    const [down, across, colour] = [this.view.span(0), this.view.span(1), colourScale(this.limit)];
    pen.textAlign = "center";
    for (let row = down[0]; row < down[1]; row++) {
      for (let column = across[0]; column < across[1]; column++) {
        const value = valueAt(this.drawn, [row, column])?.value;
        if (value === undefined) continue;
        pen.fillStyle = colour(value)[1] > 125 ? "#111" : "#fff";
        pen.fillText(
          decimal(value),
          pixel(1, column + 0.5),
          pixel(0, row + 0.5),
          this.view.cell[1] - 4,
        );
      }
    }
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
    const { value } = found;
    const exact = Number.isFinite(value)
      ? String(Number.isSafeInteger(value) ? value : Number(value.toPrecision(6)))
      : decimal(value);
    put(this.readout, `${where.join(", ")}: `, html("b", {}, exact));
  }
}
