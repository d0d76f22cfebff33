// Adds the course's commands to Jupyter, and to its command palette.

import type { JupyterFrontEnd } from "@jupyterlab/application";
import type { ICommandPalette } from "@jupyterlab/apputils";

import { type CourseActions, runAndShowErrors } from "./actions";
import type { CourseModel } from "./model";
import { courseIcon } from "./view/icon";

export const SHOW_PANEL_COMMAND = "jaxtutor:show-panel";

type CommandOptions = Parameters<JupyterFrontEnd["commands"]["addCommand"]>[1];

interface WorkspaceCommand {
  label: string;
  isEnabled?: () => boolean;
  action: () => unknown;
}

export function addCommands(
  app: JupyterFrontEnd,
  palette: ICommandPalette | null,
  model: CourseModel,
  actions: CourseActions,
  showPanel: (takeFocus?: boolean) => void,
): void {
  function addCommand(command: string, options: CommandOptions): void {
    app.commands.addCommand(command, options);
    palette?.addItem({ command, category: "jaxtutor" });
  }

  /** Adds a command that needs a workspace. If there is a problem, it shows the panel. */
  function addWorkspaceCommand(command: string, { label, isEnabled, action }: WorkspaceCommand) {
    const execute = async () => {
      // The model is not refreshed while the panel is closed, so it may be out of date.
      const course = await model.refresh().catch(() => null);
      if (!course?.ready || model.damagedFiles.length > 0) showPanel();
      if (course?.ready) await runAndShowErrors(action);
    };
    addCommand(command, { label, isEnabled, execute });
  }

  const hasNotebookInView = () => model.notebookInView !== null;

  addCommand(SHOW_PANEL_COMMAND, {
    label: (args) => (args.isLauncher ? "JAX Course" : "Show the Course Panel"),
    caption: "Lessons, progress, hints and grading",
    icon: (args) => (args.isLauncher ? courseIcon : undefined),
    execute: () => showPanel(true),
  });
  addCommand("jaxtutor:insert-code", {
    label: "Insert the Explorer's Code as a Cell",
    isEnabled: hasNotebookInView,
    execute: () => runAndShowErrors(() => actions.insertCode()),
  });
  addWorkspaceCommand("jaxtutor:continue", {
    label: "Continue the Course",
    action: () => (actions.next ? actions.openNext() : showPanel()),
  });
  addWorkspaceCommand("jaxtutor:go-to-exercise", {
    label: "Go to an Exercise…",
    action: () => actions.pickExercise(),
  });
  addWorkspaceCommand("jaxtutor:hint", {
    label: "Give Me a Hint",
    isEnabled: hasNotebookInView,
    action: () => {
      showPanel();
      return actions.giveHintNearActiveCell();
    },
  });
  addWorkspaceCommand("jaxtutor:grade", {
    label: "Grade My Notebook",
    isEnabled: hasNotebookInView,
    action: () => {
      showPanel();
      return actions.grade();
    },
  });
  addWorkspaceCommand("jaxtutor:reset", {
    label: "Reset This Lesson…",
    isEnabled: hasNotebookInView,
    action: () => actions.reset(model.lessonInView),
  });
}
