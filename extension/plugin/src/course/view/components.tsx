// Small components that the panel's sections share. React shows a string as text, never as markup.

import React, { type ReactNode, useEffect, useRef, useState } from "react";

import { type CourseActions, runAndShowErrors } from "../actions";
import type { CourseModel } from "../model";
import type { CourseOverview, LessonOverview } from "../protocol";

/** What every section of the panel is given. */
export interface SectionProps {
  course: CourseOverview;
  model: CourseModel;
  actions: CourseActions;
}

interface ButtonProps extends React.ButtonHTMLAttributes<HTMLButtonElement> {
  action: () => unknown;
}

/**
 * A button that ignores clicks until its action ends.
 * It never sets the `disabled` attribute, because that would take the keyboard's focus from it.
 */
export function Button({ action, disabled, ...attributes }: ButtonProps) {
  const [isBusy, setBusy] = useState(false);
  const press = () => {
    if (isBusy || disabled) return;
    setBusy(true);
    void runAndShowErrors(action).then(() => setBusy(false));
  };
  return (
    <button
      type="button"
      aria-disabled={isBusy || disabled}
      aria-busy={isBusy}
      onClick={press}
      {...attributes}
    />
  );
}

/** Text in which the words between backticks are shown as code. */
export function TextWithCode({ text }: { text: string }) {
  const spans = text.split(/`([^`]+)`/); // every second span stood between backticks
  return (
    <>{spans.map((span, index) => (index % 2 === 1 ? <code key={index}>{span}</code> : span))}</>
  );
}

/** A box with something that the learner should know. A screen reader announces an alert. */
export function Notice({ isAlert, children }: { isAlert?: boolean; children: ReactNode }) {
  return (
    <div className="jt-course-notice" role={isAlert ? "alert" : "note"}>
      {children}
    </div>
  );
}

const SYMBOLS = { passed: "✓", failed: "✗", untried: "○" };

export type ExerciseStatus = keyof typeof SYMBOLS;

/** The symbol for an exercise's status. The label is for a tooltip and for screen readers. */
export function StatusIcon({ status, label }: { status: ExerciseStatus; label: string }) {
  return (
    <span
      className="jt-course-glyph"
      data-kind={status}
      role="img"
      aria-label={label}
      title={label}
    >
      {SYMBOLS[status]}
    </span>
  );
}

/** Shows how many exercises of these lessons have been passed, as a fraction and as a bar. */
export function PassedCount({ lessons }: { lessons: LessonOverview[] }) {
  const exercises = lessons.flatMap((lesson) => lesson.exercises);
  const total = exercises.length;
  if (total === 0) return null;
  const passed = exercises.filter((exercise) => exercise.passed).length;
  return (
    <span className="jt-course-tally" role="img" aria-label={`${passed} of ${total} passed`}>
      {passed}/{total}
      <span className="jt-course-meter">
        <span style={{ width: `${(100 * passed) / total}%` }} />
      </span>
    </span>
  );
}

/** Returns a ref whose element is scrolled into view whenever `trigger` gets a new truthy value. */
export function useScrollIntoView<Target extends HTMLElement>(trigger: unknown) {
  const ref = useRef<Target>(null);
  useEffect(() => {
    if (trigger) ref.current?.scrollIntoView({ block: "nearest" });
  }, [trigger]);
  return ref;
}
