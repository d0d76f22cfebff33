// Reads and writes the messages of a run's widget, in the protocol of ipywidgets (version 2).

import { type Kernel, KernelMessage } from "@jupyterlab/services";

import { RUN_MIME_TYPE } from "../../../src/training/outputs";
import type { LiveUpdate, TrainingTraits } from "../../../src/training/protocol";

/** The data of a message that opens a widget, or that changes its traits. */
interface WidgetData {
  state?: Partial<TrainingTraits>;
  /** For each binary buffer of the message, the keys that lead to its place in `state`. */
  buffer_paths?: (string | number)[][];
}

/** Returns the update of a run that a message holds, or undefined for any other message. */
export function updateIn(message: KernelMessage.IIOPubMessage): LiveUpdate | undefined {
  if (!KernelMessage.isCommOpenMsg(message) && !KernelMessage.isCommMsgMsg(message)) return;
  const data = message.content.data as WidgetData | undefined;
  if (data?.state?._update?.mime_type !== RUN_MIME_TYPE) return;

  // The widget's own model shares this data, and may have put the buffers in already.
  const state = { _update: structuredClone(data.state._update) };
  for (const [index, path] of (data.buffer_paths ?? []).entries()) {
    const buffer = message.buffers?.[index];
    if (buffer) setAt(state, path, asDataView(buffer));
  }
  return state._update;
}

/** Asks a run's widget to send its latest update again. */
export function requestUpdate(connection: Kernel.IKernelConnection, runId: string): void {
  const message = KernelMessage.createMessage<KernelMessage.ICommMsgMsg<"shell">>({
    msgType: "comm_msg",
    channel: "shell",
    session: connection.clientId,
    username: connection.username,
    content: { comm_id: runId, data: { method: "request_state" } },
  });
  connection.sendShellMessage(message);
}

function setAt(root: object, path: (string | number)[], value: DataView): void {
  type Branch = Record<string | number, unknown>;
  let branch = root as Branch;
  for (const [depth, key] of path.entries()) {
    if (depth === path.length - 1) branch[key] = value;
    else branch = branch[key] as Branch;
  }
}

function asDataView(buffer: ArrayBuffer | ArrayBufferView): DataView {
  if (!ArrayBuffer.isView(buffer)) return new DataView(buffer);
  return new DataView(buffer.buffer, buffer.byteOffset, buffer.byteLength);
}
