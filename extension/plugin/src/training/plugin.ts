// Shows the live view of `jt.train` without the help of ipywidgets. After a reload, ipywidgets must
// ask the kernel for its widgets, and a kernel that is training does not reply. This plugin only
// listens to what the run sends to every page.

import type { JupyterFrontEnd, JupyterFrontEndPlugin } from "@jupyterlab/application";
import { INotebookTracker, type NotebookPanel } from "@jupyterlab/notebook";
import type { IRenderMime } from "@jupyterlab/rendermime";
import { Widget } from "@lumino/widgets";

import { RUN_MIME_TYPE, markOfLiveView } from "../../../src/training/outputs";
import { showRun } from "../../../src/training/run_view";
import { NotebookRuns } from "./notebook_runs";

/** Of an output's types, the one of the lowest rank is shown. A widget has the rank -10. */
const RANK = -20;

export const trainingRuns: JupyterFrontEndPlugin<void> = {
  id: "jaxtutor:training-runs",
  description: "Keeps the view of a training run alive when the page is reloaded.",
  autoStart: true,
  requires: [INotebookTracker],
  activate(_: JupyterFrontEnd, tracker: INotebookTracker) {
    // Two tabs of one notebook share their context.
    const runsOfContext = new WeakMap<NotebookPanel["context"], NotebookRuns>();

    function watch({ context, content }: NotebookPanel): void {
      const runs = runsOfContext.get(context) ?? new NotebookRuns(context);
      runsOfContext.set(context, runs);
      // It is safe in an untrusted notebook, since all that it shows comes from a running kernel.
      const createRenderer = () => new RunRenderer(runs);
      content.rendermime.addFactory(
        { safe: true, mimeTypes: [RUN_MIME_TYPE], createRenderer },
        RANK,
      );
    }
    tracker.forEach(watch);
    tracker.widgetAdded.connect((_, panel) => watch(panel));
  },
};

/** The output that holds a run's live view. */
class RunRenderer extends Widget implements IRenderMime.IRenderer {
  private removeView?: () => void;

  constructor(private readonly runs: NotebookRuns) {
    super();
  }

  async renderModel(output: IRenderMime.IMimeModel): Promise<void> {
    this.removeView?.();
    const mark = markOfLiveView(output);
    if (mark) this.removeView = showRun(this.runs.follow(mark.run_id), this.node);
  }

  dispose(): void {
    this.removeView?.();
    super.dispose();
  }
}
