// Finds an exercise's cells in a notebook, and scrolls to them.

import type { Notebook } from "@jupyterlab/notebook";

import type { ExerciseOverview } from "./protocol";

/** The indices of an exercise's three cells. An index is undefined if its cell was deleted. */
interface ExerciseCells {
  task?: number;
  answer?: number;
  check?: number;
}

const TASK_HEADING = /^#+ Exercise \d+: (.*)/;
const LONGEST_HOLD_IN_MILLISECONDS = 15_000;

/** Finds each cell by its id, or by its content if the notebook has lost the id. */
function findCells(notebook: Notebook, { id, title }: ExerciseOverview): ExerciseCells {
  const cells = notebook.model?.sharedModel.cells ?? [];

  function find(role: string, cellType: string, matches: (source: string) => boolean) {
    const byId = cells.findIndex((cell) => cell.id === `${id}-${role}`);
    if (byId >= 0) return byId;
    const byContent = cells.findIndex(
      (cell) => cell.cell_type === cellType && matches(cell.source),
    );
    return byContent >= 0 ? byContent : undefined;
  }

  const definition = new RegExp(`^((def|class) +${id}\\b|${id} *=)`, "m");
  const callOfCheck = new RegExp(`\\bcheck\\(\\s*["']${id}["']`);
  return {
    task: find("task", "markdown", (source) => TASK_HEADING.exec(source)?.[1] === title),
    answer: find("answer", "code", (source) => definition.test(source)),
    check: find("check", "code", (source) => callOfCheck.test(source)),
  };
}

/** Returns the exercise that has a cell nearest to the active cell. */
export function nearestExercise(
  notebook: Notebook,
  exercises: ExerciseOverview[],
): ExerciseOverview | undefined {
  const distanceTo = (index?: number) => Math.abs((index ?? Infinity) - notebook.activeCellIndex);
  const distances = exercises.map((exercise) => {
    const { task, answer, check } = findCells(notebook, exercise);
    return Math.min(distanceTo(task), distanceTo(answer), distanceTo(check));
  });
  return exercises[distances.indexOf(Math.min(...distances))];
}

/**
 * Scrolls to an exercise's task, and makes its answer the active cell.
 * Returns false if the notebook has none of the exercise's cells.
 */
export async function jumpToExercise(
  notebook: Notebook,
  exercise: ExerciseOverview,
): Promise<boolean> {
  const { task, answer, check } = findCells(notebook, exercise);
  const active = answer ?? task ?? check;
  if (active === undefined) return false;
  notebook.activeCellIndex = active; // this also opens any collapsed heading above the cell
  notebook.deselectAll();
  const top = Math.min(task ?? active, active);
  // A cell can't take the focus until it is drawn, so this tries again after each scroll.
  await holdAtTop(notebook, top, () => notebook.activeCell?.node.focus({ preventScroll: true }));
  return true;
}

/** Scrolls to a notebook's first cell, and makes it the active cell. */
export function jumpToTop(notebook: Notebook): void {
  notebook.activeCellIndex = 0;
  notebook.outerNode.scrollTop = 0;
  void holdAtTop(notebook, 0);
}

let releaseCurrentHold = () => {};

/**
 * Keeps a cell at the top of the view, until the learner scrolls, clicks or types.
 *
 * One scroll is not enough. JupyterLab goes on drawing cells for a while after a notebook opens, and
 * each of them pushes the cells below it down.
 */
function holdAtTop(notebook: Notebook, index: number, afterScroll = () => {}): Promise<void> {
  releaseCurrentHold();
  // `scrollToItem` fails if a later scroll replaces it, which does no harm.
  const scroll = () => notebook.scrollToItem(index, "start", 0.02).then(afterScroll, afterScroll);
  const resizeObserver = new ResizeObserver(scroll);
  const inputListeners = new AbortController();
  const release = () => {
    resizeObserver.disconnect();
    inputListeners.abort();
    notebook.activeCellChanged.disconnect(release);
  };

  resizeObserver.observe(notebook.viewportNode);
  for (const type of ["wheel", "pointerdown", "keydown"]) {
    document.addEventListener(type, release, { capture: true, signal: inputListeners.signal });
  }
  notebook.activeCellChanged.connect(release);
  setTimeout(release, LONGEST_HOLD_IN_MILLISECONDS);
  releaseCurrentHold = release;
  return scroll();
}
