/**
 * Draws a wire from every request to its handler, in a gutter to the left of the rows.
 *
 * The gutter is divided into lanes. Each handler has a trunk, which is a vertical line in one lane.
 * The wire of a request is a horizontal line from its row to that trunk.
 */

import { svg } from "../dom";
import { counted } from "../format";
import type { WireData } from "../protocol";
import { handlerGlyph, requestGlyph } from "./glyphs";
import { type Outline, type VisibleRow, unhandledCount } from "./outline";

export const ROW_HEIGHT = 25;
export const INDENT = 16;
const LANE_WIDTH = 22;
const GAP_BETWEEN_WIRES = 4;

const middleOfRow = (index: number) => (index + 0.5) * ROW_HEIGHT;
const middleOfLane = (lane: number) => 16 + lane * LANE_WIDTH;

/** The line that runs down from a handler, past all of its requests. Its ends are row indices. */
interface Trunk {
  lane: number;
  effect: string;
  top: number;
  bottom: number;
  /** Where its highlighted part ends, if the handler or one of its requests is picked. */
  highlightedTo?: number;
  /** Where its shadowed part ends, if a picked request is answered by a nearer handler. */
  shadowedTo?: number;
}

/** The two groups of a drawing. The glyphs lie on top of all the lines. */
interface Layers {
  lines: SVGElement;
  glyphs: SVGElement;
}

/** Returns the wires that start at a row. A folded row has those of all the requests inside it. */
function wiresFrom({ row, isOpen }: VisibleRow): WireData[] {
  if (isOpen && row.role !== "request") return [];
  return (row.wires ?? []).filter(({ handler }) => handler !== row.id);
}

/** Returns the text inside a request's glyph, which has room for two characters. */
function glyphText({ handler, count }: WireData): string {
  if (handler === null) return "!";
  if (count > 99) return "+";
  return count > 1 ? String(count) : "•";
}

export class WireDrawing {
  readonly gutterWidth: number;
  /** Each handler's trunk, by the id of the handler's row. */
  private readonly trunks = new Map<string, Trunk>();
  /** The lane after all the trunks. Requests that have no handler end there. */
  private unhandledLane = 0;

  constructor(
    private readonly visibleRows: VisibleRow[],
    outline: Outline,
    private readonly picked: Set<string>,
  ) {
    visibleRows.forEach((visibleRow, index) => {
      if (visibleRow.row.role === "handler") this.startTrunk(visibleRow, index);
      this.extendTrunksTo(visibleRow, index);
    });
    const laneCount = this.unhandledLane + (unhandledCount(outline.root) > 0 ? 1 : 0);
    this.gutterWidth = 6 + laneCount * LANE_WIDTH;
  }

  /** Says how a row is connected to the picked ones, or returns undefined if it is not. */
  highlightOf(visibleRow: VisibleRow): "handler" | "shadowed" | "served" | undefined {
    const { id } = visibleRow.row;
    if (this.picked.has(id)) return undefined;
    const trunk = this.trunks.get(id);
    if (trunk?.highlightedTo !== undefined) return "handler";
    if (trunk?.shadowedTo !== undefined) return "shadowed";
    const isServed = wiresFrom(visibleRow).some((wire) => this.isHighlighted(visibleRow, wire));
    return isServed ? "served" : undefined;
  }

  /** Returns the drawing for the rows from `first` up to, but not including, `stop`. */
  draw(first: number, stop: number): SVGElement {
    const layers = { lines: svg("g"), glyphs: svg("g") };
    for (const [id, trunk] of this.trunks) this.drawTrunk(id, trunk, first, stop, layers);
    this.visibleRows.slice(first, stop).forEach((visibleRow, index) => {
      this.drawBesideRow(visibleRow, middleOfRow(index), layers);
    });
    const attributes = {
      class: "jt-wires",
      "aria-hidden": true,
      width: "100%",
      height: (stop - first) * ROW_HEIGHT,
      style: `top:${first * ROW_HEIGHT}px`,
    };
    return svg("svg", attributes, layers.lines, layers.glyphs);
  }

  /** Gives a handler the lane to the right of the nearest handler around it. */
  private startTrunk({ row, parent }: VisibleRow, index: number): void {
    let outer = parent;
    while (outer && outer.row.role !== "handler") outer = outer.parent;
    const lane = outer ? this.laneOf(outer.row.id) + 1 : 0;
    this.trunks.set(row.id, { lane, effect: row.effect ?? "", top: index, bottom: index });
    this.unhandledLane = Math.max(this.unhandledLane, lane + 1);
  }

  private extendTrunksTo(visibleRow: VisibleRow, index: number): void {
    for (const wire of wiresFrom(visibleRow)) {
      const trunk = wire.handler === null ? undefined : this.trunks.get(wire.handler);
      if (!trunk) continue;
      trunk.bottom = index;
      if (this.isHighlighted(visibleRow, wire)) trunk.highlightedTo = index;
    }
    for (const id of this.shadowedHandlersShown(visibleRow)) {
      const trunk = this.trunks.get(id);
      if (trunk) trunk.shadowedTo = index;
    }
  }

  private laneOf(handlerId: string | null): number {
    if (handlerId === null) return this.unhandledLane;
    return this.trunks.get(handlerId)?.lane ?? 0;
  }

  private isHighlighted({ row }: VisibleRow, { handler }: WireData): boolean {
    return this.picked.has(row.id) || (handler !== null && this.picked.has(handler));
  }

  private shadowedHandlersShown({ row }: VisibleRow): string[] {
    return this.picked.has(row.id) ? (row.shadowedHandlers ?? []) : [];
  }

  private drawTrunk(id: string, trunk: Trunk, first: number, stop: number, layers: Layers): void {
    if (trunk.top >= stop) return;
    // A trunk is cut off one row outside the drawn rows.
    const heightOf = (index: number) =>
      middleOfRow(Math.min(Math.max(index, first - 1), stop) - first);
    const ends = {
      "jt-trunk": trunk.bottom,
      "jt-shadow": trunk.shadowedTo,
      "jt-lit": trunk.highlightedTo,
    };
    for (const [className, end] of Object.entries(ends)) {
      if (end === undefined || end < first) continue;
      const path = `M${middleOfLane(trunk.lane)} ${heightOf(trunk.top)}V${heightOf(end)}`;
      const attributes = { class: className, d: path, "data-effect": trunk.effect, "data-to": id };
      layers.lines.append(svg("path", attributes));
    }
  }

  /** Draws the horizontal lines and the glyphs of one row, whose middle is at the height `y`. */
  private drawBesideRow(visibleRow: VisibleRow, y: number, { lines, glyphs }: Layers): void {
    const { row, depth } = visibleRow;
    const rowStart = this.gutterWidth + depth * INDENT + (row.childCount ? 1 : 12);
    const pathFrom = (lane: number, height = y) => `M${middleOfLane(lane)} ${height}H${rowStart}`;
    const placedIn = (lane: number) => ({ transform: `translate(${middleOfLane(lane)} ${y})` });

    const ownTrunk = this.trunks.get(row.id);
    if (ownTrunk) {
      const { lane, effect } = ownTrunk;
      const attributes = { class: "jt-handler", ...placedIn(lane), "data-effect": effect };
      lines.append(svg("path", { class: "jt-stem", d: pathFrom(lane), "data-effect": effect }));
      glyphs.append(svg("g", attributes, ...handlerGlyph(effect)));
    }

    for (const id of this.shadowedHandlersShown(visibleRow)) {
      const path = pathFrom(this.laneOf(id));
      lines.append(svg("path", { class: "jt-shadow", d: path, "data-effect": row.effect }));
    }

    const wires = wiresFrom(visibleRow);
    wires.forEach((wire, index) => {
      const lane = this.laneOf(wire.handler);
      const height = y + GAP_BETWEEN_WIRES * (index - (wires.length - 1) / 2);
      const effect = wire.handler === null ? "unhandled" : wire.effect;
      const data = {
        "data-effect": effect,
        "data-from": row.id,
        "data-to": wire.handler ?? undefined,
        "data-lit": this.isHighlighted(visibleRow, wire) || undefined,
      };
      const tooltip =
        wire.handler === null
          ? `${counted(unhandledCount(row), "request")} with no handler`
          : counted(wire.count, `${effect} request`);
      const glyph = [svg("title", {}, tooltip), ...requestGlyph(effect, glyphText(wire))];
      lines.append(svg("path", { class: "jt-wire", d: pathFrom(lane, height), ...data }));
      glyphs.append(
        svg("g", { class: "jt-request jt-glyph", ...placedIn(lane), ...data }, ...glyph),
      );
    });
  }
}
