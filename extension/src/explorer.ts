/** The explorer widget: a header, four tabs, and the edits' code. */

import type { AnyModel, RenderProps } from "@anywidget/types";
import { changes } from "./changes";
import { CompiledPage } from "./compiled";
import { bar, button, html, put } from "./dom";
import { Footer } from "./footer";
import { bytes, count, plural } from "./format";
import type { Host } from "./host";
import { Kernel, type Status } from "./kernel";
import { keepKeys } from "./keys";
import { RunPage } from "./run/page";
import { StructurePage } from "./structure/page";
import "./styles/theme.css";
import "./styles/base.css";
import "./styles/tree.css";
import "./styles/inspector.css";
import "./styles/pages.css";
import { Tabs, answering } from "./tabs";
import type { ExplorerTraits, PredictionComparison, StructureData } from "./protocol";

const STATUSES: Record<Status, [label: string, meaning: string]> = {
  connecting: ["connecting", "Waiting for the kernel's first answer."],
  live: ["live", "The kernel is answering."],
  working: ["working", "The kernel is working on what you asked for."],
  busy: ["kernel busy", "The kernel answers between cells. Folding still works."],
  disconnected: ["disconnected", "The connection is lost. The view goes on when it is back."],
  gone: ["no kernel", "The kernel has gone. Run the cell again to bring this view back."],
};

class Explorer implements Host {
  readonly element: HTMLElement;
  readonly kernel: Kernel;
  readonly viewports = new Map();
  private readonly title = html("div", { class: "jt-title" });
  private readonly status = html("span", { class: "jt-status", role: "status" }, "connecting");
  private readonly undo = button("↶", () => this.travel("undo"), {
    "aria-label": "Undo",
    title: "Undo",
  });
  private readonly redo = button("↷", () => this.travel("redo"), {
    "aria-label": "Redo",
    title: "Redo",
  });
  private readonly drawer = html("section", { class: "jt-drawer", hidden: true });
  private readonly footer = new Footer(this);
  private readonly compiled: CompiledPage;
  private readonly tree: StructurePage;
  private readonly tabs: Tabs<"Structure" | "Run" | "Changes" | "Compiled">;
  private version = -1;
  private comparison?: Promise<PredictionComparison>;
  private isChecking = false;

  constructor(private readonly model: AnyModel<ExplorerTraits>) {
    this.kernel = new Kernel(model, (status) => {
      [this.status.textContent, this.status.title] = STATUSES[status];
      this.status.dataset.state = status;
    });
    this.tree = new StructurePage(this, () => this.tabs.show("Structure"));
    this.compiled = new CompiledPage(this);
    const pages = {
      Structure: this.tree,
      Run: new RunPage(this),
      Changes: answering(
        () => this.kernel.ask("changes", {}),
        (found) => changes(this, found.changes, found.total),
      ),
      Compiled: this.compiled,
    };
    const { isDiff, run, root } = this.structure();
    this.tabs = new Tabs(
      "Explorer",
      pages,
      isDiff ? "Changes" : run && !run.error && !root.childCount ? "Compiled" : "Structure",
    );
    const tools = html(
      "div",
      { class: "jt-tools" },
      this.tabs.list,
      this.undo,
      this.redo,
      this.status,
    );
    this.element = html(
      "div",
      { class: "jt-explorer" },
      html("header", {}, this.title, this.tree.search.box, tools),
      this.tabs.body,
      this.drawer,
      this.footer.element,
      html("style", {}, `.${model.get("_snapshot_class")}{display:none}`),
    );
    keepKeys(this.element);
    this.element.addEventListener("keydown", (event) => this.onKey(event));
  }

  structure(): StructureData {
    return this.model.get("_structure");
  }

  picked(): string[] {
    return this.model.get("_picked");
  }

  pick(ids: string[]): void {
    this.model.set("_picked", ids);
    this.model.save_changes();
  }

  goTo(id: string): void {
    const isPicked = String(this.picked()) === id && this.picked().length === 1;
    this.tree.search.clear();
    this.tabs.show("Structure");
    if (isPicked) void this.tree.onPick();
    else this.pick([id]);
  }

  goToJaxpr(id: string): void {
    this.compiled.aimAt(id);
    this.tabs.show("Compiled", true);
  }

  openDrawer(title: string, content: HTMLElement): void {
    const close = button("Close", () => (this.drawer.hidden = true));
    put(this.drawer, bar(html("h4", {}, title), close), content);
    this.drawer.hidden = false;
    this.drawer.scrollIntoView({ block: "nearest" });
  }

  predictions(): Promise<PredictionComparison> {
    return (this.comparison ??= this.kernel.ask("predictions", {}));
  }

  readonly onPick = (): void => void this.tree.onPick();

  readonly onCode = (): void => this.footer.setCode(this.model.get("code"));

  readonly onStructure = (): void => {
    const structure = this.structure();
    if (structure.version === this.version) return this.tree.reflag();
    this.version = structure.version;
    this.comparison = undefined;
    this.drawer.hidden = true;
    const { root, name, devices, canUndo, canRedo } = structure;
    const where = devices.length > 1 ? plural(devices.length, "device") : devices[0];
    const facts = [
      root.params && `${count(root.params)} parameters`,
      structure.bytes && bytes(structure.bytes),
      where,
    ];
    put(
      this.title,
      html("strong", {}, name ?? root.type ?? "Array"),
      html("span", {}, facts.filter(Boolean).join(" · ")),
    );
    // A button that is really disabled would drop the focus.
    [this.undo.ariaDisabled, this.redo.ariaDisabled] = [String(!canUndo), String(!canRedo)];
    if (this.tabs.current !== "Structure") this.tree.reflag(); // a pick may come while it is hidden
    this.tabs.refresh();
    this.footer.refresh();
    requestAnimationFrame(() => setTimeout(() => this.check())); // after the first painting
  };

  /** Has the kernel look for NaN, in slices short enough for a cell to run between them. */
  private async check(): Promise<void> {
    if (this.isChecking) return;
    this.isChecking = true;
    let isDone = this.structure().isChecked;
    for (let version = this.version; !isDone || version !== this.version;) {
      version = this.version;
      isDone = await this.kernel.ask("check", {}).catch(() => true);
    }
    this.isChecking = false;
  }

  private travel(way: "undo" | "redo"): void {
    if (this[way].ariaDisabled === "true") return;
    this.kernel.ask(way, {}).catch((error: Error) => (this.status.title = error.message));
  }

  private onKey(event: KeyboardEvent): void {
    if ((event.target as Element).matches("input, textarea, select")) return;
    if (event.key === "/") this.tree.search.box.focus();
    else if ((event.ctrlKey || event.metaKey) && event.key.toLowerCase() === "z")
      (event.shiftKey ? this.redo : this.undo).click();
    else return;
    event.preventDefault();
  }
}

function render({ model, el }: RenderProps<ExplorerTraits>): () => void {
  const explorer = new Explorer(model);
  const listeners = {
    code: explorer.onCode,
    _structure: explorer.onStructure,
    _picked: explorer.onPick,
  };
  el.append(explorer.element);
  for (const [name, listener] of Object.entries(listeners)) model.on(`change:${name}`, listener);
  explorer.onCode();
  explorer.onStructure();

  const theme = new MutationObserver(() => {
    for (const it of el.querySelectorAll("[data-themed]")) it.dispatchEvent(new Event("jt-theme"));
  });
  theme.observe(document.body, { attributeFilter: ["data-jp-theme-light"] });

  return () => {
    theme.disconnect();
    explorer.kernel.dispose();
    for (const [name, listener] of Object.entries(listeners)) model.off(`change:${name}`, listener);
  };
}

export default { render };
