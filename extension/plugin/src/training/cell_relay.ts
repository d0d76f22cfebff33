// Fills the cell of a run with what that cell goes on to print, show or raise. JupyterLab drops the
// outputs of a cell that this page did not start, as it is after a reload.

import type { ICodeCellModel } from "@jupyterlab/cells";
import type { INotebookModel } from "@jupyterlab/notebook";
import type { IOutputModel } from "@jupyterlab/rendermime";
import { KernelMessage } from "@jupyterlab/services";

import {
  RUN_MIME_TYPE,
  codeCellsOf,
  markOfPicture,
  outputsOf,
  pictureOutput,
  picturesOf,
} from "../../../src/training/outputs";
import type { LiveUpdate, RunMark } from "../../../src/training/protocol";

const OUTPUT_TYPES = ["stream", "display_data", "execute_result", "error"];

export class CellRelay {
  /** It is null once the relay has stopped. */
  private cellId: string | null;
  /** The outputs that the cell may update later, by their display ids. */
  private readonly displays = new Map<string, IOutputModel>();

  /** Finds the run's cell. If the notebook was saved before the run began, adds the run to it. */
  constructor(
    private readonly notebook: INotebookModel,
    update: LiveUpdate,
  ) {
    const pictures = picturesOf(notebook, update.mark.run_id);
    const ownPicture = pictures.find(({ cell }) => cell.id === update.cell_id) ?? pictures[0];
    this.cellId = ownPicture?.cell.id ?? update.cell_id;
    const cell = this.cell();
    if (cell && !ownPicture) addRun(cell, update.mark);
  }

  /** Takes one message that the running cell has caused. */
  receive(message: KernelMessage.IIOPubMessage): void {
    const cell = this.cell();
    if (!cell) return;
    const type = message.header.msg_type;
    const { transient } = message.content as { transient?: { display_id?: string } };
    const displayId = transient?.display_id ?? "";

    if (OUTPUT_TYPES.includes(type)) {
      const count = cell.outputs.add({ ...message.content, output_type: type } as Output);
      if (displayId) this.displays.set(displayId, cell.outputs.get(count - 1));
    } else if (KernelMessage.isUpdateDisplayDataMsg(message)) {
      const place = outputsOf(cell).find(({ output }) => output === this.displays.get(displayId));
      if (!place) return;
      cell.outputs.set(place.index, { ...message.content, output_type: "display_data" });
      this.displays.set(displayId, cell.outputs.get(place.index));
    } else if (KernelMessage.isClearOutputMsg(message)) {
      cell.outputs.clear(message.content.wait);
    } else if (KernelMessage.isStatusMsg(message) && message.content.execution_state === "idle") {
      this.cellId = null;
      this.displays.clear();
    }
  }

  /** Looks the cell up each time, since JupyterLab makes a new model for a cell that is moved. */
  private cell(): ICodeCellModel | undefined {
    const cell = codeCellsOf(this.notebook).find(({ id }) => id === this.cellId);
    if (cell?.executionState !== "running") return cell;
    this.cellId = null; // the user has run the cell again, and it waits for its new outputs
    return undefined;
  }
}

type Output = Parameters<ICodeCellModel["outputs"]["add"]>[0];

/** Gives a cell the two outputs of a run. The picture is empty until the kernel next draws it. */
function addRun(cell: ICodeCellModel, mark: RunMark): void {
  if (hasOlderOutputs(cell, mark)) cell.clearExecution();
  cell.outputs.add(pictureOutput(mark, { "text/plain": "" }));
  const data = { "text/plain": "", [RUN_MIME_TYPE]: { ...mark } };
  cell.outputs.add({ output_type: "display_data", data, metadata: {} });
}

/** Says whether a cell's outputs are from an earlier time that it was run. */
function hasOlderOutputs(cell: ICodeCellModel, mark: RunMark): boolean {
  const savedMark = outputsOf(cell)
    .map(({ output }) => markOfPicture(output))
    .find(Boolean);
  if (savedMark) return savedMark.request_id !== mark.request_id;
  return cell.executionCount !== null; // a cell gets its number only when it has finished
}
