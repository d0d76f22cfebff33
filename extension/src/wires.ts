/** Draws a wire from every request to its handler, in a gutter beside the rows. */

import { svg } from "./dom";
import { plural } from "./format";
import { type Line, unhandledCount } from "./outline";

export const ROW_HEIGHT = 25;
export const INDENT = 16;
const LANE = 22;

const middle = (index: number) => (index + 0.5) * ROW_HEIGHT;
const laneX = (lane: number) => 15 + lane * LANE;

/** A folded row stands in for the requests inside it. An open one leaves them to its children. */
const shownWires = ({ row, isOpen }: Line) => (isOpen && row.role !== "request" ? [] : row.wires);

/** Each handler runs one lane to the right of the handlers around it. */
function assignLanes(lines: Line[]): Map<string, number> {
  const lanes = new Map<string, number>();
  for (const line of lines) {
    if (line.row.role !== "handler") continue;
    let above = line.parent;
    while (above && !lanes.has(above.row.id)) above = above.parent;
    lanes.set(line.row.id, above ? (lanes.get(above.row.id) ?? 0) + 1 : 0);
  }
  return lanes;
}

export function drawWires(
  lines: Line[],
  picked: string[],
): { picture: SVGElement; gutter: number } {
  const lanes = assignLanes(lines);
  const spare = Math.max(-1, ...lanes.values()) + 1;
  const hasUnhandled = lines[0]?.row.wires.some(([handler]) => handler === null);
  const gutter = 6 + (spare + (hasUnhandled ? 1 : 0)) * LANE;
  const indexOf = new Map(lines.map((line, index) => [line.row.id, index]));
  const [strokes, marks] = [svg("g"), svg("g")];

  const arm = ({ row, depth }: Line, y: number) =>
    `V${y}H${gutter + depth * INDENT + (row.children.length ? 1 : 12)}`;

  lines.forEach((line, index) => {
    const { row } = line;
    const y = middle(index);
    const lane = lanes.get(row.id);
    if (lane !== undefined) {
      const [x, effect] = [laneX(lane), { "data-effect": row.effect ?? undefined }];
      strokes.append(svg("path", { class: "jt-stem", d: `M${x} ${y}${arm(line, y)}`, ...effect }));
      const box = { x: x - 7, y: y - 7, width: 14, height: 14, rx: 3 };
      marks.append(svg("rect", { class: "jt-handler", ...box, ...effect }));
    }

    const wires = shownWires(line).filter(([handler]) => handler !== row.id);
    for (const [order, [handler, effect, count]] of wires.entries()) {
      const level = y + 4 * (order - (wires.length - 1) / 2); // side by side, not on top of each other
      const x = laneX(handler === null ? spare : (lanes.get(handler) ?? 0));
      const top = handler === null ? y : middle(indexOf.get(handler) ?? 0);
      const isLit = picked.includes(row.id) || (handler !== null && picked.includes(handler));
      const shared = {
        "data-effect": handler === null ? "unhandled" : effect,
        "data-from": row.id,
        "data-to": handler ?? undefined,
        "data-lit": isLit || undefined,
      };
      strokes.append(
        svg("path", { class: "jt-wire", d: `M${x} ${top}${arm(line, level)}`, ...shared }),
      );
      const title =
        handler === null
          ? `${plural(unhandledCount(row), "request")} with no handler`
          : plural(count, `${effect} request`);
      const glyph = handler === null ? "!" : count > 99 ? "+" : count > 1 ? String(count) : "•";
      marks.append(
        svg(
          "g",
          { class: "jt-request", ...shared },
          svg("title", {}, title),
          svg("circle", { cx: x, cy: y, r: 8 }),
          svg("text", { x, y }, glyph),
        ),
      );
    }
  });

  const size = { width: "100%", height: lines.length * ROW_HEIGHT };
  return {
    picture: svg("svg", { class: "jt-wires", "aria-hidden": true, ...size }, strokes, marks),
    gutter,
  };
}
