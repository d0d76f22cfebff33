// Follows the training runs of one notebook, by listening to all that its kernel publishes.

import type { NotebookPanel } from "@jupyterlab/notebook";
import { KernelMessage } from "@jupyterlab/services";

import { reachOfConnection } from "../../../src/connection";
import { FollowedRun, type RunSource } from "../../../src/training/followed_run";
import {
  RUN_MIME_TYPE,
  codeCellsOf,
  keepResult,
  markOfLiveView,
  outputsOf,
  replacePicture,
} from "../../../src/training/outputs";
import type { LiveUpdate, RunMark } from "../../../src/training/protocol";
import { CellRelay } from "./cell_relay";
import { requestUpdate, updateIn } from "./messages";

export class NotebookRuns {
  /** The runs that have not ended, by their ids. */
  private readonly runs = new Map<string, FollowedRun>();
  /** For each running cell that another page started, by the id of its request. */
  private readonly relays = new Map<string, CellRelay>();

  constructor(private readonly context: NotebookPanel["context"]) {
    const session = context.sessionContext;
    session.iopubMessage.connect((_, message) =>
      this.receive(message as KernelMessage.IIOPubMessage),
    );
    session.statusChanged.connect(() => this.runs.forEach((run) => run.check()));
    context.disposed.connect(() => this.runs.forEach((run) => run.dispose()));
    void context.ready.then(() => this.followSavedRuns());
  }

  /** Returns what is known of a run, and starts to follow it if it is new. */
  follow(runId: string): FollowedRun {
    const run = this.runs.get(runId) ?? new FollowedRun(runId, this.sourceOf(runId));
    this.runs.set(runId, run);
    return run;
  }

  /** A cell that is out of sight is not drawn, and its run's result should be kept all the same. */
  private followSavedRuns(): void {
    for (const { output } of codeCellsOf(this.context.model).flatMap(outputsOf)) {
      const mark = markOfLiveView(output);
      if (mark) this.follow(mark.run_id);
    }
  }

  private sourceOf(runId: string): RunSource {
    const session = this.context.sessionContext;
    const connection = () => session.session?.kernel ?? undefined;
    return {
      connection,
      reach: () => (session.isReady ? reachOfConnection(connection() ?? null) : "unknown"),
      requestUpdate: (kernel) => requestUpdate(kernel, runId),
    };
  }

  private receive(message: KernelMessage.IIOPubMessage): void {
    const request = message.parent_header as Partial<KernelMessage.IHeader>;
    this.relays.get(request.msg_id ?? "")?.receive(message);

    const update = updateIn(message);
    if (update) {
      // The message that opens a run's widget comes before the output that shows it.
      if (KernelMessage.isCommMsgMsg(message)) this.relayCell(update, request);
      this.follow(update.mark.run_id).receive(update);
      keepResult(this.context.model, update);
      if (update.final_picture) this.runs.delete(update.mark.run_id);
    } else if (KernelMessage.isUpdateDisplayDataMsg(message)) {
      const { data, metadata } = message.content;
      const mark = metadata[RUN_MIME_TYPE] as RunMark | undefined;
      if (mark) replacePicture(this.context.model, mark, data as Record<string, string>);
    }
  }

  /** Starts to fill a run's cell, if that was run by another page, or by this one before a reload. */
  private relayCell(update: LiveUpdate, request: Partial<KernelMessage.IHeader>): void {
    const { model, sessionContext } = this.context;
    const isForeign = request.session !== sessionContext.session?.kernel?.clientId;
    if (request.msg_type !== "execute_request" || !isForeign) return;
    // The pages of a collaborative notebook share its outputs, so each would be added twice.
    if (model.collaborative || this.relays.has(update.mark.request_id)) return;
    this.relays.set(update.mark.request_id, new CellRelay(model, update));
  }
}
