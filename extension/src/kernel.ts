/** Requests to the kernel, which answers only between cells, and not at all once it has gone. */

import type { AnyModel } from "@anywidget/types";
import type { Details, Row, Traits } from "./types";

const PATIENCE_MS = 3000;

interface Operations {
  ping(args: object): null;
  children(args: { row: string }): Row[];
  inspect(args: { row: string }): Details;
  /** HTML from treescope. */
  picture(args: { row: string; index: number[] }): string;
  ablate(args: { row: string; head: number; zeroed: boolean }): null;
}

interface Reply {
  ticket: string;
  result?: unknown;
  error?: string;
}

export class Kernel {
  private readonly pending = new Map<string, (reply: Reply) => void>();

  constructor(
    private readonly model: AnyModel<Traits>,
    private readonly onWaiting: (isWaiting: boolean) => void,
  ) {}

  readonly receive = (reply: Reply): void => this.pending.get(reply.ticket)?.(reply);

  /** A slow answer is reported as waiting, and is still used when it comes. */
  ask<Name extends keyof Operations>(
    operation: Name,
    args: Parameters<Operations[Name]>[0],
  ): Promise<ReturnType<Operations[Name]>> {
    const ticket = Math.random().toString(36).slice(2); // several views can share one widget
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => this.onWaiting(true), PATIENCE_MS);
      this.pending.set(ticket, ({ result, error }) => {
        clearTimeout(timer);
        this.pending.delete(ticket);
        this.onWaiting(false);
        if (error) reject(new Error(error));
        else resolve(result as ReturnType<Operations[Name]>);
      });
      try {
        this.model.send({ ticket, operation, arguments: args });
      } catch {
        this.onWaiting(true);
      }
    });
  }
}
