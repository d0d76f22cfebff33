/**
 * The live view of a training run, as a widget.
 *
 * In a notebook of JupyterLab, the plugin shows the same view in its place, since a widget can't be
 * brought back while the kernel is busy. See plugin/src/training.
 */

import type { RenderProps } from "@anywidget/types";
import type { INotebookModel } from "@jupyterlab/notebook";
import { connectionOf, reachOfWidget } from "../connection";
import { FollowedRun } from "./followed_run";
import { keepResult } from "./outputs";
import type { TrainingTraits } from "./protocol";
import { showRun } from "./run_view";

function render({ model, el }: RenderProps<TrainingTraits>): () => void {
  const firstUpdate = model.get("_update");
  const runId = firstUpdate.mark.run_id;
  const reach = () => reachOfWidget(model, runId);
  const run = new FollowedRun(runId, { connection: () => connectionOf(model), reach });

  const receiveUpdate = () => {
    const update = model.get("_update");
    run.receive(update);
    const notebook = notebookOf(model.widget_manager);
    // This removes the view's own output, so it waits until the view has been put there.
    if (notebook && update.final_picture) setTimeout(() => keepResult(notebook, update));
  };
  model.on("change:_update", receiveUpdate);

  // The first update may have come from a saved notebook or an exported page.
  const isFromKernel = reach() === "connected" || reach() === "disconnected";
  if (isFromKernel || firstUpdate.final_picture) receiveUpdate();
  const removeView = showRun(run, el);

  return () => {
    model.off("change:_update", receiveUpdate);
    removeView();
    run.dispose();
  };
}

/** Returns the notebook of a widget manager. Only JupyterLab's manager has one. */
function notebookOf(manager: unknown): INotebookModel | undefined {
  const notebook = (manager as { context?: { model?: INotebookModel } } | null)?.context?.model;
  return notebook?.sharedModel ? notebook : undefined;
}

export default { render };
