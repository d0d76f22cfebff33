/** The explorer widget: a header, the tree beside the inspector, a legend, and the edits' code. */

import type { RenderProps } from "@anywidget/types";
import { copyButton, html } from "./dom";
import "./explorer.css";
import { bytes, count } from "./format";
import { Inspector } from "./inspector";
import { Kernel } from "./kernel";
import { Outline } from "./outline";
import { Tree } from "./tree";
import type { Row, Structure, Traits } from "./types";

function header(structure: Structure): HTMLElement[] {
  const [root] = structure.rows;
  const size = `${count(root.params)} parameters · ${bytes(structure.bytes)}`;
  return [html("strong", {}, root.type || "Array"), html("span", { class: "jt-text" }, size)];
}

function legend({ requests }: Structure): HTMLElement[] {
  return [
    html("span", {}, "■ handler"),
    html("span", {}, "○ requests"),
    ...Object.entries(requests).map(([effect, n]) =>
      html(
        "span",
        { "data-effect": effect },
        effect === "unhandled" ? `┄ ${n} unhandled` : `━ ${effect} ${n}`,
      ),
    ),
  ];
}

function render({ model, el }: RenderProps<Traits>): () => void {
  const status = html("span", { class: "jt-status", role: "status" }, "connecting");
  const kernel = new Kernel(model, (isWaiting) => {
    status.textContent = isWaiting ? "kernel busy or gone" : "live";
    status.dataset.state = isWaiting ? "waiting" : "live";
  });
  const outline = new Outline(model.get("_structure"));
  const loading = new Set<string>();

  function pick(ids: string[]): void {
    model.set("_picked", ids);
    model.save_changes();
  }

  async function load(row: Row): Promise<void> {
    if (loading.has(row.id)) return;
    loading.add(row.id);
    try {
      outline.add(await kernel.ask("children", { row: row.id }));
    } catch (error) {
      outline.setOpen(row, false);
      status.textContent = (error as Error).message;
    }
    loading.delete(row.id);
    tree.render();
  }

  const picked = () => model.get("_picked");
  const tree = new Tree(outline, {
    picked,
    pick,
    load,
    edited: () => model.get("_structure").edited,
  });
  const inspector = new Inspector(kernel, outline, (id) => {
    pick([id]);
    tree.moveTo(id);
  });

  const [top, key, code] = [html("header"), html("div", { class: "jt-legend" }), html("pre")];
  const footer = html("footer", {}, code, copyButton("Copy code", code));

  function onStructure(): void {
    const structure = model.get("_structure");
    outline.reset(structure);
    top.replaceChildren(...header(structure), status);
    key.replaceChildren(...legend(structure));
    key.hidden = Object.keys(structure.requests).length === 0;
    code.textContent = model.get("code");
    footer.hidden = structure.edited.length === 0;
    tree.render();
  }

  function onPick(): void {
    const last = picked().at(-1);
    tree.render();
    void inspector.show(last === undefined ? undefined : outline.get(last));
  }

  el.append(
    html(
      "div",
      // Without this attribute, JupyterLab would take the arrow keys to move between cells.
      { class: "jt-explorer", "data-lm-suppress-shortcuts": true },
      top,
      html("div", { class: "jt-body" }, tree.element, inspector.element),
      key,
      footer,
      html("style", {}, `.${model.get("_snapshot_class")}{display:none}`),
    ),
  );
  model.on("msg:custom", kernel.receive);
  model.on("change:_structure", onStructure);
  model.on("change:_picked", onPick);
  onStructure();
  onPick();
  void kernel.ask("ping", {});

  const theme = new MutationObserver(() => inspector.picture?.paint());
  theme.observe(document.body, { attributeFilter: ["data-jp-theme-light"] });

  return () => {
    theme.disconnect();
    model.off("msg:custom", kernel.receive);
    model.off("change:_structure", onStructure);
    model.off("change:_picked", onPick);
  };
}

export default { render };
