/** Asks the kernel whether a cell has outdated the view. It asks only while the view can be seen. */

import type { KernelMessage } from "@jupyterlab/services";
import type { Connection } from "./connection";
import type { Kernel } from "./kernel";

export class Rechecker {
  private readonly observer = new IntersectionObserver((entries) => {
    this.isVisible = entries.at(-1)?.isIntersecting ?? false;
    void this.askIfDue();
  });
  private isVisible = false;
  private isDue = false;
  private isAsking = false;

  constructor(
    element: HTMLElement,
    private readonly kernel: Kernel,
    private readonly connection: Connection | undefined,
    private readonly onNewPython: () => void,
  ) {
    this.observer.observe(element);
    if (connection) connection.iopubMessage.connect(this.onMessage);
    else element.addEventListener("pointerenter", () => this.recheck()); // no cell can be seen to end
  }

  /** Asks now, or else when the view next comes into sight. */
  recheck(): void {
    this.isDue = true;
    void this.askIfDue();
  }

  dispose(): void {
    this.observer.disconnect();
    this.connection?.iopubMessage.disconnect(this.onMessage);
  }

  private readonly onMessage = (_sender: unknown, message: KernelMessage.IIOPubMessage): void => {
    const { parent_header, content } = message as KernelMessage.IStatusMsg;
    const isOfCell = (parent_header as { msg_type?: string }).msg_type === "execute_request";
    if (isOfCell && content.execution_state === "idle") this.recheck();
  };

  private async askIfDue(): Promise<void> {
    if (this.isAsking) return;
    this.isAsking = true;
    while (this.isDue && this.isVisible) {
      this.isDue = false;
      const result = await this.kernel.ask("recheck", {}).catch(() => undefined);
      if (result?.hasNewPython) this.onNewPython();
    }
    this.isAsking = false;
  }
}
