/**
 * Shows a run in a cell's output, and says so when it is no longer hearing from the run.
 *
 * The output before this one holds the saved picture. That is left on show until a kernel has sent
 * an update, so a view that comes from a file never looks alive.
 */

import { html, setChildren } from "../dom";
import { formatInteger } from "../format";
import { keepKeys } from "../keys";
import "../styles/theme.css";
import "../styles/training.css";
import { find } from "./elements";
import type { FollowedRun, RunState } from "./followed_run";
import { LivePicture } from "./picture";
import type { LiveUpdate } from "./protocol";

/** What the header says in place of the run's phase, and in which colour of the palette. */
const LABELS: Partial<Record<RunState, { text: string; colour: string }>> = {
  silent: { text: "no news", colour: "amber" },
  disconnected: { text: "no connection", colour: "amber" },
  gone: { text: "no kernel", colour: "red" },
};

const NO_KERNEL_FOR_PICTURE =
  "No kernel has this run any more. The picture is the last one that was saved.";

/** Adds a view of a run to an element. Returns a function that removes it. */
export function showRun(run: FollowedRun, parent: HTMLElement): () => void {
  const picture = new LivePicture();
  const notice = html("div", { class: "jt-notice", role: "status" });
  const hidesSavedPicture = html("style");
  const liveView = html(
    "div",
    { class: "jt-training mathjax_ignore tex2jax_ignore", role: "group", "aria-label": "Training" },
    picture.element,
    hidesSavedPicture,
  );
  keepKeys(liveView);
  const root = html("div", { class: "jt-run" });
  parent.append(root);

  const stopListening = run.listen(() => {
    const { update, state } = run;
    if (!update) {
      notice.textContent = NO_KERNEL_FOR_PICTURE;
      setChildren(root, state === "gone" && notice);
      return;
    }
    if (liveView.parentNode !== root) {
      hidesSavedPicture.textContent = `.jt-${update.mark.run_id}{display:none}`;
      liveView.prepend(notice);
      setChildren(root, liveView);
    }
    picture.show(update);
    correctHeader(picture.element, state);
    const text = noticeText(run, update);
    notice.hidden = !text;
    if (notice.textContent !== text) notice.textContent = text;
  });

  return () => {
    stopListening();
    root.remove();
  };
}

/** Takes out what was true only when the drawing was made: the phase, the speed and the time left. */
function correctHeader(drawing: HTMLElement, state: RunState): void {
  const label = LABELS[state];
  if (!label) return;
  const phase = find(drawing, ".jt-phase");
  phase.textContent = `● ${label.text}`;
  phase.style.color = `var(--${label.colour})`;
  find(drawing, ".jt-rate").textContent = "";
  find(drawing, ".jt-time-left").textContent = "";
}

function noticeText(run: FollowedRun, update: LiveUpdate): string {
  if (!LABELS[run.state]) return "";
  const time = new Date(run.heardAt).toLocaleTimeString();
  if (run.state === "silent") {
    return `Nothing has come from this run since ${time}. It may be compiling, or waiting for data.`;
  }
  if (run.state === "disconnected") {
    return (
      `The connection was lost, so this is the run as it was at ${time}. ` +
      "If the server has stopped, the run is gone. Otherwise this view will catch up."
    );
  }
  const gone = `The kernel has stopped, and the run is gone. This is how it was at ${time}.`;
  if (update.checkpoint_step === 0) return gone;
  const step = formatInteger(update.checkpoint_step);
  return `${gone} Run the cell again to go on from its last checkpoint, at step ${step} or later.`;
}
