/** The Changes tab: how the tree differs from the one that was shown, or the two sides of a diff. */

import { type Child, Slot, code, html, note, prose } from "./dom";
import { plural } from "./format";
import type { Host } from "./host";
import { link } from "./structure/inspector";
import { share } from "./tree/cells";
import { Outline } from "./tree/outline";
import { Tree } from "./tree/tree";
import type { ChangeData } from "./protocol";
import { choiceOfValues } from "./values/values";

export function changes(host: Host, found: ChangeData[], total: number): Child[] {
  if (!total) {
    const text = host.structure().isDiff
      ? "The two trees are the same."
      : "Nothing has changed yet. Edits show here, and `jt.show(jt.diff(a, b))` compares any two trees.";
    return [html("div", { class: "jt-page" }, prose(text))];
  }
  const side = new Slot();
  const largest = found.reduce((most, { size }) => Math.max(most, size), 0);
  const rows = found.map(({ path, kind, text, size }, index) => ({
    id: String(index),
    label: path || "the root",
    type: kind,
    text,
    params: size,
  }));
  let picked = 0;

  function pick(change: number): void {
    const { path, kind, text, sides } = found[(picked = change)] ?? { path: "", sides: [] };
    side.show(
      html(
        "div",
        { class: "jt-path" },
        code(path || "the root"),
        kind !== "removed" && link(host, path, "Show in the tree"),
      ),
      note(text),
      ...(sides.length
        ? choiceOfValues(host, sides, (index) => ({
            kind: "change",
            change,
            side: sides[index] ?? "",
          }))
        : []),
    );
  }

  const tree = new Tree(Outline.flat(rows), {
    label: "Changes",
    cells: ({ row }) => [
      html("span", { "data-flag": row.type }, row.type),
      html("span", { class: "jt-label", title: row.label }, row.label),
      html("span", { class: "jt-text", title: row.text }, row.text),
      ...share(row.params, largest, "value"),
    ],
    picked: () => [String(picked)],
    pick: (ids) => pick(Number(ids.at(-1) ?? picked)),
  });
  pick(0);
  tree.render();
  const count =
    plural(total, "change") +
    (total > found.length ? `, of which the first ${found.length.toLocaleString("en")}` : "");
  return [
    html(
      "div",
      { class: "jt-split" },
      tree.element,
      html("section", { class: "jt-side", "aria-label": "Change" }, side.element),
    ),
    html("div", { class: "jt-legend" }, count),
  ];
}
