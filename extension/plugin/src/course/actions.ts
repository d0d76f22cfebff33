// What a learner can ask for. The panel's buttons and the palette's commands both come here.

import { Dialog, InputDialog, showDialog, showErrorMessage } from "@jupyterlab/apputils";

import { insertNearest } from "../insert-cell";
import { type Exercise, keyOf, type Lesson } from "./api";
import { jumpTo, jumpToTop, nearest } from "./cells";
import type { Host } from "./host";
import type { CourseModel } from "./model";
import { nextStop, type Stop, stops } from "./next";

/** Runs an action, and tells the learner if it fails. */
export async function attempt(action: () => unknown): Promise<void> {
  try {
    await action();
  } catch (error) {
    const { name, message } = error as Error;
    // The learner has declined to save over a file that changed on disk, and knows it.
    if (name !== "ModalCancelError") await showErrorMessage("jaxtutor", message);
  }
}

export class Actions {
  constructor(
    private readonly model: CourseModel,
    private readonly host: Host,
  ) {}

  get next(): Stop | undefined {
    return nextStop(this.model.lessonsOn(this.model.route), this.model.course?.last ?? null);
  }

  /** Sets up the workspace, or adds the notebooks that it lacks. */
  async addLessons(): Promise<void> {
    await this.model.send("POST", "lessons");
  }

  async open({ lesson, exercise }: Stop): Promise<void> {
    if (lesson.missing) await this.addLessons();
    const panel = await this.host.open(lesson.path, exercise?.id);
    if (panel && exercise && !(await jumpTo(panel.content, exercise))) {
      const remedy = "Reset the lesson to get them. A copy of your work is kept.";
      throw new Error(`${lesson.path} has no cells for ${exercise.id}. ${remedy}`);
    }
  }

  async resume(): Promise<void> {
    if (this.next) await this.open(this.next);
  }

  async pickExercise(): Promise<void> {
    const all = stops(this.model.lessonsOn(undefined));
    const items = all.map((it) => `${it.lesson.title}: ${it.exercise.title} (${it.exercise.id})`);
    const current = all.findIndex((stop) => keyOf(stop.exercise) === this.model.course?.last);
    const title = "Go to an exercise";
    const { value } = await InputDialog.getItem({ title, items, current: Math.max(current, 0) });
    const stop = all[items.indexOf(value ?? "")];
    if (stop) await this.open(stop);
  }

  async hint(exercise: Exercise): Promise<void> {
    await this.model.send("POST", "hint", { exercise: keyOf(exercise) });
    this.model.unfold("hints", keyOf(exercise));
  }

  async hintHere(): Promise<void> {
    const [lesson, panel] = [this.model.lessonInView, this.host.current];
    const exercise = lesson && panel && nearest(panel.content, lesson.exercises);
    if (!exercise) throw new Error("Open a lesson, and click on one of an exercise's cells.");
    if (!this.model.lessonsOn(this.model.route).includes(lesson))
      this.model.choose({ route: undefined });
    this.model.unfold("lessons", lesson.name);
    await this.hint(exercise);
  }

  insertCode(): void {
    const notebook = this.host.current?.content;
    if (!notebook || !insertNearest(notebook))
      throw new Error("No explorer in this notebook has edits. Run jt.show(model), and edit it.");
  }

  async reset(lesson: Lesson | undefined): Promise<void> {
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

    const panel = this.host.find(lesson.path);
    const context = panel?.context;
    if (context?.model.dirty) await context.save(); // so that the copy has the latest work
    const { copy } = await this.model.send<{ copy: string }>("POST", "reset", {
      lesson: lesson.name,
    });
    await context?.revert();
    if (panel) jumpToTop(panel.content); // or it can be left scrolled to where nothing is drawn
    if (this.model.course?.grading?.path === lesson.path) await this.clearGrade();
    await this.host.restartKernel(lesson.path); // or the old answers would live on
    await showDialog({
      title: `${lesson.title} was reset`,
      body: `Your earlier work is in “${copy}”.`,
      buttons: [Dialog.okButton()],
    });
  }

  async grade(): Promise<void> {
    const context = this.host.current?.context;
    if (!context) throw new Error("Open the notebook that you want graded.");
    if (context.contentsModel?.writable !== false) await context.save();
    await this.model.send("POST", "grade", { path: context.localPath });
  }

  /** Stops the grader, or puts its report away. */
  async clearGrade(): Promise<void> {
    await this.model.send("DELETE", "grade");
  }
}
