// The panel's state: the course as the server last described it, and the learner's own choices.

import type { ServerConnection } from "@jupyterlab/services";
import { VDomModel } from "@jupyterlab/ui-components";
import { Poll } from "@lumino/polling";

import * as api from "./api";
import type { CourseOverview, LessonOverview } from "./protocol";

export interface NotebookInView {
  path: string;
  /** The lesson that its metadata names. A renamed copy of a notebook still has this. */
  lesson?: string;
}

/** The choices that the browser remembers. They are stored under these names. */
interface Preferences {
  /** The title of the chosen route. */
  route?: string;
  /** The damaged progress files whose notice the learner has dismissed. */
  dismissed?: string[];
}

export class CourseModel extends VDomModel {
  course: CourseOverview | null = null;
  /** Why the last refresh failed, or null if it worked. */
  error: string | null = null;
  notebookInView: NotebookInView | null = null;
  /** The model polls the server only while this is true. */
  isPanelVisible = false;
  /** The lessons whose exercises are shown, by name, and the exercises whose hints are, by key. */
  readonly expanded = { lessons: new Set<string>(), hints: new Set<string>() };

  /** The server finds the workspace from this path. */
  private lastNotebookPath = "";
  private refreshCount = 0;
  private autoExpandedLesson?: string;
  private readonly preferences: Preferences;
  private readonly poll = new Poll({
    factory: () => this.refresh(),
    frequency: { interval: 2000, backoff: true, max: 30_000 },
    standby: () => !this.isPanelVisible || document.hidden,
  });

  constructor(private readonly server: ServerConnection.ISettings) {
    super();
    try {
      this.preferences = { ...JSON.parse(localStorage.getItem(this.storageKey) ?? "{}") };
    } catch {
      this.preferences = {};
    }
  }

  /** The title of the chosen route. It is undefined if the course has no such route. */
  get route(): string | undefined {
    return this.course?.routes.find((route) => route.title === this.preferences.route)?.title;
  }

  get lessonInView(): LessonOverview | undefined {
    const lessons = this.course?.lessons ?? [];
    const byPath = lessons.find((lesson) => lesson.path === this.notebookInView?.path);
    return byPath ?? lessons.find((lesson) => lesson.name === this.notebookInView?.lesson);
  }

  /** The damaged progress files whose notice the learner has not dismissed. */
  get damagedFiles(): string[] {
    const dismissed = this.preferences.dismissed ?? [];
    return this.course?.damaged.filter((name) => !dismissed.includes(name)) ?? [];
  }

  /** Returns the lessons of a route, in its order. With no route, it returns every lesson. */
  lessonsOn(routeTitle: string | undefined): LessonOverview[] {
    const lessons = this.course?.lessons ?? [];
    const route = this.course?.routes.find(({ title }) => title === routeTitle);
    if (!route) return lessons;
    return route.lessons.flatMap((name) => lessons.filter((lesson) => lesson.name === name));
  }

  savePreferences(changes: Preferences): void {
    Object.assign(this.preferences, changes);
    try {
      localStorage.setItem(this.storageKey, JSON.stringify(this.preferences));
    } catch {
      // Without storage, the choice lasts until the page is closed.
    }
    this.redraw();
  }

  setExpanded(kind: keyof typeof this.expanded, name: string, isExpanded: boolean): void {
    if (isExpanded) this.expanded[kind].add(name);
    else this.expanded[kind].delete(name);
    this.redraw();
  }

  setNotebookInView(notebook: NotebookInView | null): void {
    this.notebookInView = notebook;
    if (notebook) this.lastNotebookPath = notebook.path;
    this.redraw();
    this.refreshIfVisible();
  }

  /** Refreshes now, without waiting for the next poll. It does nothing if the panel is hidden. */
  refreshIfVisible(): void {
    if (this.isPanelVisible) void this.poll.refresh();
  }

  /** Fetches the course from the server, and redraws the panel. */
  async refresh(): Promise<CourseOverview> {
    // Replies can arrive out of order. An old reply must not replace a newer one.
    this.refreshCount += 1;
    const ownNumber = this.refreshCount;
    const isLatest = () => ownNumber === this.refreshCount;
    try {
      const course = await api.getCourse(this.server, this.lastNotebookPath);
      if (isLatest()) this.error = null;
      if (isLatest() || this.course === null) this.course = course;
      return course;
    } catch (error) {
      if (isLatest()) this.error = (error as Error).message;
      throw error;
    } finally {
      this.redraw();
    }
  }

  /** Asks the server to change something in the workspace that the panel shows. */
  post<Route extends keyof api.PostRoutes>(
    route: Route,
    fields: Omit<api.PostRoutes[Route]["body"], "workspace">,
  ): Promise<api.PostRoutes[Route]["reply"]> {
    const body = { workspace: this.course?.workspace, ...fields } as api.PostRoutes[Route]["body"];
    return this.refreshAfter(api.post(this.server, route, body));
  }

  /** Stops the grader, or closes its report. */
  async clearGrade(): Promise<void> {
    await this.refreshAfter(api.deleteGrade(this.server));
  }

  private async refreshAfter<Reply>(request: Promise<Reply>): Promise<Reply> {
    try {
      return await request;
    } finally {
      await this.refresh().catch(() => undefined); // the panel shows that error itself
    }
  }

  private get storageKey(): string {
    return `jaxtutor:${this.server.baseUrl}`;
  }

  private redraw(): void {
    this.expandLessonInView();
    this.stateChanged.emit();
  }

  /** When another lesson comes into view, this expands it, and collapses the one before. */
  private expandLessonInView(): void {
    const name = this.lessonInView?.name;
    if (!name || name === this.autoExpandedLesson) return;
    if (this.autoExpandedLesson) this.expanded.lessons.delete(this.autoExpandedLesson);
    this.expanded.lessons.add(name);
    this.autoExpandedLesson = name;
  }
}
