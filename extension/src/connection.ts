/** JupyterLab's own connection to the kernel, which other hosts do not have. */

export interface Connection {
  status: string;
  connectionStatus: string;
  isDisposed: boolean;
  statusChanged: Record<"connect" | "disconnect", (slot: () => void) => void>;
}

export const connectionOf = (model: { widget_manager: unknown }) =>
  (model.widget_manager as { kernel?: Connection } | undefined)?.kernel;

export const hasGone = (connection: Connection | undefined) =>
  ["restarting", "autorestarting", "terminating", "dead"].includes(connection?.status ?? "");
