/**
 * Finds a run's outputs in a notebook of JupyterLab, and brings them up to date.
 *
 * JupyterLab does this by itself only for a cell that it has watched from the start. After a reload,
 * or after the cell was moved, the saved picture would stay as it was in mid-run.
 */

import type { ICodeCellModel } from "@jupyterlab/cells";
import type { INotebookModel } from "@jupyterlab/notebook";
import type { IOutputModel } from "@jupyterlab/rendermime";
import type { LiveUpdate, RunMark, RunMimeType } from "./protocol";

export const RUN_MIME_TYPE: RunMimeType = "application/vnd.jaxtutor.run.v1+json";

type PictureData = NonNullable<LiveUpdate["final_picture"]>;

/** Where an output is in a notebook. */
export interface OutputPlace {
  cell: ICodeCellModel;
  index: number;
  output: IOutputModel;
}

/** Returns the mark of a run's saved picture, or undefined for any other output. */
export function markOfPicture(output: IOutputModel): RunMark | undefined {
  return output.metadata[RUN_MIME_TYPE] as RunMark | undefined;
}

/** Returns the mark of a run's live view, or undefined for any other output. */
export function markOfLiveView(output: Pick<IOutputModel, "data">): RunMark | undefined {
  return output.data[RUN_MIME_TYPE] as RunMark | undefined;
}

export function codeCellsOf(notebook: INotebookModel): ICodeCellModel[] {
  return [...notebook.cells].filter((cell): cell is ICodeCellModel => cell.type === "code");
}

export function outputsOf(cell: ICodeCellModel): OutputPlace[] {
  const placeAt = (_: unknown, index: number) => ({ cell, index, output: cell.outputs.get(index) });
  return Array.from({ length: cell.outputs.length }, placeAt);
}

/** Returns the places of a run's saved picture. There are several if its cell was copied. */
export function picturesOf(notebook: INotebookModel, runId: string): OutputPlace[] {
  const places = codeCellsOf(notebook).flatMap(outputsOf);
  return places.filter(({ output }) => markOfPicture(output)?.run_id === runId);
}

export function pictureOutput(mark: RunMark, data: PictureData) {
  return { output_type: "display_data", data, metadata: { [RUN_MIME_TYPE]: { ...mark } } };
}

/** Puts a newer picture of a run in the place of its saved picture. */
export function replacePicture(notebook: INotebookModel, mark: RunMark, data: PictureData): void {
  for (const { cell, index, output } of picturesOf(notebook, mark.run_id)) {
    const isNew = output.data["text/html"] !== data["text/html"];
    if (isNew) cell.outputs.set(index, pictureOutput(mark, data));
  }
}

/** If this update is a run's last, leaves the final picture, and empties the live view's output. */
export function keepResult(notebook: INotebookModel, update: LiveUpdate): void {
  if (!update.final_picture) return;
  replacePicture(notebook, update.mark, update.final_picture);
  for (const { cell, index, output } of codeCellsOf(notebook).flatMap(outputsOf)) {
    if (markOfLiveView(output)?.run_id !== update.mark.run_id) continue;
    const empty = { output_type: "display_data", data: { "text/plain": "" }, metadata: {} };
    cell.outputs.set(index, empty);
  }
}
