/** Builds elements. Strings only ever become text, so a key that holds markup stays a key. */

type Attributes = Record<string, string | number | boolean | undefined>;
export type Child = Node | string | null | undefined | false | 0;

function fill<E extends Element>(element: E, attributes: Attributes, children: Child[]): E {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) element.setAttribute(name, String(value));
  }
  element.append(...children.filter((child): child is Node | string => Boolean(child)));
  return element;
}

export function html<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes: Attributes = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag: string, attributes: Attributes = {}, ...children: Child[]): SVGElement {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function button(label: string, onClick: () => void, attributes: Attributes = {}) {
  const element = html("button", { type: "button", ...attributes }, label);
  element.addEventListener("click", onClick);
  return element;
}

/** Replaces an element's children, leaving out those that are empty. */
export function put(element: Element, ...children: Child[]): void {
  element.replaceChildren();
  fill(element, {}, children);
}

export const note = (...children: Child[]) => html("p", { class: "jt-note" }, ...children);

export const problem = (text: string) => html("p", { class: "jt-problem", role: "alert" }, text);

export const bar = (...children: Child[]) => html("div", { class: "jt-bar" }, ...children);

export const code = (text: string) => html("code", {}, text);

/** A docstring, with what it has between backticks set as code. */
export const prose = (text: string) =>
  note(...text.split("`").map((part, index) => (index % 2 ? code(part) : part)));

export function select(
  label: string,
  choices: string[],
  chosen: number,
  onChange: (index: number) => void,
): HTMLSelectElement {
  const options = choices.map((choice) => html("option", {}, choice));
  const element = html("select", { "aria-label": label }, ...options);
  element.selectedIndex = chosen;
  element.addEventListener("change", () => onChange(element.selectedIndex));
  return element;
}

export function copyButton(label: string, text: () => string): HTMLButtonElement {
  const element = button(label, async () => {
    try {
      await navigator.clipboard.writeText(text());
      element.textContent = "Copied";
      setTimeout(() => (element.textContent = label), 1500);
    } catch {
      // A page that is not on localhost or HTTPS has no clipboard, so the user must do it.
      const field = html("textarea", { readonly: true, "aria-label": "Press Ctrl+C" }, text());
      element.after(field);
      field.select();
      field.addEventListener("blur", () => field.remove());
    }
  });
  return element;
}

/** Has `paint` called now, and again whenever the theme flips. */
export function themed<E extends Element>(element: E, paint: () => void): E {
  element.setAttribute("data-themed", "");
  element.addEventListener("jt-theme", paint);
  paint();
  return element;
}

/** A place for an answer. What it held stays, dimmed, until the newest answer comes. */
export class Slot {
  readonly element = html("div", { class: "jt-slot" });
  private turn = 0;

  show(...children: Child[]): void {
    this.turn++;
    this.element.removeAttribute("aria-busy");
    put(this.element, ...children);
  }

  async fill<T>(asking: Promise<T>, draw: (answer: T) => Child[]): Promise<void> {
    const turn = ++this.turn;
    this.element.setAttribute("aria-busy", "true");
    if (!this.element.hasChildNodes())
      this.element.append(html("p", { class: "jt-note jt-late" }, "Asking the kernel…"));
    try {
      const answer = await asking;
      if (turn === this.turn) this.show(...draw(answer));
    } catch (error) {
      if (turn === this.turn) this.show(problem((error as Error).message));
    }
  }
}

export function awaited<T>(asking: Promise<T>, draw: (answer: T) => Child[]): HTMLElement {
  const slot = new Slot();
  void slot.fill(asking, draw);
  return slot.element;
}
