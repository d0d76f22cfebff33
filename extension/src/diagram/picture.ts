/** Reads the SVG that the kernel has drawn, and finds its boxes, cells, arrows and wires. */

import { html } from "../dom";

/** Something that can be pointed at and picked: a node, one member of a stack, or one head. */
export interface Part {
  element: SVGElement;
  /** The id of its node in the kernel's graph. A head has the id of the box that it is in. */
  node: string;
  path?: string;
  row?: string;
  head?: number;
  /** The box that a node is in, or the node that a cell is in. */
  parent?: Part;
  isCell: boolean;
  /** The members of a stack, or the heads of a box. */
  cells: Part[];
}

/** The last step of a path, as in ".mlp", "[3]" or "@Seed". */
const LAST_STEP = /(^|[.[@])[^.[@]*$/;

export const isStack = (part: Part) => part.element.dataset.kind === "stack";
export const isOpen = (part: Part) => part.element.getAttribute("aria-expanded") === "true";
export const isMember = (part: Part) => part.isCell && part.head === undefined;

/** Says whether a part is a folded box, a stack or a stack's member. */
export function canOpen(part: Part): boolean {
  return isMember(part) || part.element.getAttribute("aria-expanded") === "false";
}

/** Returns the element that has a part's outline. */
export const shapeOf = (part: Part) => part.element.querySelector(".jt-shape") ?? part.element;

/** Returns the element that opens or folds a part. For an open box, that is its title. */
export const handleOf = (part: Part) => part.element.querySelector(".jt-toggle") ?? shapeOf(part);

function isWithin(part: Part | undefined, box: Part): boolean {
  return part !== undefined && (part === box || isWithin(part.parent, box));
}

export class Picture {
  readonly element: SVGSVGElement;
  /** The nodes that are drawn, in the order of the call. */
  readonly nodes: Part[] = [];
  private readonly byNode = new Map<string, Part>();
  private readonly byPath = new Map<string, Part[]>();
  private readonly byElement = new Map<Element, Part>();
  private readonly idPrefix = `jt-${Math.random().toString(36).slice(2)}`;

  /** `markup` comes from the kernel's templates, which escape all of the user's text. */
  constructor(markup: string) {
    const template = html("template");
    template.innerHTML = markup;
    this.element = template.content.querySelector("svg") as SVGSVGElement;
    // The stage is the tree, and the nodes are its items. A screen reader needs nothing else.
    this.element.setAttribute("role", "none");
    this.element.removeAttribute("aria-label");
    for (const text of this.element.querySelectorAll("text")) text.ariaHidden = "true";
    for (const element of this.element.querySelectorAll<SVGElement>(".jt-node")) {
      this.addNode(element);
    }
  }

  /** Returns the part that an element belongs to. */
  partAt(element: Element): Part | undefined {
    const found = element.closest(".jt-head, .jt-member, .jt-node");
    return found ? this.byElement.get(found) : undefined;
  }

  /** Returns the part that shows a node, which may be a cell of a stack. */
  partOf(node: string | null | undefined): Part | undefined {
    return node === null || node === undefined ? undefined : this.byNode.get(node);
  }

  /** Returns the parts of the layer at a path. There is one for each call that is drawn. */
  partsAt(path: string): Part[] {
    return this.byPath.get(path) ?? [];
  }

  /** Returns the folded boxes that hide whatever is at a path. */
  foldedAround(path: string): Part[] {
    let outerPath = path;
    while (outerPath && !this.byPath.has(outerPath)) outerPath = outerPath.replace(LAST_STEP, "");
    return this.partsAt(outerPath).filter((part) => !isOpen(part));
  }

  /** Returns the wire that leads to a request. Of several, it prefers the one that ends at `node`. */
  wireTo(row: string, node: string | null): SVGPathElement | undefined {
    const wires = [...this.element.querySelectorAll<SVGPathElement>(".jt-wire")].filter((wire) =>
      (JSON.parse(wire.dataset.rows ?? "[]") as string[]).includes(row),
    );
    return wires.find((wire) => wire.dataset.toNode === node) ?? wires[0];
  }

  /** Returns the arrows and the wires that go into a node or come out of it. */
  linesOf(node: Part): Element[] {
    const isInside = (id: string | undefined) => isWithin(this.partOf(id), node);
    return [...this.element.querySelectorAll<SVGElement>(".jt-arrow, .jt-wire")].filter((line) => {
      const { fromNode, toNode, handler } = line.dataset;
      if (!line.matches(".jt-wire")) return isInside(fromNode) !== isInside(toNode);
      if (handler !== undefined && handler === node.path) return true;
      const holdsHandler = this.partsAt(handler ?? " ").some((part) => isWithin(part, node));
      return isInside(toNode) && !holdsHandler;
    });
  }

  /** Gives an attribute to these elements, and takes it from all others. */
  mark(attribute: string, elements: Iterable<Element | undefined>): void {
    for (const old of this.element.querySelectorAll(`[${attribute}]`)) {
      old.removeAttribute(attribute);
    }
    for (const element of elements) element?.setAttribute(attribute, "true");
  }

  private addNode(element: SVGElement): void {
    const { node = "", path, row, parent } = element.dataset;
    const box = this.partOf(parent);
    const part: Part = { element, node, path, row, parent: box, isCell: false, cells: [] };
    this.nodes.push(part);
    this.add(part);
    for (const cell of element.querySelectorAll<SVGElement>(".jt-member, .jt-head")) {
      const head = cell.dataset.head === undefined ? undefined : Number(cell.dataset.head);
      const owner = head === undefined ? cell : element;
      const { node: cellNode = "", path: cellPath, row: cellRow } = owner.dataset;
      const names = { node: cellNode, path: cellPath, row: cell.dataset.row ?? cellRow, head };
      const cellPart = { element: cell, ...names, parent: part, isCell: true, cells: [] };
      cell.ariaLabel ??= head === undefined ? (cellPath ?? "") : `${path}, head ${head}`;
      part.cells.push(cellPart);
      this.add(cellPart);
    }
  }

  private add(part: Part): void {
    const { element, node, path, parent } = part;
    element.id = `${this.idPrefix}-${this.byElement.size}`;
    element.setAttribute("role", "treeitem");
    element.ariaLevel = String(Number(parent?.element.ariaLevel ?? 0) + 1);
    this.byElement.set(element, part);
    if (part.head !== undefined) return;
    this.byNode.set(node, part);
    if (path !== undefined && !isStack(part)) this.byPath.set(path, [...this.partsAt(path), part]);
  }
}
