/** Shows two axes of an array as a picture to pan and zoom, with a slider for each other axis. */

import type { ExplorerContext } from "../context";
import { button, dropDown, errorNote, html, note, setChildren, toolbar } from "../dom";
import { formatToken } from "../format";
import type { ArraySource, AxisData, NonFiniteKind } from "../protocol";
import { paintWithTheme } from "../theme";
import { ColourControls } from "./colour_controls";
import { scaleFromZero } from "./colours";
import { drawHeatmap, labelMargins } from "./drawing";
import type { ReadableSummary } from "./statistics";
import { Ticks } from "./ticks";
import { type Tile, TileCache, valueAt } from "./tiles";
import { ACROSS, DOWN, type Direction, type Pair, Viewport, pair } from "./viewport";

const PAN_KEYS: Record<string, Pair> = {
  ArrowUp: [-40, 0],
  ArrowDown: [40, 0],
  ArrowLeft: [0, -40],
  ArrowRight: [0, 40],
};
const ZOOM_KEYS: Record<string, number> = { "+": 2, "=": 2, "-": 0.5 };

/** Writes a position along an axis, with its label if it has one, as in "position 3 cat". */
function describePosition({ name, labels }: AxisData, position: number): string {
  if (!labels) return `${name} ${position}`;
  return `${name} ${position} ${formatToken(labels[position] ?? "")}`;
}

export class Heatmap {
  readonly element = html("div", { class: "jt-heatmap" });
  private readonly canvas = html("canvas", {
    tabindex: 0,
    role: "img",
    "aria-label": "Heatmap",
    height: 1,
  });
  private readonly axisControls = html("div");
  private readonly caption = note();
  private readonly readout = html("output", { "aria-label": "Value under the pointer" });
  private readonly view: Viewport;
  private readonly tileCache: TileCache;
  private readonly colours: ColourControls;
  private readonly rowTicks = new Ticks(DOWN);
  private readonly columnTicks = new Ticks(ACROSS);
  private drawnTiles: Tile[] = [];
  /** Where the pointer is, in pixels from the first cell's corner. */
  private pointer?: Pair;
  /** The cell that the user has jumped to. Its value is shown until the pointer comes. */
  private foundCell?: Pair;
  private width = 0;

  constructor(
    private readonly explorer: ExplorerContext,
    private readonly source: ArraySource,
    private readonly axes: AxisData[],
    summary: ReadableSummary,
    private readonly maxHeight: number,
  ) {
    const isAttention = source.kind === "attention";
    const shape = axes.map(({ size }) => size);
    // All attention heads share one viewport, so the view stays put from one head to the next.
    const viewName = JSON.stringify([isAttention ? "attention" : source, shape]);
    const { nan, inf } = summary.statistics;
    const startsFitted = source.kind !== "node" || nan + inf > 0;
    this.view = explorer.viewports.get(viewName) ?? new Viewport(shape, startsFitted);
    explorer.viewports.set(viewName, this.view);
    const fixedScale = isAttention ? scaleFromZero(1) : undefined;
    this.colours = new ColourControls(summary, this.view, fixedScale, () => this.repaint());
    this.tileCache = new TileCache(explorer.kernel, source, this.colours.scale, (error) => {
      if (error) this.element.append(errorNote(error.message));
      else this.draw();
    });

    const zoomButton = (label: string, name: string, factor: number) =>
      button(label, () => this.zoom(factor), { "aria-label": name, title: name });
    const tools = toolbar(
      zoomButton("−", "Zoom out", 0.5),
      zoomButton("+", "Zoom in", 2),
      zoomButton("Fit", "Show it all", 0),
      nan > 0 && this.findButton("nan"),
      inf > 0 && this.findButton("inf"),
    );
    const textBelow = html("div", { class: "jt-reading" }, this.readout, this.caption);
    const plotParts = [this.rowTicks.element, this.canvas, this.columnTicks.element];
    const plot = html("div", { class: "jt-plot" }, ...plotParts);
    const controls = html("div", { class: "jt-plot-controls" }, this.colours.element, tools);
    this.element.append(this.axisControls, plot, controls, textBelow);
    this.listenToPointer();
    this.canvas.addEventListener("keydown", (event) => this.onKey(event));
    this.showAxisControls();
    paintWithTheme(this.canvas, () => this.repaint());
    new ResizeObserver(() => requestAnimationFrame(() => this.draw())).observe(this.axisControls);
  }

  private get margins(): Pair {
    return labelMargins(this.view, this.axes);
  }

  /** Returns a button that goes to the first NaN or infinity, and then to each next one. */
  private findButton(kind: NonFiniteKind): HTMLElement {
    let after: number[] | null = null;
    const goToNext = async () => {
      after = await this.explorer.kernel.ask("locate", { source: this.source, kind, after });
      const index = after;
      if (!index) return;
      this.view.goTo(index);
      this.showAxisControls();
      this.draw();
      this.foundCell = pair((direction) => index[this.view.axes[direction]] ?? 0);
      this.showValueUnderPointer();
    };
    const showError = (error: Error) => this.element.append(errorNote(error.message));
    return button(`Find ${kind}`, () => goToNext().catch(showError));
  }

  /** Shows a slider for each hidden axis, and lists that choose the two axes that are drawn. */
  private showAxisControls(): void {
    const { view, axes } = this;
    const names = axes.map(({ name }) => name);
    const axisChooser = (direction: Direction, label: string) =>
      dropDown(label, names, view.axes[direction], (axis) => {
        view.chooseAxis(direction, axis);
        this.foundCell = undefined;
        this.showAxisControls();
        this.draw();
      });
    const choosers =
      axes.length > 2 &&
      toolbar("↓", axisChooser(DOWN, "Axis down"), "→", axisChooser(ACROSS, "Axis across"));
    const sliders = axes.map(
      (axis, axisIndex) => !view.axes.includes(axisIndex) && this.slider(axis, axisIndex),
    );
    setChildren(this.axisControls, ...sliders, choosers);
  }

  private slider(axis: AxisData, axisIndex: number): HTMLElement {
    const value = this.view.index[axisIndex] ?? 0;
    const label = html("span", {}, describePosition(axis, value));
    const input = html("input", {
      type: "range",
      max: axis.size - 1,
      value,
      "aria-label": axis.name,
    });
    input.addEventListener("input", () => {
      this.view.index[axisIndex] = input.valueAsNumber;
      label.textContent = describePosition(axis, input.valueAsNumber);
      this.draw();
    });
    return html("label", { class: "jt-slider" }, label, input);
  }

  private listenToPointer(): void {
    const { canvas, view } = this;
    const positionOf = (event: MouseEvent): Pair => [
      event.offsetY - this.margins[DOWN],
      event.offsetX - this.margins[ACROSS],
    ];
    canvas.addEventListener("pointerdown", (event) => canvas.setPointerCapture(event.pointerId));
    canvas.addEventListener("pointermove", (event) => {
      const before = this.pointer;
      const now = positionOf(event);
      this.pointer = now;
      this.foundCell = undefined;
      const isDragging = canvas.hasPointerCapture(event.pointerId);
      if (!before || !isDragging) return this.showValueUnderPointer();
      view.pan(pair((direction) => before[direction] - now[direction]));
      this.draw();
    });
    canvas.addEventListener("pointerleave", () => {
      this.pointer = undefined;
      this.showValueUnderPointer();
    });
    canvas.addEventListener("dblclick", (event) => this.zoom(2, positionOf(event)));
    canvas.addEventListener("wheel", (event) => {
      if (!event.ctrlKey && !event.metaKey) return; // the wheel alone scrolls the notebook
      event.preventDefault();
      this.zoom(Math.exp(-Math.sign(event.deltaY) * 0.25), positionOf(event));
    });
  }

  private onKey(event: KeyboardEvent): void {
    const pixels = PAN_KEYS[event.key];
    const factor = ZOOM_KEYS[event.key];
    if (!pixels && !factor) return;
    event.preventDefault();
    if (pixels) this.view.pan(pixels);
    this.zoom(factor ?? 1);
  }

  private zoom(factor: number, fixedPixel?: Pair): void {
    this.view.zoom(factor, fixedPixel);
    this.foundCell = undefined;
    this.draw();
  }

  private repaint(): void {
    this.tileCache.repaint(this.colours.scale);
    this.draw();
  }

  private draw(): void {
    const { canvas, view } = this;
    // While the theme changes, JupyterLab hides the page, and the width reads as zero.
    this.width = this.element.clientWidth || this.width;
    if (!this.width) return;
    const ticksWidth = this.rowTicks.fit(this.axes[view.axes[DOWN]]);
    this.columnTicks.fit(this.axes[view.axes[ACROSS]]);
    view.area = [this.maxHeight, this.width - ticksWidth - this.margins[ACROSS]];
    view.pan([0, 0]); // a larger area may have moved the view past the plane's edge
    const tiles = this.tileCache.tilesInView(view);
    canvas.ariaBusy = String(tiles.length === 0);
    // Until the first new tile arrives, the old picture stays. A blank one would flash.
    if (tiles.length === 0 && this.drawnTiles.length > 0) return;
    this.drawnTiles = tiles;
    drawHeatmap(canvas, view, this.axes, tiles, this.colours.scale);
    this.rowTicks.draw(view, this.margins[DOWN]);
    this.columnTicks.draw(view, this.margins[ACROSS]);
    this.caption.textContent = this.describeView();
    this.showValueUnderPointer();
  }

  /** Writes which cells are in view, as in "position ↓ 0–63 of 512 · drag to pan". */
  private describeView(): string {
    const { view } = this;
    const phrases = [];
    let canPan = false;
    for (const direction of [DOWN, ACROSS] as const) {
      const axis = this.axes[view.axes[direction]];
      if (!axis) continue;
      const [first, stop] = view.visibleRange(direction);
      const stride = view.plane.stride[direction];
      let phrase = `${axis.name} ${direction === DOWN ? "↓" : "→"} ${first}–${stop - 1}`;
      if (stop - first < axis.size) {
        phrase += ` of ${axis.size}`;
        canPan = true;
      }
      if (stride > 1) phrase += `, 1 in ${stride}`;
      phrases.push(phrase);
    }
    if (canPan) phrases.push("drag to pan");
    return phrases.join(" · ");
  }

  private cellUnderPointer(): Pair | undefined {
    const { view, pointer } = this;
    if (!pointer || Math.min(...pointer) < 0) return undefined;
    return pair(
      (direction) => view.origin[direction] + pointer[direction] / view.cellSize[direction],
    );
  }

  /** Shows the value under the pointer in place of the caption, if there is one. */
  private showValueUnderPointer(): void {
    const { view } = this;
    const cell = this.cellUnderPointer() ?? this.foundCell;
    const found = cell && valueAt(this.drawnTiles, cell);
    this.caption.hidden = Boolean(found);
    if (!found) return setChildren(this.readout);
    const positions = this.axes.map((axis, axisIndex) => {
      const positionInPlane = found.cell[view.axes.indexOf(axisIndex)];
      return describePosition(axis, positionInPlane ?? view.index[axisIndex] ?? 0);
    });
    setChildren(this.readout, `${positions.join(", ")}: `, html("b", {}, found.exactText));
  }
}
