// What jaxtutor/server answers, and how to ask it.

import { URLExt } from "@jupyterlab/coreutils";
import { ServerConnection } from "@jupyterlab/services";

export interface Exercise {
  id: string;
  key?: string; // given only if an earlier lesson has the same id
  title: string;
  passed: boolean;
  attempts: number;
  hints: string[]; // those seen so far
  hints_left: number;
}

/** Names an exercise in the whole course. */
export const keyOf = (exercise: Exercise) => exercise.key ?? exercise.id;

export interface Lesson {
  name: string;
  title: string;
  path: string;
  missing: boolean;
  version: string;
  notebook_version: string | null;
  exercises: Exercise[];
}

export interface Mark {
  id: string;
  state: string;
  score: number;
  max_score: number;
  message: string | null;
}

export interface Report {
  lesson?: string | null;
  status: string;
  score: number | null;
  max_score?: number | null;
  note: string | null;
  exercises: Mark[];
}

export interface Grading {
  path: string;
  running: boolean;
  report?: Report;
}

export interface Course {
  workspace: string;
  ready: boolean;
  title: string;
  solutions: boolean;
  last: string | null;
  damaged: string[];
  routes: { title: string; lessons: string[] }[];
  lessons: Lesson[];
  grading: Grading | null;
}

const NO_ROUTES =
  "This Jupyter server has not loaded jaxtutor. Restart it, or run " +
  "`jupyter server extension enable jaxtutor` and then restart it.";

export async function request<T>(
  server: ServerConnection.ISettings,
  method: string,
  route: string,
  body?: object,
): Promise<T> {
  const url = URLExt.join(server.baseUrl, "jaxtutor") + `/${route}`;
  const init = { method, body: body && JSON.stringify(body) };
  const response = await ServerConnection.makeRequest(url, init, server);
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  const fallback = response.status === 404 ? NO_ROUTES : `The server answered ${response.status}.`;
  throw new Error(answer?.message ?? fallback);
}
