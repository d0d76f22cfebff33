/** Links that lead to a row of the Structure tab. */

import type { ExplorerContext } from "./context";
import { button } from "./dom";

/** Returns a link that picks a row and shows it. With an `effect`, it has that effect's colour. */
export function linkToRow(
  explorer: ExplorerContext,
  id: string,
  label = id || "the whole tree",
  effect?: string,
): HTMLButtonElement {
  return button(label, () => explorer.goTo(id), { class: "jt-link", "data-effect": effect });
}
