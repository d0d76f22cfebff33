/** A row of tabs. A page is brought up to date only when it is shown. */

import { type Child, button, html } from "./dom";
import type { Remembered } from "./remembered";
import { Slot } from "./slot";

export interface Page {
  element: HTMLElement;
  /** Draws the page again, for the tree as it is now. */
  refresh(): void;
  /** It is called whenever a tab is opened, after any refresh, and says if that is this one. */
  onTabChange?(isShown: boolean): void;
}

/** Returns a page that asks the kernel one thing, and draws the reply. */
export function replyPage<T>(ask: () => Promise<T>, draw: (reply: T) => Child[]): Page {
  const slot = new Slot();
  return { element: slot.element, refresh: () => void slot.fill(ask(), draw) };
}

export class Tabs<Name extends string> {
  /** The row of buttons. */
  readonly list: HTMLElement;
  /** Holds all the pages, of which one is visible. */
  readonly body = html("div", { role: "tabpanel" });
  private readonly upToDate = new Set<Name>();
  private readonly names: Name[];

  /** With `remembered`, it starts on the tab that was last open, if there was one. */
  constructor(
    label: string,
    private readonly pages: Record<Name, Page>,
    public current: NoInfer<Name>,
    private readonly remembered?: Remembered<NoInfer<Name>>,
  ) {
    this.names = Object.keys(pages) as Name[];
    this.current = this.names.find((name) => name === remembered?.get()) ?? current;
    remembered?.watch((name) => {
      if (this.names.includes(name)) this.show(name);
    });
    const tabs = this.names.map((name) => button(name, () => this.show(name), { role: "tab" }));
    this.list = html("div", { role: "tablist", "aria-label": label }, ...tabs);
    this.body.append(...this.names.map((name) => pages[name].element));
    this.list.addEventListener("keydown", (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (!step) return;
      const shownTabs = tabs.filter((tab) => !tab.hidden);
      const index = shownTabs.findIndex((tab) => tab.ariaSelected === "true");
      const next = shownTabs.at((index + step) % shownTabs.length);
      next?.click();
      next?.focus();
    });
  }

  /** Shows a page. It is refreshed if it is out of date, or if `mustRefresh` is true. */
  show(shown: Name, mustRefresh = false): void {
    this.current = shown;
    this.remembered?.set(shown);
    this.names.forEach((name, index) => {
      this.pages[name].element.hidden = name !== shown;
      this.list.children[index]?.setAttribute("aria-selected", String(name === shown));
    });
    if (mustRefresh || !this.upToDate.has(shown)) this.pages[shown].refresh();
    this.upToDate.add(shown);
    for (const name of this.names) this.pages[name].onTabChange?.(name === shown);
  }

  /** Marks every page as out of date, and refreshes the one that is shown. */
  refresh(): void {
    this.upToDate.clear();
    this.show(this.current);
  }
}
