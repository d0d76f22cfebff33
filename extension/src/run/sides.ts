/** Lays out a result from before the edits and one from after them. */

import { type Child, html } from "../dom";
import type { FailedRun } from "./protocol";

export interface Side<Result> {
  /** It is empty if there are no edits, and so only one side. */
  title: string;
  isBefore: boolean;
  result: Result;
}

/** Returns two sides if the model has been edited, and otherwise one with no title. */
export function sidesOf<Before, After>(comparison: {
  before: Before | null;
  after: After;
}): Side<Before | After>[] {
  const { before, after } = comparison;
  if (before === null) return [{ title: "", isBefore: false, result: after }];
  return [
    { title: "Before the edits", isBefore: true, result: before },
    { title: "After", isBefore: false, result: after },
  ];
}

/** Returns the content of one side, under its title if it has one. */
export function titled(title: string, ...content: Child[]): HTMLElement {
  if (!title) return html("div", {}, ...content);
  return html("div", { role: "group", "aria-label": title }, html("h4", {}, title), ...content);
}

/** Returns what stands in for the result of a model that fails. Its tooltip says why. */
export function failureNote({ error }: FailedRun): HTMLElement {
  return html("p", { class: "jt-note", title: error }, "That model does not run.");
}
