// Shows that a notebook is being graded, and then the grader's report.

import { PathExt } from "@jupyterlab/coreutils";
import React from "react";

import { allExercises } from "../destinations";
import type { ExerciseGrade, GradeReport, GradingStatus } from "../protocol";
import {
  Button,
  type ExerciseStatus,
  type SectionProps,
  StatusIcon,
  TextWithCode,
  useScrollIntoView,
} from "./components";

/** The words for the grader's states. Any other state is shown by its own name. */
const STATE_LABELS: Record<string, string> = {
  unanswered: "not answered",
  timeout: "ran out of time",
  memory: "ran out of memory",
  crashed: "crashed the kernel",
  output: "printed too much",
  flagged: "needs a teacher's look",
  error: "could not be graded",
};

// These two are for an exercise that has passed a check, and that the grader now fails.
const MAY_BE_BUSY = "It passed a check earlier. If your computer was busy, grade it again.";
const MAY_HAVE_CHANGED =
  "It passed a check earlier, but only what the notebook holds now is graded.";

function roundPoints(points?: number | null): number {
  return Number((points ?? 0).toFixed(2));
}

function headline({ running, report }: GradingStatus): string {
  if (running) return "Grading in a fresh kernel…";
  if (!report || report.score === null) return "Not graded";
  return `${roundPoints(report.score)} of ${roundPoints(report.max_score)} points`;
}

function statusOf(grade: ExerciseGrade): ExerciseStatus {
  if (grade.state === "passed") return "passed";
  return grade.state === "unanswered" ? "untried" : "failed";
}

export function GradeSection({ grading, ...props }: SectionProps & { grading: GradingStatus }) {
  const { path, running, report } = grading;
  const ref = useScrollIntoView<HTMLElement>(`${running} ${path}`);
  return (
    <section className="jt-course-grade" aria-label="Grade" ref={ref}>
      <header>
        <strong role="status">{headline(grading)}</strong>
        <Button className="jt-course-link" action={() => props.model.clearGrade()}>
          {running ? "Stop" : "Close"}
        </Button>
      </header>
      <small>{PathExt.basename(path)}, as it was saved</small>
      {running && <progress aria-label="Grading" />}
      {report?.general_note && (
        <p>
          <TextWithCode text={report.general_note} />
        </p>
      )}
      <ul>
        {report?.exercises.map((grade) => (
          <GradeItem key={grade.id} grade={grade} report={report} {...props} />
        ))}
      </ul>
    </section>
  );
}

function GradeItem(props: SectionProps & { grade: ExerciseGrade; report: GradeReport }) {
  const { grade, report, course, actions } = props;
  const destination = allExercises(course.lessons).find(
    ({ lesson, exercise }) => lesson.name === report.lesson && exercise.id === grade.id,
  );
  const status = statusOf(grade);
  const label = STATE_LABELS[grade.state] ?? grade.state;
  // An unanswered exercise gets only its headline. The other lines are about running its check.
  const message = status === "untried" ? grade.message?.split("\n")[0] : grade.message;
  return (
    <li data-exercise={grade.id}>
      <Button className="jt-course-row" action={() => destination && actions.open(destination)}>
        <StatusIcon status={status} label={label} />
        <span className="jt-course-name">{grade.id}</span>
        <span className="jt-course-tally">
          {roundPoints(grade.score)}/{roundPoints(grade.max_score)}
        </span>
      </Button>
      {status !== "passed" && (
        <p>
          <TextWithCode text={message || label} />
        </p>
      )}
      {status !== "passed" && destination?.exercise.passed && (
        <p>
          <em>{grade.state === "timeout" ? MAY_BE_BUSY : MAY_HAVE_CHANGED}</em>
        </p>
      )}
    </li>
  );
}
