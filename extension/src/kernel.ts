/**
 * Sends requests to the kernel, and works out the status that the header shows.
 *
 * The kernel replies only between cells. After a restart it never replies.
 */

import type { AnyModel } from "@anywidget/types";
import {
  type Connection,
  connectionOf,
  hasGone,
  kernelHasWidget,
  reachOfWidget,
} from "./connection";
import type { Operations } from "./operations";
import type { ExplorerTraits, OperationReply, OperationRequest } from "./protocol";

export type KernelStatus =
  "connecting" | "live" | "working" | "interrupted" | "busy" | "disconnected" | "gone";

export const KERNEL_GONE = "The kernel has gone. Run the cell again to bring this view back.";

/** A wait that is shorter than this does not change the status. */
const NOTICEABLE_WAIT_MS = 700;
const STATUS_INTERVAL_MS = 250;
const INTERRUPTED_NOTICE_MS = 3000;
/** How long a kernel that has nothing else to do may ignore a request, before we ask why. */
const SUSPICIOUS_WAIT_MS = 3000;

/** The error of a request that the user interrupted. It changed nothing, and can be made again. */
export class InterruptedError extends Error {}

/** A request that has no result yet. */
interface PendingRequest {
  message: OperationRequest;
  sentAt: number;
  hasStarted: boolean;
  settle(reply: OperationReply): void;
}

export class Kernel {
  private readonly pending = new Map<string, PendingRequest>();
  private readonly connection: Connection | undefined;
  private readonly timer = setInterval(() => this.updateStatus(), STATUS_INTERVAL_MS);
  private status: KernelStatus = "connecting";
  private hasReplied = false;
  private busySince = Infinity;
  private interruptedAt = -Infinity;
  private askedForWidgetAt = -Infinity;

  constructor(
    private readonly model: AnyModel<ExplorerTraits>,
    private readonly onStatus: (status: KernelStatus) => void,
  ) {
    this.connection = connectionOf(model);
    this.connection?.statusChanged.connect(this.onConnectionStatus);
    model.on("msg:custom", this.receive);
    this.ask("ping", {}).catch(() => this.updateStatus());
  }

  /** Stops listening. It is called when the view leaves the page. */
  dispose(): void {
    clearInterval(this.timer);
    this.connection?.statusChanged.disconnect(this.onConnectionStatus);
    this.model.off("msg:custom", this.receive);
  }

  /** Asks the kernel to do one operation, and returns its result. There is no time limit. */
  ask<Name extends keyof Operations>(
    operation: Name,
    args: Operations[Name][0],
  ): Promise<Operations[Name][1]> {
    // The ticket is random, because several views can share one widget and get the same replies.
    const ticket = Math.random().toString(36).slice(2);
    const message = { ticket, operation, arguments: args };
    return new Promise((resolve, reject) => {
      if (this.status === "gone") return reject(new Error(KERNEL_GONE));
      const settle = ({ result, error, interrupted }: OperationReply) => {
        if (interrupted) reject(new InterruptedError(error));
        else if (error) reject(new Error(error));
        else resolve(result as Operations[Name][1]);
      };
      this.pending.set(ticket, { message, sentAt: Date.now(), hasStarted: false, settle });
      this.send(message);
    });
  }

  private send(message: OperationRequest): void {
    try {
      this.model.send(message);
    } catch {
      // The request stays pending, and the status tells the user why.
    }
  }

  private readonly receive = (reply: OperationReply): void => {
    const request = this.pending.get(reply.ticket);
    if (!request) return;
    request.hasStarted = true;
    this.hasReplied = true;
    this.busySince = Infinity;
    if (reply.interrupted) this.interruptedAt = Date.now();
    if (!reply.started) {
      this.pending.delete(reply.ticket);
      request.settle(reply);
    }
    this.updateStatus();
  };

  private readonly onConnectionStatus = (): void => {
    const isBusy = this.connection?.status === "busy";
    this.busySince = isBusy ? Math.min(this.busySince, Date.now()) : Infinity;
    if (hasGone(this.connection)) this.setStatus("gone");
  };

  private updateStatus(): void {
    this.setStatus(this.findStatus());
    if (this.status === "busy") void this.checkThatWidgetExists();
  }

  /** Finds a restart that this page was not told of. A new kernel just ignores our requests. */
  private async checkThatWidgetExists(): Promise<void> {
    const longAgo = Date.now() - SUSPICIOUS_WAIT_MS;
    const isIgnored = [...this.pending.values()].some(({ sentAt }) => sentAt < longAgo);
    if (this.connection?.status !== "idle" || !isIgnored || this.askedForWidgetAt > longAgo) return;
    this.askedForWidgetAt = Date.now();
    const commId = this.model.get("_comm_id");
    const exists = await kernelHasWidget(this.connection, commId).catch(() => true);
    if (!exists) this.setStatus("gone");
  }

  private findStatus(): KernelStatus {
    const reach = reachOfWidget(this.model, this.model.get("_comm_id"));
    if (reach === "gone" || reach === "disconnected") return reach;
    if (Date.now() < this.interruptedAt + INTERRUPTED_NOTICE_MS) return "interrupted";

    const isLongAgo = (time: number) => time < Date.now() - NOTICEABLE_WAIT_MS;
    const requests = [...this.pending.values()];
    const running = requests.find((request) => request.hasStarted);
    if (running) return isLongAgo(running.sentAt) ? "working" : "live";
    if (isLongAgo(this.busySince) || requests.some(({ sentAt }) => isLongAgo(sentAt)))
      return "busy";
    return this.hasReplied ? "live" : "connecting";
  }

  private setStatus(status: KernelStatus): void {
    const oldStatus = this.status;
    if (oldStatus === "gone" || oldStatus === status) return;
    this.status = status;
    for (const [ticket, request] of this.pending) {
      if (status === "gone") request.settle({ ticket, error: KERNEL_GONE });
      else if (oldStatus === "disconnected") this.send(request.message); // its reply may be lost
    }
    this.onStatus(status);
  }
}
