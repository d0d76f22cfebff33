// Finds and opens notebooks. JupyterLab shows them as tabs, and Notebook 7 as separate pages.

import type { JupyterFrontEnd } from "@jupyterlab/application";
import { PageConfig, URLExt } from "@jupyterlab/coreutils";
import type { INotebookTracker, NotebookPanel } from "@jupyterlab/notebook";
import { KernelAPI } from "@jupyterlab/services";

const URL_PARAMETER = "jaxtutor";

/**
 * The id of the exercise to show, if the panel on another page of Notebook 7 opened this page.
 * It is empty for the top of a lesson, and null if the panel did not open this page.
 */
export const REQUESTED_EXERCISE = new URLSearchParams(location.search).get(URL_PARAMETER);

/** Returns which page of Notebook 7 this is, such as "notebooks". In JupyterLab it is empty. */
function notebook7Page(): string {
  return PageConfig.getOption("notebookPage");
}

/** Returns false for a JupyterLab layout with its own name, and Notebook 7's terminal or editor. */
export function isOrdinaryPage(): boolean {
  const page = notebook7Page();
  if (page) return page === "notebooks" || page === "tree";
  return PageConfig.getOption("workspace") === PageConfig.defaultWorkspace;
}

export class Notebooks {
  constructor(
    private readonly app: JupyterFrontEnd,
    private readonly tracker: INotebookTracker,
  ) {}

  /** The notebook that was used last, or null if another tab now hides it. */
  get inView(): NotebookPanel | null {
    const panel = this.tracker.currentWidget;
    if (!panel) return null;
    return panel.isVisible || panel === this.app.shell.currentWidget ? panel : null;
  }

  /** Waits until a page of Notebook 7 shows its notebook. On any other page, it returns at once. */
  async waitUntilPageIsReady(): Promise<void> {
    if (notebook7Page() !== "notebooks") return;
    if (this.tracker.size === 0) {
      await new Promise((resolve) => this.tracker.widgetAdded.connect(resolve));
    }
    const onlyNotebook = this.tracker.find(() => true);
    await onlyNotebook?.revealed;
  }

  /** Returns the notebook with this path, if it is open on this page. */
  findOpen(path: string): NotebookPanel | undefined {
    return this.tracker.find((panel) => panel.context.localPath === path);
  }

  /** Opens a notebook, and waits for its cells. It returns undefined if it opened another page. */
  async open(path: string, exerciseId = ""): Promise<NotebookPanel | undefined> {
    let panel = this.findOpen(path);
    if (panel) {
      this.app.shell.activateById(panel.id);
    } else if (notebook7Page()) {
      openInNewPage(path, exerciseId);
      return undefined;
    } else {
      panel = await this.app.commands.execute("docmanager:open", { path, factory: "Notebook" });
    }
    await Promise.all([panel?.context.ready, panel?.revealed]);
    return panel;
  }

  /** Restarts a notebook's kernel, if it has one. A kernel goes on after its tab is closed. */
  async restartKernel(path: string): Promise<void> {
    const kernelOfOpenTab = this.findOpen(path)?.sessionContext.session?.kernel;
    if (kernelOfOpenTab) return kernelOfOpenTab.restart();
    const { sessions, serverSettings } = this.app.serviceManager;
    await sessions.refreshRunning();
    const kernel = [...sessions.running()].find((session) => session.path === path)?.kernel;
    if (kernel) await KernelAPI.restartKernel(kernel.id, serverSettings);
  }
}

function openInNewPage(path: string, exerciseId: string): void {
  const url = URLExt.join(PageConfig.getBaseUrl(), "notebooks", URLExt.encodeParts(path));
  const query = URLExt.objectToQueryString({ [URL_PARAMETER]: exerciseId });
  if (!window.open(url + query)) {
    throw new Error(`The browser would not open a tab for ${path}. Allow pop-ups on this page.`);
  }
}
