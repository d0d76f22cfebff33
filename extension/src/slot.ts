/** A place on the page whose content comes from the kernel, and so arrives later. */

import { type Child, button, errorNote, html, setChildren, waitingNote } from "./dom";
import { InterruptedError } from "./kernel";

export const RETRY_EVENT = "jaxtutor:retry";

/** Shows the reply to the newest request. Until that comes, the old content stays, dimmed. */
export class Slot {
  readonly element = html("div", { class: "jt-slot" });
  /** Counts the changes of content, so that the reply to an older request can be dropped. */
  private version = 0;

  /** Shows these children at once. With none, it empties the slot. */
  show(...children: Child[]): void {
    this.version++;
    this.element.removeAttribute("aria-busy");
    setChildren(this.element, ...children);
  }

  /** Waits for a reply and shows what `draw` makes of it, or else shows the error. */
  async fill<T>(pendingReply: Promise<T>, draw: (reply: T) => Child[]): Promise<void> {
    const version = ++this.version;
    this.element.setAttribute("aria-busy", "true");
    if (!this.element.hasChildNodes()) this.element.append(waitingNote("Asking the kernel…"));
    try {
      const reply = await pendingReply;
      if (version === this.version) this.show(...draw(reply));
    } catch (error) {
      if (version === this.version) this.show(failureNote(error as Error));
    }
  }
}

/** Returns an error's message. After an interrupt, it has a button that redraws the explorer. */
function failureNote(error: Error): HTMLElement {
  const element = errorNote(error.message);
  if (error instanceof InterruptedError) {
    const retry = () => element.dispatchEvent(new Event(RETRY_EVENT, { bubbles: true }));
    element.append(" ", button("Try again", retry));
  }
  return element;
}

/** Returns an element that will show one reply. */
export function drawWhenReady<T>(
  pendingReply: Promise<T>,
  draw: (reply: T) => Child[],
): HTMLElement {
  const slot = new Slot();
  void slot.fill(pendingReply, draw);
  return slot.element;
}
