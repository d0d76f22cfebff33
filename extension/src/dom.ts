/** Builds elements. Strings only ever become text, so a key that holds markup stays a key. */

type Attributes = Record<string, string | number | boolean | undefined>;
type Child = Node | string | null | undefined | false;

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

/** Copies the text of `source`. Where the browser forbids that, it selects the text instead. */
export function copyButton(label: string, source: HTMLElement): HTMLButtonElement {
  const element = button(label, async () => {
    try {
      await navigator.clipboard.writeText(source.textContent ?? "");
      element.textContent = "Copied";
    } catch {
      getSelection()?.selectAllChildren(source);
      element.textContent = "Press Ctrl+C";
    }
    setTimeout(() => (element.textContent = label), 1500);
  });
  return element;
}
