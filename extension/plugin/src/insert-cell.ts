// The explorer's "Insert as cell". A widget can't reach its notebook, so it sends a DOM event that
// bubbles up to the document, and this plugin inserts the cell.

import type { JupyterFrontEnd, JupyterFrontEndPlugin } from "@jupyterlab/application";
import { INotebookTracker, type Notebook } from "@jupyterlab/notebook";

import { locateCell } from "./locate";

export const insertCell: JupyterFrontEndPlugin<void> = {
  id: "jaxtutor:insert-cell",
  description: "Inserts a widget's code as a new cell, below the widget.",
  autoStart: true,
  requires: [INotebookTracker],
  activate(app: JupyterFrontEnd, tracker: INotebookTracker) {
    document.addEventListener("jaxtutor:insert-cell", (event) => {
      const code: unknown = (event as CustomEvent).detail?.code;
      if (typeof code !== "string" || !(event.target instanceof Node)) return;
      const cell = locateCell(event.target, app.shell, tracker);
      if (!cell) return;
      app.shell.activateById(cell.panel.id);
      insertCodeCell(cell.panel.content, cell.index + 1, code);
      event.preventDefault(); // this tells the widget that the cell was inserted
    });
    document.body.dataset.jaxtutorPlugin = "true";
  },
};

/**
 * Finds the explorer with edits that is nearest to the active cell, and inserts its code below it.
 * Returns false if no explorer has edits.
 */
export function insertCodeOfNearestExplorer(notebook: Notebook): boolean {
  const explorers = notebook.widgets.flatMap((cell, index) => {
    const element = cell.node.querySelector<HTMLElement>("[data-jaxtutor-code]:not([hidden])");
    const code = element?.dataset.jaxtutorCode;
    const distance = Math.abs(index - notebook.activeCellIndex);
    return code ? [{ code, index, distance }] : [];
  });
  const [nearest] = explorers.sort((first, second) => first.distance - second.distance);
  if (!nearest) return false;
  insertCodeCell(notebook, nearest.index + 1, nearest.code);
  return true;
}

function insertCodeCell(notebook: Notebook, index: number, source: string): void {
  // Without `trusted`, the whole notebook would become untrusted. Trust is only about outputs, and
  // this cell has none.
  const cell = { cell_type: "code", source, metadata: { trusted: true } };
  notebook.model?.sharedModel.insertCell(index, cell);
  notebook.activeCellIndex = index;
  notebook.deselectAll();
  // Shift+Enter runs the cell only if it has the focus, and it can't take the focus out of sight.
  notebook.scrollToItem(index, "smart").then(
    () => notebook.activeCell?.node.focus({ preventScroll: true }),
    () => undefined, // a later scroll has replaced this one
  );
}
