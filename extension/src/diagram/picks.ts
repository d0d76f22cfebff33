/** Keeps track of which part of the drawing stands for what is picked, and marks it. */

import type { ExplorerContext } from "../context";
import type { Remembered } from "../remembered";
import type { Part, Picture } from "./picture";

/** What the diagram shows as picked. */
interface ShownPick {
  /** The picked rows and the picked head, as JSON. */
  rows: string;
  /** The node that was clicked, or that stands for the last of those rows. */
  node?: string;
}

const elementsOf = (parts: Part[]) => parts.map(({ element }) => element);

/** Says whether a part is the very layer or request that its row shows. */
const hasOwnRow = ({ path, row }: Part) => path !== undefined && path === row;

const asJson = (rows: string[], head: number | null) => JSON.stringify([rows, head]);

export class Picks {
  private readonly remembered: Remembered<ShownPick>;
  private shown: ShownPick;

  constructor(private readonly explorer: ExplorerContext) {
    this.remembered = explorer.remembered("diagram.pick");
    this.shown = this.remembered.get() ?? { rows: asJson([], null) };
  }

  /** False if something has been picked in another tab or from Python, and is not shown yet. */
  get isShown(): boolean {
    return this.shown.rows === this.current();
  }

  /** Notes that what is picked now is shown, and by which node. */
  setShown(node: string | undefined): void {
    this.shown = { rows: this.current(), node };
    this.remembered.set(this.shown);
  }

  /** Picks a part in every tab. With `isAdded`, it joins the picked rows, or leaves them. */
  pick(part: Part, isAdded: boolean): void {
    const { explorer } = this;
    const { row, head, node } = part;
    const others = isAdded ? explorer.picked().filter((id) => id !== row) : [];
    const isLeaving = isAdded && others.length < explorer.picked().length;
    if (row !== undefined && head !== undefined) explorer.pickHead(row, head);
    else explorer.pick(row === undefined || isLeaving ? others : [...others, row]);
    this.setShown(isLeaving && head === undefined ? undefined : node);
  }

  /** Returns the part that was picked last. */
  chosenIn(picture: Picture | undefined): Part | undefined {
    return picture?.partOf(this.shown.node);
  }

  /** Returns the part that was picked last if it has no row of its own, as an operation has not. */
  rowlessIn(picture: Picture | undefined): Part | undefined {
    const chosen = this.chosenIn(picture);
    return chosen && !hasOwnRow(chosen) ? chosen : undefined;
  }

  /** Marks the picked rows and the picked head, and each folded box that hides one of the rows. */
  mark(picture: Picture): void {
    const rowless = this.rowlessIn(picture);
    const rows = this.explorer.picked().slice(0, rowless?.row === undefined ? undefined : -1);
    const picked = rows.flatMap((row) => picture.partsAt(row));
    const hiddenRows = rows.filter((row) => picture.partsAt(row).length === 0);
    const holders = hiddenRows.flatMap((row) => picture.foldedAround(row));
    const head = this.explorer.pickedHead();
    const headCells = [...picked, ...holders].flatMap(({ cells }) =>
      cells.filter((cell) => cell.head === head),
    );
    picture.mark("aria-selected", [...elementsOf([...picked, ...headCells]), rowless?.element]);
    picture.mark("data-holds-pick", elementsOf(holders));
  }

  private current(): string {
    return asJson(this.explorer.picked(), this.explorer.pickedHead());
  }
}
