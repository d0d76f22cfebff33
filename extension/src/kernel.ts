/** Requests to the kernel, which answers only between cells, and not at all once it has gone. */

import type { AnyModel } from "@anywidget/types";
import { type Connection, connectionOf, hasGone } from "./connection";
import type {
  ExplorerOperations,
  ExplorerTraits,
  OperationReply,
  OperationRequest,
} from "./protocol";

export type Status = "connecting" | "live" | "working" | "busy" | "disconnected" | "gone";

const PATIENCE_MS = 700;
const GONE = "The kernel has gone. Run the cell again to bring this view back.";

interface Pending {
  message: OperationRequest;
  since: number;
  started: boolean;
  settle(reply: OperationReply): void;
}

export class Kernel {
  private readonly pending = new Map<string, Pending>();
  private readonly connection: Connection | undefined;
  private readonly timer = setInterval(() => this.update(), 250);
  private status: Status = "connecting";
  private hasAnswered = false;
  private busySince = Infinity;

  constructor(
    private readonly model: AnyModel<ExplorerTraits>,
    private readonly onStatus: (status: Status) => void,
  ) {
    this.connection = connectionOf(model);
    this.connection?.statusChanged.connect(this.onKernelStatus);
    model.on("msg:custom", this.receive);
    this.ask("ping", {}).catch(() => this.update());
  }

  dispose(): void {
    clearInterval(this.timer);
    this.connection?.statusChanged.disconnect(this.onKernelStatus);
    this.model.off("msg:custom", this.receive);
  }

  /** A slow answer changes the status, and is still used when it comes. */
  ask<Name extends keyof ExplorerOperations>(
    operation: Name,
    args: ExplorerOperations[Name][0],
  ): Promise<ExplorerOperations[Name][1]> {
    const ticket = Math.random().toString(36).slice(2); // several views can share one widget
    const message = { ticket, operation, arguments: args };
    return new Promise((resolve, reject) => {
      if (this.status === "gone") return reject(new Error(GONE));
      const settle = ({ result, error }: OperationReply) =>
        error ? reject(new Error(error)) : resolve(result as ExplorerOperations[Name][1]);
      this.pending.set(ticket, { message, since: Date.now(), started: false, settle });
      this.send(message);
    });
  }

  private send(message: OperationRequest): void {
    try {
      this.model.send(message);
    } catch {
      // It stays pending, and the status says why.
    }
  }

  private readonly receive = (reply: OperationReply): void => {
    const request = this.pending.get(reply.ticket);
    if (!request) return;
    this.hasAnswered = request.started = true;
    this.busySince = Infinity;
    if (!reply.started) {
      this.pending.delete(reply.ticket);
      request.settle(reply);
    }
    this.update();
  };

  private readonly onKernelStatus = (): void => {
    const status = this.connection?.status ?? "";
    this.busySince = status === "busy" ? Math.min(this.busySince, Date.now()) : Infinity;
    if (hasGone(this.connection)) this.set("gone");
  };

  private update(): void {
    const late = Date.now() - PATIENCE_MS;
    const requests = [...this.pending.values()];
    const running = requests.find((request) => request.started);
    const isKeptWaiting = this.busySince < late || requests.some(({ since }) => since < late);
    if (this.connection?.isDisposed) this.set("gone");
    else if ((this.connection?.connectionStatus ?? "connected") !== "connected")
      this.set("disconnected");
    else if (running) this.set(running.since < late ? "working" : "live");
    else if (isKeptWaiting) this.set("busy");
    else this.set(this.hasAnswered ? "live" : "connecting");
  }

  private set(status: Status): void {
    const old = this.status;
    if (old === "gone" || old === status) return;
    this.status = status;
    for (const [ticket, request] of this.pending) {
      if (status === "gone") request.settle({ ticket, error: GONE });
      else if (old === "disconnected") this.send(request.message); // its answer may have been lost
    }
    this.onStatus(status);
  }
}
