/** Reads JupyterLab's own connection to the kernel. Other hosts, such as Colab, don't offer one. */

import type { Kernel } from "@jupyterlab/services";

export type Connection = Kernel.IKernelConnection;

/**
 * Whether a widget in the page can reach its other half, in the kernel.
 *
 * - "connected": the page has a connection to the kernel, which may be busy.
 * - "disconnected": the page has lost its connection, so the kernel may or may not be there.
 * - "gone": the kernel was shut down or restarted, or the widget was read from a saved notebook.
 * - "unknown": the host does not say. An exported page is such a host too.
 */
export type Reach = "connected" | "disconnected" | "gone" | "unknown";

interface ManagedModel {
  widget_manager: unknown;
}

const GONE_STATUSES = ["restarting", "autorestarting", "terminating", "dead"];

/** Returns the connection that a widget's model uses, or undefined if there is none to be seen. */
export function connectionOf(model: ManagedModel): Connection | undefined {
  return kernelOfManager(model) ?? undefined;
}

/** Says whether the kernel has stopped or is restarting. Either way, it has lost its widgets. */
export function hasGone(connection: Connection | undefined): boolean {
  if (connection === undefined) return false;
  return connection.isDisposed || GONE_STATUSES.includes(connection.status);
}

/** Returns how far a connection reaches. Null stands for a notebook that has no kernel. */
export function reachOfConnection(connection: Connection | null): Reach {
  if (connection === null || hasGone(connection)) return "gone";
  return connection.connectionStatus === "connected" ? "connected" : "disconnected";
}

/**
 * Returns whether a widget can reach its kernel now. It sends nothing, so a timer may call it.
 *
 * `commId` is the widget's `model_id` in Python. anywidget hides it, so send it in a trait.
 */
export function reachOfWidget(model: ManagedModel, commId: string): Reach {
  const connection = kernelOfManager(model);
  if (connection === undefined) return "unknown";
  // A widget that was saved with a notebook has no comm, though the notebook has a new kernel.
  if (!connection?.hasComm(commId)) return "gone";
  return reachOfConnection(connection);
}

/**
 * Asks the kernel whether it still has a widget. It replies only between cells.
 *
 * This finds a restart that the page was not told of, such as one made from another browser tab.
 */
export async function kernelHasWidget(connection: Connection, commId: string): Promise<boolean> {
  const { content } = await connection.requestCommInfo({ target_name: "jupyter.widget" });
  if (content.status !== "ok") throw new Error("The kernel did not list its widgets.");
  return commId in content.comms;
}

/** JupyterLab's manager has null here while its notebook has no kernel. Others have nothing. */
function kernelOfManager(model: ManagedModel): Connection | null | undefined {
  const kernel = (model.widget_manager as { kernel?: Connection | null } | undefined)?.kernel;
  // Another host may keep an object of its own under the same name.
  return kernel === null || typeof kernel?.hasComm === "function" ? kernel : undefined;
}
