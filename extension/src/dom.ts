/** Builds elements. A string always becomes text, so markup in a user's name is never run. */

/** An element's attributes. One whose value is undefined is left out. */
type Attributes = Record<string, string | number | boolean | undefined>;

/** A child of an element. Empty values are left out, so `isShown && element` can be passed. */
export type Child = Node | string | null | undefined | false | 0;

const COPIED_NOTICE_MS = 1500;

function fill<E extends Element>(element: E, attributes: Attributes, children: Child[]): E {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) element.setAttribute(name, String(value));
  }
  element.append(...children.filter((child): child is Node | string => Boolean(child)));
  return element;
}

/** Returns a new HTML element. */
export function html<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes: Attributes = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  return fill(document.createElement(tag), attributes, children);
}

/** Returns a new SVG element. */
export function svg(tag: string, attributes: Attributes = {}, ...children: Child[]): SVGElement {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Replaces an element's children, leaving out those that are empty. */
export function setChildren(element: Element, ...children: Child[]): void {
  element.replaceChildren();
  fill(element, {}, children);
}

/** Returns a paragraph in the muted colour. */
export const note = (...children: Child[]) => html("p", { class: "jt-note" }, ...children);

/** Returns a note that appears only after a moment, so that a quick reply causes no flicker. */
export const waitingNote = (text: string) => html("p", { class: "jt-note jt-late" }, text);

/** Returns a paragraph that shows an error, and that a screen reader announces. */
export const errorNote = (text: string) => html("p", { class: "jt-problem", role: "alert" }, text);

/** Returns a horizontal row of controls. */
export const toolbar = (...children: Child[]) => html("div", { class: "jt-bar" }, ...children);

/** Returns text in the font for code. */
export const code = (text: string) => html("code", {}, text);

/** Returns a note in which the text between backticks is shown as code. */
export function noteWithCode(text: string): HTMLElement {
  const parts = text.split("`");
  return note(...parts.map((part, index) => (index % 2 === 1 ? code(part) : part)));
}

/** Returns a button that calls `onClick`. */
export function button(
  label: string,
  onClick: () => void,
  attributes: Attributes = {},
): HTMLButtonElement {
  const element = html("button", { type: "button", ...attributes }, label);
  element.addEventListener("click", onClick);
  return element;
}

/** Returns a drop-down list. `onChange` gets the index of the new choice. */
export function dropDown(
  label: string,
  choices: string[],
  chosenIndex: number,
  onChange: (index: number) => void,
): HTMLSelectElement {
  const options = choices.map((choice) => html("option", {}, choice));
  const element = html("select", { "aria-label": label }, ...options);
  element.selectedIndex = chosenIndex;
  element.addEventListener("change", () => onChange(element.selectedIndex));
  return element;
}

/** Returns a button that copies a text to the clipboard. */
export function copyButton(label: string, getText: () => string): HTMLButtonElement {
  const element = button(label, async () => {
    try {
      await navigator.clipboard.writeText(getText());
      element.textContent = "Copied";
      setTimeout(() => (element.textContent = label), COPIED_NOTICE_MS);
    } catch {
      // Only a page on localhost or HTTPS may write to the clipboard. Elsewhere the user copies.
      const field = html("textarea", { readonly: true, "aria-label": "Press Ctrl+C" }, getText());
      element.after(field);
      field.select();
      field.addEventListener("blur", () => field.remove());
    }
  });
  return element;
}
