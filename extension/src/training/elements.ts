/** Updates and finds the elements of the drawing that Python sends. */

/**
 * Gives an element new HTML, by changing only the attributes and the text that differ.
 *
 * Setting `innerHTML` would replace every element. The images would then flicker, and the user
 * would lose the focus and the scroll position at each update.
 *
 * An element with the attribute `data-filled-by-script` keeps what a control has put in it.
 */
export function setHtmlInPlace(element: Element, html: string): void {
  const template = document.createElement("template");
  template.innerHTML = html;
  updateChildren(element, template.content);
}

function updateChildren(parent: Node, wanted: Node): void {
  const oldChildren = [...parent.childNodes];
  const newChildren = [...wanted.childNodes];
  for (const [index, newChild] of newChildren.entries()) {
    const oldChild = oldChildren[index];
    if (!oldChild) {
      parent.appendChild(newChild);
    } else if (oldChild.nodeName !== newChild.nodeName) {
      oldChild.replaceWith(newChild);
    } else if (oldChild instanceof Element && newChild instanceof Element) {
      updateAttributes(oldChild, newChild);
      if (!newChild.hasAttribute("data-filled-by-script")) updateChildren(oldChild, newChild);
    } else if (oldChild.nodeValue !== newChild.nodeValue) {
      oldChild.nodeValue = newChild.nodeValue;
    }
  }
  for (const surplus of oldChildren.slice(newChildren.length)) surplus.remove();
}

function updateAttributes(element: Element, wanted: Element): void {
  for (const name of element.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) element.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (element.getAttribute(name) !== value) element.setAttribute(name, value);
  }
}

/** Returns an element that the drawing must have. */
export function find<Found extends Element = HTMLElement>(
  parent: Element,
  selector: string,
): Found {
  const found = parent.querySelector<Found>(selector);
  if (!found) throw new Error(`The drawing of the run has no ${selector}.`);
  return found;
}
