// The routes, their lessons, and each lesson's exercises with their hints.

import { caretDownIcon, caretRightIcon } from "@jupyterlab/ui-components";
import React from "react";

import { attempt } from "../actions";
import { type Exercise, keyOf, type Lesson } from "../api";
import { isOutdated } from "./notices";
import { Button, Glyph, type Props, Prose, Tally, useReveal } from "./parts";

export function Routes({ course, model }: Props) {
  if (!course.routes.length) return null;
  return (
    <section role="radiogroup" aria-label="Routes">
      <h3>Routes</h3>
      {[undefined, ...course.routes.map((route) => route.title)].map((route, index) => (
        <label className="jt-course-row" key={index}>
          <input
            type="radio"
            name="jt-course-route"
            checked={route === model.route}
            onChange={() => model.choose({ route })}
          />
          <span className="jt-course-name">{route ?? "Every lesson"}</span>
          <Tally lessons={model.lessonsOn(route)} />
        </label>
      ))}
    </section>
  );
}

export function Lessons(props: Props) {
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

/** The arrow keys step through the rows, which is quicker than Tab through every button. */
function moveFocus(event: React.KeyboardEvent<HTMLElement>): void {
  const rows = [...event.currentTarget.querySelectorAll<HTMLElement>("button.jt-course-row")];
  const item = (event.target as Element).closest("li:has(> .jt-course-row)");
  const at = rows.findIndex((row) => row.parentElement === item);
  const to = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: rows.length - 1 }[event.key];
  if (to === undefined) return;
  rows[to]?.focus();
  event.preventDefault();
}

function LessonItem({ lesson, ...props }: Props & { lesson: Lesson }) {
  const { model, actions } = props;
  const isOpen = model.unfolded.lessons.has(lesson.name);
  const caret = isOpen ? caretDownIcon : caretRightIcon;
  return (
    <li data-lesson={lesson.name} aria-current={lesson === model.lessonInView}>
      <button
        type="button"
        className="jt-course-row"
        aria-expanded={isOpen}
        onClick={() => model.unfold("lessons", lesson.name, !isOpen)}
        onDoubleClick={() => void attempt(() => actions.open({ lesson }))}
      >
        <caret.react tag="span" className="jt-course-glyph" />
        <span className="jt-course-name">
          {lesson.title} {isOutdated(lesson) && <small>other version</small>}
        </span>
        <Tally lessons={[lesson]} />
      </button>
      {isOpen && (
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

function ExerciseItem(props: Props & { lesson: Lesson; exercise: Exercise }) {
  const { course, model, actions, lesson, exercise } = props;
  const { id, title, passed, attempts, hints, hints_left } = exercise;
  const key = keyOf(exercise);
  const isOpen = model.unfolded.hints.has(key) && hints.length > 0;
  const ref = useReveal<HTMLLIElement>(isOpen && hints.length);
  // Looking again at hints already seen must not use up another.
  const toggle = () =>
    hints.length ? model.unfold("hints", key, !isOpen) : actions.hint(exercise);
  return (
    <li className="jt-course-exercise" data-exercise={id} ref={ref}>
      <Button
        className="jt-course-row"
        title={`Go to ${id}`}
        action={() => actions.open({ lesson, exercise })}
      >
        <Glyph
          kind={passed ? "passed" : attempts ? "failed" : "untried"}
          label={passed ? "passed" : attempts ? "not passed yet" : "not tried"}
        />
        <span className="jt-course-name">
          <Prose text={title} />
        </span>
      </Button>
      {hints.length + hints_left > 0 && (
        <Button
          className="jt-course-link"
          aria-label={`Hints for ${id}`}
          aria-expanded={isOpen}
          action={toggle}
        >
          {isOpen ? "Hide" : hints.length > 1 ? "Hints" : "Hint"}
        </Button>
      )}
      <div className="jt-course-hints" aria-live="polite">
        {isOpen && (
          <>
            <ol>
              {hints.map((hint, index) => (
                <li key={index}>
                  <Prose text={hint} />
                </li>
              ))}
            </ol>
            {!hints_left && course.solutions && (
              <p>
                Still stuck? <code>jt.solution("{id}")</code> shows a worked solution.
              </p>
            )}
            <Button disabled={!hints_left} action={() => actions.hint(exercise)}>
              {hints_left ? `Next hint (${hints_left} left)` : "No more hints"}
            </Button>
          </>
        )}
      </div>
    </li>
  );
}
