// Where "Continue" leads.

import { type Exercise, keyOf, type Lesson } from "./api";

/** An exercise, or the top of a lesson. */
export interface Stop {
  lesson: Lesson;
  exercise?: Exercise;
}

export const isTouched = (exercise: Exercise) =>
  exercise.passed || exercise.attempts > 0 || exercise.hints.length > 0;

export const stops = (lessons: Lesson[]): Required<Stop>[] =>
  lessons.flatMap((lesson) => lesson.exercises.map((exercise) => ({ lesson, exercise })));

/** The first exercise not yet passed, from the last one worked on, and then from the start. */
export function nextStop(lessons: Lesson[], last: string | null): Stop | undefined {
  const all = stops(lessons);
  const from = all.findIndex((stop) => keyOf(stop.exercise) === last);
  const next = [...all.slice(Math.max(from, 0)), ...all].find((stop) => !stop.exercise.passed);
  // A lesson that has not been begun is to be read from its top.
  return next && !next.lesson.exercises.some(isTouched) ? { lesson: next.lesson } : next;
}
