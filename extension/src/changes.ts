/** The Changes tab. It lists what the edits have changed, or how the two sides of a diff differ. */

import type { ExplorerContext } from "./context";
import { type Child, code, html, note, noteWithCode } from "./dom";
import { countedWithShown } from "./format";
import { linkToRow } from "./links";
import type { ChangeData, ChangeList } from "./protocol";
import { Slot } from "./slot";
import { shareCells } from "./tree/cells";
import { Outline } from "./tree/outline";
import { TreeView } from "./tree/tree";
import { arrayChooser } from "./values/values";

/** Returns the tab's content: the list of changes, beside the details of the picked one. */
export function drawChanges(explorer: ExplorerContext, { changes, total }: ChangeList): Child[] {
  if (total === 0) {
    const text = explorer.structure().isDiff
      ? "The two trees are the same."
      : "Nothing has changed yet. Edits show here, and `jt.show(jt.diff(a, b))` compares any two trees.";
    return [html("div", { class: "jt-page" }, noteWithCode(text))];
  }

  const details = new Slot();
  let pickedIndex = 0;
  function pick(index: number): void {
    pickedIndex = index;
    const change = changes[index];
    if (change) details.show(...changeDetails(explorer, change, index));
  }

  const largestSize = changes.reduce((largest, { size }) => Math.max(largest, size), 0);
  const rows = changes.map(({ path, kind, text, size }, index) => ({
    id: String(index),
    label: path || "the root",
    type: kind,
    text,
    params: size,
  }));
  const list = new TreeView(Outline.flat(rows), {
    label: "Changes",
    cells: ({ row }) => [
      html("span", { "data-flag": row.type }, row.type),
      html("span", { class: "jt-label", title: row.label }, row.label),
      html("span", { class: "jt-text", title: row.text }, row.text),
      ...shareCells(row.params, largestSize, "value"),
    ],
    picked: () => [String(pickedIndex)],
    pick: (ids) => pick(Number(ids.at(-1) ?? pickedIndex)),
  });
  pick(0);
  list.render();

  const side = html("section", { class: "jt-side", "aria-label": "Change" }, details.element);
  return [
    html("div", { class: "jt-split" }, list.element, side),
    html("div", { class: "jt-legend" }, countedWithShown(total, changes.length, "change")),
  ];
}

function changeDetails(explorer: ExplorerContext, change: ChangeData, index: number): Child[] {
  const { path, kind, text, sides, rows } = change;
  if (rows.length > 1) {
    const links = rows.map((id) => html("div", {}, linkToRow(explorer, id)));
    return [html("p", {}, text), ...links];
  }
  const label = kind === "removed" ? "Show where it was" : "Show in the tree";
  const link = linkToRow(explorer, rows[0] ?? "", label);
  const heading = [html("div", { class: "jt-path" }, code(path || "the root"), link), note(text)];
  if (sides.length === 0) return heading;
  const arrays = arrayChooser(explorer, sides, (sideIndex) => ({
    kind: "change",
    change: index,
    side: sides[sideIndex] ?? "",
  }));
  return [...heading, ...arrays];
}
