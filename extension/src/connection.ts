/** Reads JupyterLab's own connection to the kernel. Other hosts, such as Colab, don't offer one. */

export interface Connection {
  status: string;
  connectionStatus: string;
  isDisposed: boolean;
  statusChanged: Record<"connect" | "disconnect", (listener: () => void) => void>;
}

const GONE_STATUSES = ["restarting", "autorestarting", "terminating", "dead"];

/** Returns the connection that a widget's model uses, or undefined if the host hides it. */
export function connectionOf(model: { widget_manager: unknown }): Connection | undefined {
  const manager = model.widget_manager as { kernel?: Connection } | undefined;
  return manager?.kernel;
}

/** Says whether the kernel has stopped or is restarting. Either way, it has lost its widgets. */
export function hasGone(connection: Connection | undefined): boolean {
  return connection !== undefined && GONE_STATUSES.includes(connection.status);
}
