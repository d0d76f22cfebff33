/**
 * Keeps a view's snapshots up to date in a notebook of JupyterLab, so that saving it keeps the edits.
 *
 * The kernel sends each new snapshot as an update of a display. JupyterLab applies that only to a
 * cell that it has watched from the start, and so not after a reload, or after the cell was moved.
 */

import type { AnyModel } from "@anywidget/types";
import type { ICodeCellModel } from "@jupyterlab/cells";
import type { INotebookModel } from "@jupyterlab/notebook";
import type { KernelMessage } from "@jupyterlab/services";
import { connectionOf, reachOfWidget } from "./connection";
import type { ExplorerTraits, OperationRequest, SnapshotMetadata } from "./protocol";

type ExplorerModel = AnyModel<Pick<ExplorerTraits, "_snapshot_class" | "_comm_id">>;

const UNKNOWN_REVISION = -1;

/** An output that holds a snapshot. */
interface SnapshotPlace {
  cell: ICodeCellModel;
  index: number;
  revision: number;
}

/** Returns the outputs that hold this view's snapshot. Other hosts don't let us see any. */
function snapshotsOf(model: ExplorerModel): SnapshotPlace[] {
  const manager = model.widget_manager as { context?: { model?: INotebookModel } } | undefined;
  const places: SnapshotPlace[] = [];
  for (const anyCell of manager?.context?.model?.cells ?? []) {
    if (anyCell.type !== "code") continue;
    const cell = anyCell as ICodeCellModel;
    for (let index = 0; index < cell.outputs.length; index++) {
      const metadata = cell.outputs.get(index).metadata as Partial<SnapshotMetadata>;
      if (metadata.jaxtutor_view !== model.get("_snapshot_class")) continue;
      places.push({ cell, index, revision: metadata.jaxtutor_revision ?? UNKNOWN_REVISION });
    }
  }
  return places;
}

/** Says whether the page has a snapshot of this view. One inside another widget has none. */
export function hasSnapshot(model: ExplorerModel): boolean {
  const isInPage = document.getElementsByClassName(model.get("_snapshot_class")).length > 0;
  return isInPage || snapshotsOf(model).length > 0;
}

function tellKernelOfRevision(model: ExplorerModel, revision: number): void {
  if (reachOfWidget(model, model.get("_comm_id")) !== "connected") return;
  const request: OperationRequest = { ticket: "", operation: "catch_up", arguments: { revision } };
  model.send(request);
}

/** Has the kernel send the snapshot again if ours is older, as in a notebook that was not saved. */
export function catchUp(model: ExplorerModel): void {
  const revisions = snapshotsOf(model).map(({ revision }) => revision);
  if (revisions.length > 0) tellKernelOfRevision(model, Math.min(...revisions));
}

/** Applies the updates that JupyterLab does not. The returned function stops that. */
export function keepSnapshotsUpToDate(model: ExplorerModel): () => void {
  const onMessage = (_sender: unknown, message: KernelMessage.IIOPubMessage) => {
    // Showing the view once more also updates the outputs that already show it.
    if (!["update_display_data", "display_data"].includes(message.header.msg_type)) return;
    const { data, metadata } = (message as KernelMessage.IDisplayDataMsg).content;
    const { jaxtutor_view, jaxtutor_revision = 0 } = (metadata ?? {}) as Partial<SnapshotMetadata>;
    if (jaxtutor_view !== model.get("_snapshot_class")) return;
    for (const { cell, index, revision } of snapshotsOf(model)) {
      if (revision >= jaxtutor_revision) continue;
      cell.outputs.set(index, { output_type: "display_data", data, metadata });
    }
  };
  const onConnectionStatus = () => tellKernelOfRevision(model, UNKNOWN_REVISION);

  const connection = connectionOf(model);
  connection?.iopubMessage.connect(onMessage);
  connection?.connectionStatusChanged.connect(onConnectionStatus);
  catchUp(model);
  return () => {
    connection?.iopubMessage.disconnect(onMessage);
    connection?.connectionStatusChanged.disconnect(onConnectionStatus);
  };
}
