// The choice of a route, and the list of that route's lessons.

import { caretDownIcon, caretRightIcon } from "@jupyterlab/ui-components";
import React from "react";

import { runAndShowErrors } from "../actions";
import type { LessonOverview } from "../protocol";
import { Button, PassedCount, type SectionProps } from "./components";
import { ExerciseItem } from "./exercise";
import { isOutdated } from "./notices";

export function Routes({ course, model }: SectionProps) {
  if (course.routes.length === 0) return null;
  // The first choice is no route, which lists every lesson.
  const choices = [undefined, ...course.routes.map((route) => route.title)];
  return (
    <section role="radiogroup" aria-label="Routes">
      <h3>Routes</h3>
      {choices.map((route, index) => (
        <label className="jt-course-row" key={index}>
          <input
            type="radio"
            name="jt-course-route"
            checked={route === model.route}
            onChange={() => model.savePreferences({ route })}
          />
          <span className="jt-course-name">{route ?? "Every lesson"}</span>
          <PassedCount lessons={model.lessonsOn(route)} />
        </label>
      ))}
    </section>
  );
}

export function Lessons(props: SectionProps) {
  return (
    <section>
      <h3>Lessons</h3>
      <ul aria-label="Lessons" onKeyDown={moveFocus}>
        {props.model.lessonsOn(props.model.route).map((lesson) => (
          <LessonItem key={lesson.name} lesson={lesson} {...props} />
        ))}
      </ul>
    </section>
  );
}

/** Moves between rows with the arrow keys, Home and End. Tab would stop at every button. */
function moveFocus(event: React.KeyboardEvent<HTMLElement>): void {
  const rows = [...event.currentTarget.querySelectorAll<HTMLElement>("button.jt-course-row")];
  const item = (event.target as Element).closest("li:has(> .jt-course-row)");
  const current = rows.findIndex((row) => row.parentElement === item);
  const targets: Record<string, number> = {
    ArrowDown: current + 1,
    ArrowUp: current - 1,
    Home: 0,
    End: rows.length - 1,
  };
  const target = targets[event.key];
  if (target === undefined) return;
  rows[target]?.focus();
  event.preventDefault();
}

function LessonItem({ lesson, ...props }: SectionProps & { lesson: LessonOverview }) {
  const { model, actions } = props;
  const isExpanded = model.expanded.lessons.has(lesson.name);
  const caret = isExpanded ? caretDownIcon : caretRightIcon;
  return (
    <li data-lesson={lesson.name} aria-current={lesson === model.lessonInView}>
      <button
        type="button"
        className="jt-course-row"
        aria-expanded={isExpanded}
        onClick={() => model.setExpanded("lessons", lesson.name, !isExpanded)}
        onDoubleClick={() => void runAndShowErrors(() => actions.open({ lesson }))}
      >
        <caret.react tag="span" className="jt-course-glyph" />
        <span className="jt-course-name">
          {lesson.title} {isOutdated(lesson) && <small>other version</small>}
        </span>
        <PassedCount lessons={[lesson]} />
      </button>
      {isExpanded && (
        <div className="jt-course-lesson">
          <ul>
            {lesson.exercises.map((exercise) => (
              <ExerciseItem key={exercise.id} lesson={lesson} exercise={exercise} {...props} />
            ))}
          </ul>
          <div className="jt-course-bar">
            <Button action={() => actions.open({ lesson })}>Open lesson</Button>
            {!lesson.missing && <Button action={() => actions.reset(lesson)}>Reset…</Button>}
          </div>
        </div>
      )}
    </li>
  );
}
