// The grader at work, and then its report.

import { PathExt } from "@jupyterlab/coreutils";
import React from "react";

import type { Grading, Mark, Report } from "../api";
import { stops } from "../next";
import { Button, Glyph, type Props, Prose, useReveal } from "./parts";

const STATES: Record<string, string> = {
  unanswered: "not answered",
  timeout: "ran out of time",
  memory: "ran out of memory",
  crashed: "crashed the kernel",
  output: "printed too much",
  flagged: "needs a teacher's look",
  error: "could not be graded",
};

// For an exercise that has passed a check, and now fails.
const MAY_BE_BUSY = "It passed a check earlier. If your computer was busy, grade it again.";
const MAY_HAVE_CHANGED =
  "It passed a check earlier, but only what the notebook holds now is graded.";

const points = (value?: number | null) => Number(value?.toFixed(2) ?? 0);

/** For the sake of grades.csv, a note repeats some of the messages that are listed below it. */
function ownNote({ note, exercises }: Report): string {
  const without = (text: string, mark: Mark) => text.replace(`${mark.id}: ${mark.message}`, "");
  return exercises.reduce(without, note ?? "").trim();
}

export function Grade({ grading, ...props }: Props & { grading: Grading }) {
  const { path, running, report } = grading;
  const ref = useReveal<HTMLElement>(`${running} ${path}`);
  const score = report?.score ?? null;
  const note = report && ownNote(report);
  const verdict =
    score === null ? "Not graded" : `${points(score)} of ${points(report?.max_score)} points`;
  return (
    <section className="jt-course-grade" aria-label="Grade" ref={ref}>
      <header>
        <strong role="status">{running ? "Grading in a fresh kernel…" : verdict}</strong>
        <Button className="jt-course-link" action={() => props.actions.clearGrade()}>
          {running ? "Stop" : "Close"}
        </Button>
      </header>
      <small>{PathExt.basename(path)}, as it was saved</small>
      {running && <progress aria-label="Grading" />}
      {note && (
        <p>
          <Prose text={note} />
        </p>
      )}
      <ul>
        {report?.exercises.map((mark) => (
          <MarkItem key={mark.id} mark={mark} lesson={report.lesson} {...props} />
        ))}
      </ul>
    </section>
  );
}

function MarkItem(props: Props & { mark: Mark; lesson: Report["lesson"] }) {
  const { mark, lesson, course, actions } = props;
  const graded = course.lessons.filter((it) => it.name === lesson);
  const stop = stops(graded).find((it) => it.exercise.id === mark.id);
  const kind =
    mark.state === "passed" ? "passed" : mark.state === "unanswered" ? "untried" : "failed";
  const label = STATES[mark.state] ?? mark.state;
  // The later lines for an unanswered exercise are advice on running its check.
  const message = kind === "untried" ? mark.message?.split("\n")[0] : mark.message;
  return (
    <li data-exercise={mark.id}>
      <Button className="jt-course-row" action={() => stop && actions.open(stop)}>
        <Glyph kind={kind} label={label} />
        <span className="jt-course-name">{mark.id}</span>
        <span className="jt-course-tally">
          {points(mark.score)}/{points(mark.max_score)}
        </span>
      </Button>
      {kind !== "passed" && (
        <p>
          <Prose text={message || label} />
        </p>
      )}
      {kind !== "passed" && stop?.exercise.passed && (
        <p>
          <em>{mark.state === "timeout" ? MAY_BE_BUSY : MAY_HAVE_CHANGED}</em>
        </p>
      )}
    </li>
  );
}
