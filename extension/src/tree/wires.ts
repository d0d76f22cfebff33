/** Draws a wire from every request to its handler, in a gutter beside the rows. */

import { svg } from "../dom";
import { plural } from "../format";
import type { WireData } from "../protocol";
import { handlerGlyph, requestGlyph } from "./glyphs";
import { type Line, type Outline, unhandledCount } from "./outline";

export const ROW_HEIGHT = 25;
export const INDENT = 16;
const LANE = 22;

const middle = (index: number) => (index + 0.5) * ROW_HEIGHT;
const laneX = (lane: number) => 16 + lane * LANE;

/** A folded row stands in for the requests inside it. An open one leaves them to its children. */
function shownWires({ row, isOpen }: Line): WireData[] {
  const wires = isOpen && row.role !== "request" ? [] : (row.wires ?? []);
  return wires.filter(({ handler }) => handler !== row.id);
}

/** The line that runs down from a handler, past all of its requests. */
interface Trunk {
  lane: number;
  effect: string;
  top: number;
  bottom: number;
  /** How far down it is lit, or shown as shadowed. */
  lit?: number;
  shadowed?: number;
}

export class Wiring {
  readonly gutter: number;
  private readonly trunks = new Map<string, Trunk>();
  private readonly spare: number;

  constructor(
    private readonly lines: Line[],
    outline: Outline,
    private readonly picked: Set<string>,
  ) {
    let lanes = 0;
    lines.forEach((line, index) => {
      const { row } = line;
      if (row.role === "handler") {
        // Each handler runs one lane to the right of the handlers around it.
        let above = line.parent;
        while (above && above.row.role !== "handler") above = above.parent;
        const lane = above ? (this.trunks.get(above.row.id)?.lane ?? 0) + 1 : 0;
        this.trunks.set(row.id, { lane, effect: row.effect ?? "", top: index, bottom: index });
        lanes = Math.max(lanes, lane + 1);
      }
      for (const wire of shownWires(line)) {
        const trunk = wire.handler === null ? undefined : this.trunks.get(wire.handler);
        if (trunk) trunk.bottom = index;
        if (trunk && this.isLit(line, wire)) trunk.lit = index;
      }
      for (const id of picked.has(row.id) ? (row.shadowedHandlers ?? []) : []) {
        const trunk = this.trunks.get(id);
        if (trunk) trunk.shadowed = index;
      }
    });
    this.spare = lanes;
    this.gutter = 6 + (lanes + (unhandledCount(outline.root) ? 1 : 0)) * LANE;
  }

  /** How a row takes part in what is picked: as the handler, as one it shadows, or as served. */
  lightOn(line: Line): string | undefined {
    if (this.picked.has(line.row.id)) return undefined;
    const trunk = this.trunks.get(line.row.id);
    if (trunk?.lit !== undefined) return "handler";
    if (trunk?.shadowed !== undefined) return "shadowed";
    return shownWires(line).some((wire) => this.isLit(line, wire)) ? "served" : undefined;
  }

  /** The wires beside the lines from `first` up to `last`. */
  draw(first: number, last: number): SVGElement {
    const [strokes, marks] = [svg("g"), svg("g")];
    const clip = (index: number) => middle(Math.min(Math.max(index, first - 1), last) - first);
    for (const [id, { lane, effect, top, ...ends }] of this.trunks) {
      for (const [kind, end] of [
        ["trunk", ends.bottom],
        ["shadow", ends.shadowed],
        ["lit", ends.lit],
      ] as const) {
        if (end === undefined || end < first || top >= last) continue;
        const d = `M${laneX(lane)} ${clip(top)}V${clip(end)}`;
        strokes.append(
          svg("path", { class: `jt-${kind}`, d, "data-effect": effect, "data-to": id }),
        );
      }
    }
    this.lines
      .slice(first, last)
      .forEach((line, index) => this.drawLine(line, middle(index), strokes, marks));
    const [top, height] = [first * ROW_HEIGHT, (last - first) * ROW_HEIGHT];
    const attributes = { class: "jt-wires", "aria-hidden": true, width: "100%", height };
    return svg("svg", { ...attributes, style: `top:${top}px` }, strokes, marks);
  }

  private isLit({ row }: Line, { handler }: WireData): boolean {
    return this.picked.has(row.id) || (handler !== null && this.picked.has(handler));
  }

  private drawLine(line: Line, y: number, strokes: SVGElement, marks: SVGElement): void {
    const { row, depth } = line;
    const end = this.gutter + depth * INDENT + (row.childCount ? 1 : 12);
    const at = (x: number) => ({ transform: `translate(${x} ${y})` });
    const own = this.trunks.get(row.id);
    if (own) {
      const [x, effect] = [laneX(own.lane), { "data-effect": own.effect }];
      strokes.append(svg("path", { class: "jt-stem", d: `M${x} ${y}H${end}`, ...effect }));
      marks.append(
        svg("g", { class: "jt-handler", ...at(x), ...effect }, ...handlerGlyph(own.effect)),
      );
    }
    for (const id of this.picked.has(row.id) ? (row.shadowedHandlers ?? []) : []) {
      const d = `M${laneX(this.trunks.get(id)?.lane ?? 0)} ${y}H${end}`;
      strokes.append(svg("path", { class: "jt-shadow", d, "data-effect": row.effect }));
    }
    const wires = shownWires(line);
    wires.forEach((wire, order) => {
      const { handler, effect, count } = wire;
      const level = y + 4 * (order - (wires.length - 1) / 2); // side by side, not on top of each other
      const x = laneX(handler === null ? this.spare : (this.trunks.get(handler)?.lane ?? 0));
      const kind = handler === null ? "unhandled" : effect;
      const shared = {
        "data-effect": kind,
        "data-from": row.id,
        "data-to": handler ?? undefined,
        "data-lit": this.isLit(line, wire) || undefined,
      };
      const title =
        handler === null
          ? `${plural(unhandledCount(row), "request")} with no handler`
          : plural(count, `${effect} request`);
      const text = handler === null ? "!" : count > 99 ? "+" : count > 1 ? String(count) : "•";
      strokes.append(svg("path", { class: "jt-wire", d: `M${x} ${level}H${end}`, ...shared }));
      const glyph = [svg("title", {}, title), ...requestGlyph(kind, text)];
      marks.append(svg("g", { class: "jt-request jt-glyph", ...at(x), ...shared }, ...glyph));
    });
  }
}
