// One exercise in the list of lessons, with its hints.

import React from "react";

import { progressKey } from "../destinations";
import type { ExerciseOverview, LessonOverview } from "../protocol";
import {
  Button,
  type SectionProps,
  StatusIcon,
  TextWithCode,
  useScrollIntoView,
} from "./components";

interface ExerciseProps extends SectionProps {
  lesson: LessonOverview;
  exercise: ExerciseOverview;
}

export function ExerciseItem(props: ExerciseProps) {
  const { model, actions, lesson, exercise } = props;
  const key = progressKey(exercise);
  const hintsSeen = exercise.hints.length;
  const hasHints = hintsSeen + exercise.hints_left > 0;
  const showsHints = model.expanded.hints.has(key) && hintsSeen > 0;
  const ref = useScrollIntoView<HTMLLIElement>(showsHints && hintsSeen);
  const labelToShowHints = hintsSeen > 1 ? "Hints" : "Hint";

  // Looking again at hints that were already seen must not use up another one.
  const toggleHints = () =>
    hintsSeen > 0 ? model.setExpanded("hints", key, !showsHints) : actions.giveHint(exercise);

  return (
    <li className="jt-course-exercise" data-exercise={exercise.id} ref={ref}>
      <Button
        className="jt-course-row"
        title={`Go to ${exercise.id}`}
        action={() => actions.open({ lesson, exercise })}
      >
        <ProgressIcon exercise={exercise} />
        <span className="jt-course-name">
          <TextWithCode text={exercise.title} />
        </span>
      </Button>
      {hasHints && (
        <Button
          className="jt-course-link"
          aria-label={`Hints for ${exercise.id}`}
          aria-expanded={showsHints}
          action={toggleHints}
        >
          {showsHints ? "Hide" : labelToShowHints}
        </Button>
      )}
      <div className="jt-course-hints" aria-live="polite">
        {showsHints && <Hints {...props} />}
      </div>
    </li>
  );
}

function ProgressIcon({ exercise }: { exercise: ExerciseOverview }) {
  if (exercise.passed) return <StatusIcon status="passed" label="passed" />;
  if (exercise.attempts) return <StatusIcon status="failed" label="not passed yet" />;
  return <StatusIcon status="untried" label="not tried" />;
}

function Hints({ course, actions, exercise }: ExerciseProps) {
  const hasMore = exercise.hints_left > 0;
  return (
    <>
      <ol>
        {exercise.hints.map((hint, index) => (
          <li key={index}>
            <TextWithCode text={hint} />
          </li>
        ))}
      </ol>
      {!hasMore && course.solutions && (
        <p>
          Still stuck? <code>jt.solution("{exercise.id}")</code> shows a worked solution.
        </p>
      )}
      <Button disabled={!hasMore} action={() => actions.giveHint(exercise)}>
        {hasMore ? `Next hint (${exercise.hints_left} left)` : "No more hints"}
      </Button>
    </>
  );
}
