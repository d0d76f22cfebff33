// The places in the course that the panel can open, and which of them "Continue" opens.

import type { ExerciseOverview, LessonOverview } from "./protocol";

/** An exercise in a lesson, or the top of the lesson if there is no `exercise`. */
export interface Destination {
  lesson: LessonOverview;
  exercise?: ExerciseOverview;
}

/** Returns the name that identifies an exercise in the whole course. */
export function progressKey(exercise: ExerciseOverview): string {
  return exercise.key ?? exercise.id;
}

/** Returns whether the learner has tried an exercise, or has asked for a hint. */
export function isBegun(exercise: ExerciseOverview): boolean {
  return exercise.passed || exercise.attempts > 0 || exercise.hints.length > 0;
}

/** Returns every exercise of these lessons in order, each together with its lesson. */
export function allExercises(lessons: LessonOverview[]): Required<Destination>[] {
  return lessons.flatMap((lesson) => lesson.exercises.map((exercise) => ({ lesson, exercise })));
}

/**
 * Returns the first exercise that has not been passed. The search starts at the exercise that the
 * learner worked on last, and then goes on from the start of the course.
 */
export function nextDestination(
  lessons: LessonOverview[],
  lastKey: string | null,
): Destination | undefined {
  const exercises = allExercises(lessons);
  const lastIndex = exercises.findIndex(({ exercise }) => progressKey(exercise) === lastKey);
  const searchOrder = [...exercises.slice(Math.max(lastIndex, 0)), ...exercises];
  const next = searchOrder.find(({ exercise }) => !exercise.passed);
  if (!next) return undefined;
  // A lesson that has not been begun should be read from its top.
  return next.lesson.exercises.some(isBegun) ? next : { lesson: next.lesson };
}
