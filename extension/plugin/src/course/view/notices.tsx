// The notices about a damaged progress file, missing lessons, and a notebook of another version.

import React from "react";

import type { LessonOverview } from "../protocol";
import { Button, Notice, type SectionProps } from "./components";

/** Returns whether the learner's notebook is from another version of the course. */
export function isOutdated(lesson: LessonOverview): boolean {
  return lesson.notebook_version !== null && lesson.notebook_version !== lesson.version;
}

export function Notices({ course, model, actions }: SectionProps) {
  const missingCount = course.lessons.filter((lesson) => lesson.missing).length;
  const lesson = model.lessonInView;
  return (
    <>
      {model.damagedFiles.length > 0 && (
        <Notice isAlert>
          <p>
            Your progress file was damaged, and is kept as{" "}
            <code>{model.damagedFiles.join(", ")}</code>. Your notebooks are unharmed. Run their
            checks again to rebuild your progress.
          </p>
          <Button action={() => model.savePreferences({ dismissed: course.damaged })}>
            Dismiss
          </Button>
        </Notice>
      )}
      {missingCount > 0 && (
        <Notice>
          <p>
            {missingCount > 1 ? `${missingCount} lessons are` : "1 lesson is"} not in your workspace
            yet. Adding never changes a notebook that you have.
          </p>
          <Button action={() => actions.addLessons()}>
            Add {missingCount > 1 ? "them" : "it"}
          </Button>
        </Notice>
      )}
      {lesson && isOutdated(lesson) && lesson.path === model.notebookInView?.path && (
        <Notice>
          <p>
            This notebook is from{" "}
            {lesson.notebook_version ? `version ${lesson.notebook_version}` : "an earlier version"}{" "}
            of the course, which is now at version {lesson.version}. You can go on with it, or reset
            it to get the current one. A copy of yours is kept.
          </p>
          <Button action={() => actions.reset(lesson)}>Reset to version {lesson.version}…</Button>
        </Notice>
      )}
    </>
  );
}
