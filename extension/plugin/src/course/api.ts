// Sends requests to jaxtutor/server. The types of the messages are in protocol.ts.

import { URLExt } from "@jupyterlab/coreutils";
import { ServerConnection } from "@jupyterlab/services";

import type {
  AddedLessons,
  CourseOverview,
  ErrorReply,
  GradeRequest,
  HintReply,
  HintRequest,
  ResetReply,
  ResetRequest,
  WorkspaceRequest,
} from "./protocol";

/** The body and the reply of each route that takes a POST. */
export interface PostRoutes {
  lessons: { body: WorkspaceRequest; reply: AddedLessons };
  hint: { body: HintRequest; reply: HintReply };
  reset: { body: ResetRequest; reply: ResetReply };
  grade: { body: GradeRequest; reply: unknown };
}

type Server = ServerConnection.ISettings;

const EXTENSION_NOT_LOADED =
  "This Jupyter server has not loaded jaxtutor. Restart it, or run " +
  "`jupyter server extension enable jaxtutor` and then restart it.";

/** Fetches the course and the progress, for the workspace that holds the notebook at `near`. */
export function getCourse(server: Server, near: string): Promise<CourseOverview> {
  // An open panel must not count as activity, or JupyterHub could never stop an idle server.
  const query = URLExt.objectToQueryString({ near, no_track_activity: 1 });
  return request(server, "GET", `course${query}`);
}

/** Asks the server to change something in a workspace. */
export function post<Route extends keyof PostRoutes>(
  server: Server,
  route: Route,
  body: PostRoutes[Route]["body"],
): Promise<PostRoutes[Route]["reply"]> {
  return request(server, "POST", route, body);
}

/** Stops the grader, or makes the server forget its report. */
export function deleteGrade(server: Server): Promise<unknown> {
  return request(server, "DELETE", "grade");
}

/** Returns the JSON of the reply. If the request fails, it throws a message for the learner. */
async function request<Reply>(
  server: Server,
  method: string,
  route: string,
  body?: object,
): Promise<Reply> {
  const url = `${URLExt.join(server.baseUrl, "jaxtutor")}/${route}`;
  const options = { method, body: body && JSON.stringify(body) };
  const response = await ServerConnection.makeRequest(url, options, server);
  const reply: unknown = await response.json().catch(() => null);
  if (response.ok && reply) return reply as Reply;

  const fallback =
    response.status === 404 ? EXTENSION_NOT_LOADED : `The server answered ${response.status}.`;
  throw new Error((reply as ErrorReply | null)?.message ?? fallback);
}
