// What a learner can ask for. The panel's buttons and the palette's commands both call these.

import { Dialog, InputDialog, showDialog, showErrorMessage } from "@jupyterlab/apputils";

import { insertCodeOfNearestExplorer } from "../insert-cell";
import { jumpToExercise, jumpToTop, nearestExercise } from "./cells";
import { allExercises, type Destination, nextDestination, progressKey } from "./destinations";
import type { CourseModel } from "./model";
import type { Notebooks } from "./notebooks";
import type { ExerciseOverview, LessonOverview } from "./protocol";

/** Runs an action, and shows its error in a dialog if it fails. */
export async function runAndShowErrors(action: () => unknown): Promise<void> {
  try {
    await action();
  } catch (error) {
    const { name, message } = error as Error;
    // The learner chose not to save over a file that had changed on disk, so this is no surprise.
    if (name === "ModalCancelError") return;
    await showErrorMessage("jaxtutor", message);
  }
}

export class CourseActions {
  constructor(
    private readonly model: CourseModel,
    private readonly notebooks: Notebooks,
  ) {}

  /** Where "Continue" goes. It is undefined if every exercise on the route has been passed. */
  get next(): Destination | undefined {
    const lessons = this.model.lessonsOn(this.model.route);
    return nextDestination(lessons, this.model.course?.last ?? null);
  }

  /** Sets up the workspace, or adds the notebooks that it lacks. */
  async addLessons(): Promise<void> {
    await this.model.post("lessons", {});
  }

  /** Opens a lesson's notebook, and scrolls to the exercise if one is given. */
  async open({ lesson, exercise }: Destination): Promise<void> {
    if (lesson.missing) await this.addLessons();
    const panel = await this.notebooks.open(lesson.path, exercise?.id);
    if (!panel || !exercise) return;
    const wasFound = await jumpToExercise(panel.content, exercise);
    if (!wasFound) {
      const remedy = "Reset the lesson to get them. A copy of your work is kept.";
      throw new Error(`${lesson.path} has no cells for ${exercise.id}. ${remedy}`);
    }
  }

  async openNext(): Promise<void> {
    if (this.next) await this.open(this.next);
  }

  /** Shows a list of all the exercises, and opens the one that the learner picks. */
  async pickExercise(): Promise<void> {
    const exercises = allExercises(this.model.course?.lessons ?? []);
    const items = exercises.map(
      ({ lesson, exercise }) => `${lesson.title}: ${exercise.title} (${exercise.id})`,
    );
    const lastKey = this.model.course?.last;
    const lastIndex = exercises.findIndex(({ exercise }) => progressKey(exercise) === lastKey);
    const { value } = await InputDialog.getItem({
      title: "Go to an exercise",
      items,
      current: Math.max(lastIndex, 0),
    });
    const picked = exercises[items.indexOf(value ?? "")];
    if (picked) await this.open(picked);
  }

  /** Shows one more hint for an exercise. */
  async giveHint(exercise: ExerciseOverview): Promise<void> {
    const key = progressKey(exercise);
    await this.model.post("hint", { exercise: key });
    this.model.setExpanded("hints", key, true);
  }

  /** Shows one more hint for the exercise that is nearest to the active cell. */
  async giveHintNearActiveCell(): Promise<void> {
    const lesson = this.model.lessonInView;
    const panel = this.notebooks.inView;
    const exercise = lesson && panel && nearestExercise(panel.content, lesson.exercises);
    if (!exercise) throw new Error("Open a lesson, and click on one of an exercise's cells.");
    // The hint appears under its lesson, so the panel must list that lesson.
    const isListed = this.model.lessonsOn(this.model.route).includes(lesson);
    if (!isListed) this.model.savePreferences({ route: undefined });
    this.model.setExpanded("lessons", lesson.name, true);
    await this.giveHint(exercise);
  }

  /** Adds a cell with the code of the edits in the nearest explorer. */
  insertCode(): void {
    const notebook = this.notebooks.inView?.content;
    if (!notebook || !insertCodeOfNearestExplorer(notebook)) {
      throw new Error("No explorer in this notebook has edits. Run jt.show(model), and edit it.");
    }
  }

  /** Asks the learner to confirm, and then gives them a fresh notebook and kernel for a lesson. */
  async reset(lesson: LessonOverview | undefined): Promise<void> {
    if (!lesson) throw new Error("Open the lesson that you want to reset.");
    const { button } = await showDialog({
      title: `Reset ${lesson.title}?`,
      body:
        `${lesson.path} starts afresh, with a new kernel, and its exercises count as not tried. ` +
        "Your notebook and your progress are first copied to the folder “copies”.",
      buttons: [Dialog.cancelButton(), Dialog.warnButton({ label: "Keep a copy and reset" })],
      defaultButton: 0,
    });
    if (!button.accept) return;

    const panel = this.notebooks.findOpen(lesson.path);
    if (panel?.context.model.dirty) await panel.context.save(); // the copy needs the latest work
    const { copy } = await this.model.post("reset", { lesson: lesson.name });
    if (panel) {
      await panel.context.revert();
      jumpToTop(panel.content); // otherwise it can stay scrolled to a place where nothing is drawn
    }
    if (this.model.course?.grading?.path === lesson.path) await this.model.clearGrade();
    await this.notebooks.restartKernel(lesson.path); // the kernel still has the old answers
    await showDialog({
      title: `${lesson.title} was reset`,
      body: `Your earlier work is in “${copy}”.`,
      buttons: [Dialog.okButton()],
    });
  }

  /** Saves the notebook that is in view, and starts to grade it. */
  async grade(): Promise<void> {
    const context = this.notebooks.inView?.context;
    if (!context) throw new Error("Open the notebook that you want graded.");
    const isReadOnly = context.contentsModel?.writable === false;
    if (!isReadOnly) await context.save();
    await this.model.post("grade", { path: context.localPath });
  }
}
