// Puts the course panel in the side bar, the launcher and the palette.

import {
  ILayoutRestorer,
  type JupyterFrontEnd,
  type JupyterFrontEndPlugin,
} from "@jupyterlab/application";
import { ICommandPalette } from "@jupyterlab/apputils";
import { ILauncher } from "@jupyterlab/launcher";
import { INotebookTracker, NotebookActions } from "@jupyterlab/notebook";

import { CourseActions, runAndShowErrors } from "./actions";
import { addCommands, SHOW_PANEL_COMMAND } from "./commands";
import { allExercises, isBegun } from "./destinations";
import { CourseModel } from "./model";
import { isOrdinaryPage, Notebooks, REQUESTED_EXERCISE } from "./notebooks";
import { CoursePanel } from "./view/panel";

export const coursePanel: JupyterFrontEndPlugin<void> = {
  id: "jaxtutor:course-panel",
  description: "Lists the lessons with their progress, gives hints, and grades a notebook.",
  autoStart: true,
  requires: [INotebookTracker],
  optional: [ICommandPalette, ILauncher, ILayoutRestorer],
  activate(
    app: JupyterFrontEnd,
    tracker: INotebookTracker,
    palette: ICommandPalette | null,
    launcher: ILauncher | null,
    restorer: ILayoutRestorer | null,
  ) {
    const notebooks = new Notebooks(app, tracker);
    const model = new CourseModel(app.serviceManager.serverSettings);
    const actions = new CourseActions(model, notebooks);
    const panel = new CoursePanel(model, actions);
    const showPanel = (takeFocus = false) => panel.reveal(app.shell, takeFocus);

    app.shell.add(panel, "left", { rank: 150 });
    restorer?.add(panel, panel.id);
    addCommands(app, palette, model, actions, showPanel);
    launcher?.add({
      command: SHOW_PANEL_COMMAND,
      category: "Other",
      rank: 0,
      args: { isLauncher: true },
    });

    const updateNotebookInView = () => {
      const notebook = notebooks.inView;
      const lesson = notebook?.model?.getMetadata("jaxtutor")?.lesson;
      model.setNotebookInView(notebook ? { path: notebook.context.localPath, lesson } : null);
    };
    app.shell.currentChanged?.connect(updateNotebookInView);
    tracker.currentChanged.connect(updateNotebookInView);
    tracker.widgetAdded.connect((_, { context }) => {
      void context.ready.then(updateNotebookInView);
      context.pathChanged.connect(updateNotebookInView);
    });
    // The cell may have run a check, which changes the progress.
    NotebookActions.executed.connect(() => model.refreshIfVisible());

    void app.restored
      .then(() => notebooks.waitUntilPageIsReady())
      .then(updateNotebookInView)
      .then(() => openAtStartup(model, actions, showPanel));
  },
};

/**
 * Opens the panel by itself in three cases: for a new learner, after a progress file was damaged,
 * and on a page that the panel opened. On such a page, it also goes to the requested exercise.
 */
async function openAtStartup(
  model: CourseModel,
  actions: CourseActions,
  showPanel: () => void,
): Promise<void> {
  const course = await model.refresh().catch(() => null);
  if (!course?.ready) return;
  const exercises = allExercises(course.lessons);
  const isNewLearner = !course.last && !exercises.some(({ exercise }) => isBegun(exercise));
  const wasOpenedByPanel = REQUESTED_EXERCISE !== null;
  if ((isNewLearner && isOrdinaryPage()) || model.damagedFiles.length > 0 || wasOpenedByPanel) {
    showPanel();
  }

  const requested = exercises.find(
    ({ lesson, exercise }) =>
      exercise.id === REQUESTED_EXERCISE && lesson.path === model.notebookInView?.path,
  );
  if (requested) await runAndShowErrors(() => actions.open(requested));
}
