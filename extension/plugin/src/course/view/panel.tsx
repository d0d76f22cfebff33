// The course panel's widget, and the buttons at its top.

import type { JupyterFrontEnd } from "@jupyterlab/application";
import { VDomRenderer } from "@jupyterlab/ui-components";
import type { Message } from "@lumino/messaging";
import React from "react";

import type { CourseActions } from "../actions";
import { allExercises, isBegun } from "../destinations";
import type { CourseModel } from "../model";
import { Button, Notice, type SectionProps, TextWithCode } from "./components";
import { GradeSection } from "./grade";
import { courseIcon } from "./icon";
import { Lessons, Routes } from "./lessons";
import { Notices } from "./notices";
import "./panel.css";

export class CoursePanel extends VDomRenderer<CourseModel> {
  private takesFocusWhenActivated = true;

  constructor(
    model: CourseModel,
    private readonly actions: CourseActions,
  ) {
    super(model);
    this.id = "jaxtutor-course";
    this.title.icon = courseIcon;
    this.title.caption = "JAX Course";
    this.addClass("jt-course");
    this.node.tabIndex = -1;
    this.node.setAttribute("role", "region");
    this.node.setAttribute("aria-label", "JAX Course");
  }

  /** Shows the panel. Without `takeFocus`, the learner can go on typing in the notebook. */
  reveal(shell: JupyterFrontEnd.IShell, takeFocus: boolean): void {
    if (this.isVisible && !takeFocus) return;
    this.takesFocusWhenActivated = takeFocus;
    if (this.isVisible) this.activate();
    else shell.activateById(this.id);
  }

  protected onActivateRequest(): void {
    if (this.takesFocusWhenActivated && !this.node.contains(document.activeElement))
      this.node.focus();
    this.takesFocusWhenActivated = true;
  }

  protected onAfterAttach(message: Message): void {
    super.onAfterAttach(message);
    this.onAfterShow(); // Lumino does not call it for a panel that is visible from the start
  }

  protected onAfterShow(): void {
    this.model.isPanelVisible = this.isVisible;
    this.model.refreshIfVisible();
  }

  protected onAfterHide(): void {
    this.model.isPanelVisible = false;
  }

  protected render() {
    const { course, error } = this.model;
    const props = course && { course, model: this.model, actions: this.actions };
    return (
      <>
        <h2>{course?.title ?? "jaxtutor"}</h2>
        {error && (
          <Notice isAlert>
            <p>
              <TextWithCode text={error} />
            </p>
          </Notice>
        )}
        {props && (course.ready ? <Dashboard {...props} /> : <Welcome {...props} />)}
      </>
    );
  }
}

/** What the panel shows until the workspace is set up. */
function Welcome({ course, actions }: SectionProps) {
  return (
    <div className="jt-course-top">
      <p>
        This course has {course.lessons.length} lessons, with {allExercises(course.lessons).length}{" "}
        exercises that check your answers.
      </p>
      <p>
        Setting up writes its notebooks and a progress file to the folder{" "}
        <code>{course.workspace || "."}</code>. Nothing is overwritten.
      </p>
      <Button className="jt-course-primary" action={() => actions.addLessons()}>
        Set up the course
      </Button>
    </div>
  );
}

/** What the panel shows for a workspace that is set up. */
function Dashboard(props: SectionProps) {
  const { course, model, actions } = props;
  return (
    <>
      <div className="jt-course-top">
        <ContinueButton {...props} />
        <Button
          disabled={!model.notebookInView || course.grading?.running}
          title="Saves the notebook in view, and runs the course's grader on it in a fresh kernel"
          action={() => actions.grade()}
        >
          Grade my notebook
        </Button>
        <Button
          disabled={!model.notebookInView}
          title="Adds a cell that repeats your edits in the explorer nearest the active cell"
          action={() => actions.insertCode()}
        >
          Insert the explorer's code
        </Button>
      </div>
      <Notices {...props} />
      {course.grading && <GradeSection grading={course.grading} {...props} />}
      <Routes {...props} />
      <Lessons {...props} />
    </>
  );
}

function ContinueButton({ course, model, actions }: SectionProps) {
  const { next } = actions;
  if (!next) return <p>You have passed every exercise{model.route && " on this route"}.</p>;
  const title = next.exercise ? `${next.lesson.title}: ${next.exercise.title}` : next.lesson.title;
  const hasBegun = allExercises(course.lessons).some(({ exercise }) => isBegun(exercise));
  return (
    <Button className="jt-course-primary" action={() => actions.openNext()}>
      <strong>{hasBegun ? "Continue" : "Start"}</strong> <span>{title}</span>
    </Button>
  );
}
