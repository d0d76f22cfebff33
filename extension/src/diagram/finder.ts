/** The search box of the Diagram tab, and the bar that goes through the boxes that it finds. */

import type { ExplorerContext } from "../context";
import { button, errorNote, html, note, setChildren } from "../dom";
import { countedWithShown } from "../format";
import type { Picture } from "./picture";
import type { FoundBox, FoundBoxes } from "./protocol";

/** A search starts when the user has stopped typing for this long. */
const PAUSE_MS = 200;
const ADVICE = "No box matches. Try a path, a type, an operation, a shape such as 8x768, or nan.";

export interface FinderActions {
  /** Opens the boxes around one that was found, and brings it into view. */
  reveal(box: FoundBox): void;
  /** Calls `markIn`, since other boxes have been found. */
  mark(): void;
  /** Gives the focus to the drawing. */
  leave(): void;
}

export class Finder {
  readonly box = html("input", {
    type: "search",
    placeholder: "Search paths, types, shapes, nan …",
    "aria-label": "Search",
    spellcheck: false,
  });
  readonly element = html("div", { class: "jt-bar jt-finder" });
  private found: FoundBox[] = [];
  private readonly position = html("span", { class: "jt-note", role: "status" });
  private index = 0;
  private total = 0;
  /** The query that was last sent to the kernel. */
  private query = "";
  private timer?: number;

  constructor(
    private readonly explorer: ExplorerContext,
    private readonly actions: FinderActions,
  ) {
    this.box.addEventListener("input", () => {
      clearTimeout(this.timer);
      this.timer = setTimeout(() => void this.search(true), PAUSE_MS);
    });
    this.box.addEventListener("keydown", (event) => this.onKey(event));
  }

  /** Searches again after an edit, and leaves the drawing where it is. */
  refresh(): void {
    if (this.query) void this.search(false);
  }

  /** Marks what has been found. In place of a node that is not drawn, it marks the box around. */
  markIn(picture: Picture | undefined): void {
    if (!picture) return;
    const parts = this.found.flatMap(({ node, path }) => {
      const part = picture.partOf(node);
      return part ? [part] : picture.foldedAround(path ?? " ");
    });
    picture.mark(
      "data-found",
      parts.map(({ element }) => element),
    );
  }

  private clear(): void {
    this.box.value = "";
    void this.search(false);
  }

  private onKey(event: KeyboardEvent): void {
    if (event.key === "Enter") {
      const isNewQuery = this.box.value.trim() !== this.query;
      if (isNewQuery) void this.search(true);
      else this.goTo(this.index + (event.shiftKey ? -1 : 1));
    } else if (event.key === "Escape" || event.key === "ArrowDown") {
      event.preventDefault();
      if (event.key === "Escape") this.clear();
      this.actions.leave();
    }
  }

  private async search(revealsFirst: boolean): Promise<void> {
    clearTimeout(this.timer);
    const query = this.box.value.trim();
    this.query = query;
    try {
      const nothing: FoundBoxes = { boxes: [], total: 0 };
      const reply = query ? await this.explorer.kernel.ask("find_boxes", { text: query }) : nothing;
      if (query !== this.query) return; // the user has typed more
      this.found = reply.boxes;
      this.total = reply.total;
    } catch (error) {
      if (query === this.query) setChildren(this.element, errorNote((error as Error).message));
      return;
    }
    this.index = revealsFirst || this.index >= this.found.length ? 0 : this.index;
    this.drawBar();
    this.actions.mark();
    if (revealsFirst) this.goTo(0);
  }

  /** Shows one of the results. After the last comes the first again. */
  private goTo(index: number): void {
    const box = this.found.at(index % this.found.length);
    if (!box) return;
    this.index = this.found.indexOf(box);
    this.showPosition();
    this.actions.reveal(box);
  }

  private showPosition(): void {
    const results = countedWithShown(this.total, this.found.length, "result");
    this.position.textContent = `${this.index + 1} of ${results}`;
  }

  private drawBar(): void {
    const { found, total } = this;
    if (total === 0) return setChildren(this.element, this.query && note(ADVICE));
    const rows = found.flatMap(({ row }) => (row === null ? [] : [row]));
    const canPickAll = total > 1 && rows.length === total;
    this.showPosition();
    setChildren(
      this.element,
      this.position,
      total > 1 && button("Previous result", () => this.goTo(this.index - 1)),
      total > 1 && button("Next result", () => this.goTo(this.index + 1)),
      canPickAll && button("Select all", () => this.explorer.pick([...new Set(rows)])),
    );
  }
}
