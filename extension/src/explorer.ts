/** The explorer widget. It has a header, five tabs, and a footer with the code of the edits. */

import type { AnyModel, InitializeProps, RenderProps } from "@anywidget/types";
import { drawChanges } from "./changes";
import { CompiledPage } from "./compiled";
import { connectionOf, reachOfWidget } from "./connection";
import type { ExplorerContext } from "./context";
import { DiagramPage } from "./diagram/page";
import { button, html, setChildren, toolbar } from "./dom";
import { Footer } from "./footer";
import { counted, formatBytes, formatCount } from "./format";
import { InterruptedError, KERNEL_GONE, Kernel, type KernelStatus } from "./kernel";
import { keepKeys } from "./keys";
import type { ExplorerTraits, StructureData } from "./protocol";
import { Rechecker } from "./recheck";
import { type Remembered, ViewState } from "./remembered";
import { RunPage } from "./run/page";
import type { PredictionComparison } from "./run/protocol";
import { catchUp, hasSnapshot, keepSnapshotsUpToDate } from "./saved_outputs";
import { RETRY_EVENT } from "./slot";
import { StructurePage } from "./structure/page";
import "./styles/theme.css";
import "./styles/base.css";
import "./styles/tree.css";
import "./styles/inspector.css";
import "./styles/pages.css";
import "./styles/run.css";
import "./styles/diagram.css";
import { Tabs, replyPage } from "./tabs";
import { watchTheme } from "./theme";

type TabName = "Structure" | "Diagram" | "Run" | "Changes" | "Compiled";

const STATUS_TEXTS: Record<KernelStatus, [label: string, meaning: string]> = {
  connecting: ["connecting", "Waiting for the kernel's first answer."],
  live: ["live", "The kernel is answering."],
  working: ["working", "The kernel is working on what you asked for."],
  interrupted: ["interrupted", "The kernel was interrupted, so it dropped what you asked for."],
  busy: ["kernel busy", "The kernel answers between cells. The tree still folds."],
  disconnected: ["disconnected", "The connection is lost. The view goes on when it is back."],
  gone: ["no kernel", KERNEL_GONE],
};

class Explorer implements ExplorerContext {
  readonly element: HTMLElement;
  readonly kernel: Kernel;
  readonly viewState: ViewState;
  readonly rechecker: Rechecker;
  readonly viewports = new Map();
  private readonly title = html("div", { class: "jt-title" });
  private readonly status = html("span", { class: "jt-status", role: "status" }, "connecting");
  private readonly undoButton = this.historyButton("undo", "↶", "Undo");
  private readonly redoButton = this.historyButton("redo", "↷", "Redo");
  private readonly drawer = html("section", { class: "jt-drawer", hidden: true });
  private readonly footer = new Footer(this);
  private readonly compiledPage: CompiledPage;
  private readonly runPage: RunPage;
  private readonly diagramPage: DiagramPage;
  private readonly structurePage: StructurePage;
  private readonly tabs: Tabs<TabName>;
  private shownVersion = -1;
  private pendingPredictions?: Promise<PredictionComparison>;
  private isCheckingForNaN = false;

  constructor(private readonly model: AnyModel<ExplorerTraits>) {
    this.kernel = new Kernel(model, (status) => this.showStatus(status));
    this.viewState = new ViewState(model);
    this.structurePage = new StructurePage(this, () => this.tabs.show("Structure"));
    this.diagramPage = new DiagramPage(this, this.structurePage.search.box);
    this.compiledPage = new CompiledPage(this);
    this.runPage = new RunPage(this);
    const pages = {
      Structure: this.structurePage,
      Diagram: this.diagramPage,
      Run: this.runPage,
      Changes: replyPage(
        () => this.kernel.ask("changes", {}),
        (changes) => drawChanges(this, changes),
      ),
      Compiled: this.compiledPage,
    };
    this.tabs = new Tabs("Explorer", pages, "Structure", this.remembered("tab"));

    const tools = [this.tabs.list, this.undoButton, this.redoButton, this.status];
    const header = html(
      "header",
      {},
      this.title,
      this.structurePage.search.box,
      html("div", { class: "jt-tools" }, ...tools),
    );
    // The output also holds a snapshot, for readers who have no kernel. A live view hides it.
    // In JupyterLab the snapshot hides itself, so that it stays in a copy of the notebook.
    const snapshot = `.${model.get("_snapshot_class")}:not(.jp-OutputArea-child *)`;
    const hideSnapshot = html("style", {}, `${snapshot}{display:none}`);
    const parts = [header, this.tabs.body, this.drawer, this.footer.element, hideSnapshot];
    this.element = html("div", { class: "jt-explorer" }, ...parts);
    keepKeys(this.element);
    this.element.addEventListener("keydown", (event) => this.onKey(event));
    this.element.addEventListener(RETRY_EVENT, () => this.redraw());
    this.rechecker = new Rechecker(this.element, this.kernel, connectionOf(model), this.onPick);
  }

  structure(): StructureData {
    return this.model.get("_structure");
  }

  picked(): string[] {
    return this.model.get("_picked");
  }

  pick(ids: string[]): void {
    this.model.set("_picked_head", null);
    this.model.set("_picked", ids);
    this.model.save_changes();
  }

  pickedHead(): number | null {
    return this.model.get("_picked_head") ?? null;
  }

  pickHead(rowId: string, head: number | null): void {
    this.model.set("_picked_head", head);
    this.model.set("_picked", [rowId]);
    this.model.save_changes();
  }

  remembered<Value>(key: string): Remembered<Value> {
    return this.viewState.entry(key);
  }

  goTo(id: string): void {
    const picked = this.picked();
    if (this.tabs.current === "Diagram") {
      this.pick([id]);
      return this.diagramPage.goToPick();
    }
    this.structurePage.search.clear();
    this.tabs.show("Structure");
    // Picking the same row again would raise no change event.
    if (picked.length === 1 && picked[0] === id) this.onPick();
    else this.pick([id]);
  }

  showPickIn(tab: "Structure" | "Diagram"): void {
    this.structurePage.search.clear();
    this.tabs.show(tab);
    if (tab === "Diagram") this.diagramPage.goToPick();
    else void this.structurePage.onPick();
  }

  goToPatching(): void {
    this.tabs.show("Run");
    this.runPage.showPatching();
  }

  goToJaxpr(id: string): void {
    this.compiledPage.openJaxprAt(id);
    this.tabs.show("Compiled", true);
  }

  openDrawer(title: string, content: HTMLElement): void {
    const close = button("Close", () => (this.drawer.hidden = true));
    setChildren(this.drawer, toolbar(html("h4", {}, title), close), content);
    this.drawer.hidden = false;
    this.drawer.scrollIntoView({ block: "nearest" });
  }

  predictions(): Promise<PredictionComparison> {
    this.pendingPredictions ??= this.kernel.ask("predictions", {});
    return this.pendingPredictions;
  }

  readonly onPick = (): void => {
    void this.structurePage.onPick();
    this.diagramPage.onPick();
    this.runPage.onPick();
  };

  readonly onCode = (): void => this.footer.setCode(this.model.get("code"));

  readonly onStructure = (): void => {
    const { version, canUndo, canRedo } = this.structure();
    if (version === this.shownVersion) this.diagramPage.followColours();
    // The same version comes again, with new flags, while the kernel checks for NaN.
    if (version === this.shownVersion) return this.structurePage.reloadRows();
    this.shownVersion = version;
    this.drawer.hidden = true;
    this.showTitle();
    // These use `aria-disabled`, because a button that is really disabled loses the focus.
    this.undoButton.ariaDisabled = String(!canUndo);
    this.redoButton.ariaDisabled = String(!canRedo);
    // A hidden tree needs the new rows too, since Python can pick one at any time.
    if (this.tabs.current !== "Structure") this.structurePage.reloadRows();
    this.redraw();
    const afterPainting = async () => {
      await this.checkForNaN();
      this.rechecker.recheck(); // the kernel notes what the model computes, to compare it later
    };
    requestAnimationFrame(() => setTimeout(afterPainting));
  };

  /** Asks again for all that the open tab and the footer show. */
  private redraw(): void {
    this.pendingPredictions = undefined;
    this.tabs.refresh();
    this.footer.refresh();
  }

  private showTitle(): void {
    const { root, name, devices, bytes } = this.structure();
    const facts = [
      root.params && `${formatCount(root.params)} parameters`,
      bytes && formatBytes(bytes),
      devices.length > 1 ? counted(devices.length, "device") : devices[0],
    ];
    setChildren(
      this.title,
      html("strong", {}, name ?? root.type ?? "Array"),
      html("span", {}, facts.filter(Boolean).join(" · ")),
    );
  }

  private showStatus(status: KernelStatus): void {
    const [label, meaning] = STATUS_TEXTS[status];
    this.status.textContent = label;
    this.status.title = meaning;
    this.status.dataset.state = status;
  }

  /** Asks the kernel to check the arrays for NaN. Cells can run between the short requests. */
  private async checkForNaN(): Promise<void> {
    if (this.isCheckingForNaN) return;
    this.isCheckingForNaN = true;
    let isDone = this.structure().isChecked;
    let checkedVersion = this.shownVersion;
    while (!isDone || checkedVersion !== this.shownVersion) {
      checkedVersion = this.shownVersion;
      isDone = await this.kernel
        .ask("check", {})
        .catch((error) => !(error instanceof InterruptedError));
    }
    this.isCheckingForNaN = false;
  }

  private historyButton(operation: "undo" | "redo", symbol: string, name: string): HTMLElement {
    const onClick = () => {
      if (element.ariaDisabled === "true") return;
      this.kernel.ask(operation, {}).catch((error: Error) => (this.status.title = error.message));
    };
    const element = button(symbol, onClick, { "aria-label": name, title: name });
    return element;
  }

  private onKey(event: KeyboardEvent): void {
    const isTyping = (event.target as Element).matches("input, textarea, select");
    if (isTyping) return;
    if (event.key === "/") {
      this.element.querySelector<HTMLElement>("header input")?.focus();
      event.preventDefault();
    } else if ((event.ctrlKey || event.metaKey) && event.key.toLowerCase() === "z") {
      (event.shiftKey ? this.redoButton : this.undoButton).click();
      event.preventDefault();
    }
  }
}

/** Puts an explorer on the page, and returns a function that stops it. */
function showExplorer(model: AnyModel<ExplorerTraits>, container: HTMLElement): () => void {
  const explorer = new Explorer(model);
  const listeners = Object.entries({
    "change:code": explorer.onCode,
    "change:_structure": explorer.onStructure,
    "change:_picked": explorer.onPick,
    "change:_picked_head": explorer.onPick,
    "change:_view_state": explorer.viewState.onChange,
  });
  container.append(explorer.element);
  for (const [event, listener] of listeners) model.on(event, listener);
  explorer.onCode();
  explorer.onStructure();
  const stopWatchingTheme = watchTheme(container);

  return () => {
    stopWatchingTheme();
    explorer.kernel.dispose();
    explorer.rechecker.dispose();
    for (const [event, listener] of listeners) model.off(event, listener);
  };
}

/**
 * Shows the explorer in place of its snapshot, unless the widget was only saved with the notebook.
 *
 * anywidget calls the returned function when the view is closed.
 */
function render({ model, el: container }: RenderProps<ExplorerTraits>): () => void {
  const reach = reachOfWidget(model, model.get("_comm_id"));
  if (reach === "connected" || reach === "disconnected" || !hasSnapshot(model)) {
    catchUp(model);
    return showExplorer(model, container);
  }
  if (reach === "gone") {
    // The snapshot sees this class, which JupyterLab gives a lost widget, and says "no kernel".
    container.classList.add("jupyter-widgets");
    return () => undefined;
  }

  // Only a reply can tell this host's kernel from an exported page, which has none.
  let stop = () => probe.dispose();
  const probe = new Kernel(model, (status) => {
    if (status !== "live") return;
    stop();
    stop = showExplorer(model, container);
  });
  return () => stop();
}

/** Runs once for each widget, even if none of its views is on the page. */
function initialize({ model }: InitializeProps<ExplorerTraits>): () => void {
  return keepSnapshotsUpToDate(model);
}

export default { initialize, render };
