// Finds the notebook cell whose output holds an element.

import type { JupyterFrontEnd } from "@jupyterlab/application";
import type { INotebookTracker, NotebookPanel } from "@jupyterlab/notebook";

export interface CellLocation {
  panel: NotebookPanel;
  index: number;
}

/** The content of the tab that "Create New View for Cell Output" opens. Its class is private. */
interface OutputView {
  path?: string;
  /** The index of its cell. It is -1 after that cell has been moved or deleted. */
  index?: number;
}

/** Returns the element's own cell, or else the active cell of the most likely notebook. */
export function locateCell(
  element: Node,
  shell: JupyterFrontEnd.IShell,
  tracker: INotebookTracker,
): CellLocation | null {
  const holdsElement = (widget: { node: Node }) => widget.node.contains(element);
  const ownPanel = tracker.find(holdsElement);
  if (ownPanel) return cellOrActiveCell(ownPanel, ownPanel.content.widgets.findIndex(holdsElement));

  const tab = [...shell.widgets("main")].find(holdsElement);
  const outputView = (tab as { content?: OutputView } | undefined)?.content;
  const panelOfView = tracker.find((panel) => panel.context.path === outputView?.path);
  if (panelOfView) return cellOrActiveCell(panelOfView, outputView?.index);

  return tracker.currentWidget ? cellOrActiveCell(tracker.currentWidget) : null;
}

function cellOrActiveCell(panel: NotebookPanel, index = -1): CellLocation {
  return { panel, index: index >= 0 ? index : panel.content.activeCellIndex };
}
