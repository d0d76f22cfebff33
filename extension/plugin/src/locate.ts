// Finds the cell whose output holds an element.

import type { JupyterFrontEnd } from "@jupyterlab/application";
import type { INotebookTracker, NotebookPanel } from "@jupyterlab/notebook";

export interface Place {
  panel: NotebookPanel;
  index: number;
}

/** The content of the tab that "Create New View for Cell Output" opens. Its class is private. */
interface OutputView {
  path?: string;
  index?: number; // -1 once the cell has been moved or deleted
}

/** The element's own cell, or failing that the active cell of the likeliest notebook. */
export function locate(
  element: Node,
  shell: JupyterFrontEnd.IShell,
  notebooks: INotebookTracker,
): Place | null {
  const holds = (widget: { node: Node }) => widget.node.contains(element);
  const own = notebooks.find(holds);
  if (own) return placeIn(own, own.content.widgets.findIndex(holds));

  const tab = [...shell.widgets("main")].find(holds);
  const view = (tab as { content?: OutputView } | undefined)?.content;
  const viewed = notebooks.find((panel) => panel.context.path === view?.path);
  if (viewed) return placeIn(viewed, view?.index);

  return notebooks.currentWidget && placeIn(notebooks.currentWidget);
}

function placeIn(panel: NotebookPanel, index = -1): Place {
  return { panel, index: index >= 0 ? index : panel.content.activeCellIndex };
}
