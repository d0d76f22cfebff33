/* Made from jaxtutor/server/protocol.py by `make generated`. Do not edit it. */

/** One exercise, with the learner's progress on it. */
export interface ExerciseOverview {
  id: string;
  /** Its key in the progress file. It is given only if an earlier lesson has the same id. */
  key?: string;
  title: string;
  passed: boolean;
  attempts: number;
  /** The hints that the learner has seen so far. */
  hints: Array<string>;
  hints_left: number;
}

/** One lesson, with the state of its notebook in the workspace. */
export interface LessonOverview {
  name: string;
  title: string;
  path: string;
  /** Whether the workspace lacks the lesson's notebook. */
  missing: boolean;
  /** The version of the course that the lesson is from. */
  version: string;
  /** The version that the learner's notebook records. It is empty if the notebook records none, and null if the file is not a lesson's notebook. */
  notebook_version: string | null;
  exercises: Array<ExerciseOverview>;
}

/** A suggested path through the course. */
export interface RouteOverview {
  title: string;
  /** The names of its lessons, in order. */
  lessons: Array<string>;
}

/** The grader's result for one exercise. */
export interface ExerciseGrade {
  id: string;
  /** Such as "passed", "wrong" or "timeout". */
  state: string;
  score: number;
  max_score: number;
  message: string | null;
}

/** The fields that the panel uses from one row of `jaxtutor grade --json`. */
export interface GradeReport {
  lesson?: string | null;
  status: string;
  /** It is null if the notebook could not be graded. */
  score: number | null;
  max_score?: number | null;
  /** All the grader's notes. Some of them repeat an exercise's message. */
  note: string | null;
  /** The notes that don't repeat an exercise's message. */
  general_note: string | null;
  exercises: Array<ExerciseGrade>;
}

/** The notebook that is being graded, or the one that was graded last. */
export interface GradingStatus {
  path: string;
  running: boolean;
  report?: GradeReport;
}

/** The reply to `GET course`: everything that the panel shows. */
export interface CourseOverview {
  workspace: string;
  /** Whether the workspace has been set up. */
  ready: boolean;
  title: string;
  /** Whether `jt.solution` shows worked solutions. */
  solutions: boolean;
  /** The key of the exercise that the learner worked on last. */
  last: string | null;
  /** The names of the damaged progress files that were kept. */
  damaged: Array<string>;
  routes: Array<RouteOverview>;
  lessons: Array<LessonOverview>;
  grading: GradingStatus | null;
}

/** The body of `POST lessons`, and a part of every other request that has a body. */
export interface WorkspaceRequest {
  /** The workspace that the panel shows. */
  workspace: string;
}

/** The reply to `POST lessons`. */
export interface AddedLessons {
  /** The paths of the new notebooks. */
  added: Array<string>;
}

/** The body of `POST hint`. */
export interface HintRequest extends WorkspaceRequest {
  /** The exercise's key if it has one, and otherwise its id. */
  exercise: string;
}

/** The reply to `POST hint`. */
export interface HintReply {
  /** All the hints that the learner has now seen. */
  hints: Array<string>;
}

/** The body of `POST reset`. */
export interface ResetRequest extends WorkspaceRequest {
  lesson: string;
}

/** The reply to `POST reset`. */
export interface ResetReply {
  /** The folder that keeps the learner's earlier work. */
  copy: string;
}

/** The body of `POST grade`. The report arrives later, in a `CourseOverview`. */
export interface GradeRequest extends WorkspaceRequest {
  path: string;
}

/** The reply to any request that fails. */
export interface ErrorReply {
  message: string;
}
