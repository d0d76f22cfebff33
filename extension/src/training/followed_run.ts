/** Keeps what a page knows of one run: its latest update, and whether more will come. */

import { type Connection, type Reach, kernelHasWidget } from "../connection";
import type { LiveUpdate } from "./protocol";

/**
 * - "live": updates are arriving, or nothing speaks against that.
 * - "silent": the next update is long overdue.
 * - "disconnected": the page can't reach the kernel.
 * - "gone": no kernel has the run any more.
 * - "ended": the latest update was the last, and has the result.
 */
export type RunState = "live" | "silent" | "disconnected" | "gone" | "ended";

/** The way to a run's kernel. The widget has one, and the plugin has another. */
export interface RunSource {
  connection(): Connection | undefined;
  reach(): Reach;
  /** Has an idle kernel send its latest update again. A widget's manager does that by itself. */
  requestUpdate?(connection: Connection): void;
}

const CHECK_INTERVAL_MS = 1000;
/** A run counts as silent after this long, or after this many of its usual waits if that is more. */
const SILENCE_MS = 30_000;
const SILENCE_IN_WAITS = 4;
/** After this long with no update, a kernel that is not busy is asked about the run. */
const ASK_INTERVAL_MS = 5000;

/** Follows one run, and tells its listeners of each change. */
export class FollowedRun {
  /** The latest update that came from a kernel. There is none just after a reload. */
  update?: LiveUpdate;
  /** When that update came. */
  heardAt = -Infinity;
  state: RunState = "live";

  private readonly listeners = new Set<() => void>();
  private readonly timer = setInterval(() => this.check(), CHECK_INTERVAL_MS);
  private lastWait = 0;
  private askedAt = -Infinity;
  private isLost = false;

  constructor(
    private readonly runId: string,
    private readonly source: RunSource,
  ) {
    this.state = this.findState();
  }

  /** Calls a function now and after each change. Returns a function that stops this. */
  listen(listener: () => void): () => void {
    this.listeners.add(listener);
    listener();
    return () => void this.listeners.delete(listener);
  }

  receive(update: LiveUpdate): void {
    // The time that the page was cut off says nothing about how often the run sends an update.
    if (this.update && this.state !== "disconnected") this.lastWait = Date.now() - this.heardAt;
    this.update = update;
    this.heardAt = Date.now();
    this.isLost = false;
    if (update.final_picture) this.dispose();
    this.changeTo(this.findState());
  }

  /** Looks at the connection again. A timer does this too, but may miss a quick restart. */
  check(): void {
    const state = this.findState();
    if (state !== this.state) this.changeTo(state);
    if (state === "live" || state === "silent") this.askIfOverdue();
  }

  dispose(): void {
    clearInterval(this.timer);
  }

  private changeTo(state: RunState): void {
    this.state = state;
    for (const listener of this.listeners) listener();
  }

  private findState(): RunState {
    if (this.update?.final_picture) return "ended";
    const reach = this.source.reach();
    this.isLost ||= reach === "gone"; // a restarted kernel is soon connected again, without the run
    if (this.isLost) return "gone";
    if (reach === "disconnected") return "disconnected";
    const patience = Math.max(SILENCE_MS, SILENCE_IN_WAITS * this.lastWait);
    return Date.now() - this.heardAt > patience ? "silent" : "live";
  }

  /** A kernel that is free has ended the run or lost it, while this page was not listening. */
  private askIfOverdue(): void {
    const connection = this.source.connection();
    if (!connection || connection.status === "busy") return;
    if (Date.now() - Math.max(this.heardAt, this.askedAt) < ASK_INTERVAL_MS) return;
    this.askedAt = Date.now();
    kernelHasWidget(connection, this.runId).then(
      (hasRun) => {
        if (hasRun) return this.source.requestUpdate?.(connection);
        this.isLost = true;
        this.check();
      },
      () => undefined, // the kernel stopped before it replied, which the next check will see
    );
  }
}
