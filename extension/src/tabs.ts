/** Tabs whose pages are brought up to date only when they are on show. */

import { type Child, Slot, button, html } from "./dom";

export interface Page {
  element: HTMLElement;
  refresh(): void;
}

/** A page that is one answer from the kernel. */
export function answering<T>(ask: () => Promise<T>, draw: (answer: T) => Child[]): Page {
  const slot = new Slot();
  return { element: slot.element, refresh: () => void slot.fill(ask(), draw) };
}

export class Tabs<Name extends string> {
  readonly list: HTMLElement;
  readonly body = html("div", { role: "tabpanel" });
  private readonly fresh = new Set<Name>();
  private readonly names: Name[];

  constructor(
    label: string,
    private readonly pages: Record<Name, Page>,
    public current: NoInfer<Name>,
  ) {
    this.names = Object.keys(pages) as Name[];
    const tabs = this.names.map((name) => button(name, () => this.show(name), { role: "tab" }));
    this.list = html("div", { role: "tablist", "aria-label": label }, ...tabs);
    this.body.append(...this.names.map((name) => pages[name].element));
    this.list.addEventListener("keydown", (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (!step) return;
      const index = (this.names.indexOf(this.current) + step + tabs.length) % tabs.length;
      tabs[index]?.click();
      tabs[index]?.focus();
    });
  }

  show(current: Name, isStale = false): void {
    this.current = current;
    this.names.forEach((name, index) => {
      this.pages[name].element.hidden = name !== current;
      this.list.children[index]?.setAttribute("aria-selected", String(name === current));
    });
    if (isStale || !this.fresh.has(current)) this.pages[current].refresh();
    this.fresh.add(current);
  }

  refresh(): void {
    this.fresh.clear();
    this.show(this.current);
  }
}
