/** The diagram's keys. They follow the ARIA tree pattern, with boxes in the order of the call. */

import { type Part, canOpen, isOpen, isStack } from "./picture";
import type { Stage } from "./stage";

export const ZOOM_STEP = 1.25;
const PAN_STEP = 80;
const NODES_IN_PAGE = 10;

export const KEYS_HELP =
  "Up and Down move along the call. Right opens a box, Left folds it, and Enter picks it. " +
  "Plus and minus zoom, 0 fits, and Shift with an arrow pans.";

type KeyActions = Record<string, (() => void) | undefined>;

/** Does what a key asks for, if it is one of the diagram's. */
export function onStageKey(stage: Stage, event: KeyboardEvent): void {
  const { cursor } = stage;
  if (!cursor || event.altKey || event.ctrlKey || event.metaKey) return;
  const arrowKeys = event.shiftKey ? panKeys(stage) : cursorKeys(stage, cursor);
  const action = zoomKeys(stage)[event.key] ?? arrowKeys[event.key];
  if (!action) return;
  event.preventDefault();
  // After a click, only some browsers let a key turn `:focus-visible` on.
  stage.element.dataset.keyboard = "";
  action();
}

function zoomKeys({ camera }: Stage): KeyActions {
  return {
    "+": () => camera.zoom(ZOOM_STEP),
    "=": () => camera.zoom(ZOOM_STEP),
    "-": () => camera.zoom(1 / ZOOM_STEP),
    "0": () => camera.fit(),
  };
}

function panKeys({ camera }: Stage): KeyActions {
  return {
    ArrowDown: () => camera.pan(0, -PAN_STEP),
    ArrowUp: () => camera.pan(0, PAN_STEP),
    ArrowRight: () => camera.pan(-PAN_STEP, 0),
    ArrowLeft: () => camera.pan(PAN_STEP, 0),
  };
}

function cursorKeys(stage: Stage, cursor: Part): KeyActions {
  const nodes = stage.picture?.nodes ?? [];
  const node = cursor.isCell ? (cursor.parent ?? cursor) : cursor;
  const index = nodes.indexOf(node);
  const cellIndex = node.cells.indexOf(cursor);

  function goTo(part: Part | undefined): void {
    stage.moveTo(part, false);
    stage.light(stage.cursor);
  }

  function goRight(): void {
    if (isOpen(cursor)) goTo(nodes[index + 1]);
    else if (canOpen(cursor) && !cursor.isCell && !isStack(cursor)) stage.actions.toggle(cursor);
    else goTo(node.cells[cellIndex + 1]);
  }

  function goLeft(): void {
    if (isOpen(cursor)) stage.actions.toggle(cursor);
    else goTo(node.cells[cellIndex - 1] ?? cursor.parent);
  }

  return {
    ArrowDown: () => goTo(nodes[index + 1]),
    ArrowUp: () => goTo(nodes[index - 1]),
    ArrowRight: goRight,
    ArrowLeft: goLeft,
    PageDown: () => goTo(nodes[index + NODES_IN_PAGE] ?? nodes.at(-1)),
    PageUp: () => goTo(nodes[index - NODES_IN_PAGE] ?? nodes[0]),
    Home: () => goTo(nodes[0]),
    End: () => goTo(nodes.at(-1)),
    Enter: () =>
      isStack(cursor) ? stage.actions.toggle(cursor) : stage.actions.pick(cursor, false),
    " ": () => stage.actions.pick(cursor, true),
  };
}
