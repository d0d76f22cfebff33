/** The explorer widget. It has a header, four tabs, and a footer with the code of the edits. */

import type { AnyModel, RenderProps } from "@anywidget/types";
import { drawChanges } from "./changes";
import { CompiledPage } from "./compiled";
import type { ExplorerContext } from "./context";
import { button, html, setChildren, toolbar } from "./dom";
import { Footer } from "./footer";
import { counted, formatBytes, formatCount } from "./format";
import { KERNEL_GONE, Kernel, type KernelStatus } from "./kernel";
import { keepKeys } from "./keys";
import type { ExplorerTraits, StructureData } from "./protocol";
import { type Remembered, ViewState } from "./remembered";
import { RunPage } from "./run/page";
import type { PredictionComparison } from "./run/protocol";
import { StructurePage } from "./structure/page";
import "./styles/theme.css";
import "./styles/base.css";
import "./styles/tree.css";
import "./styles/inspector.css";
import "./styles/pages.css";
import { Tabs, replyPage } from "./tabs";
import { watchTheme } from "./theme";

type TabName = "Structure" | "Run" | "Changes" | "Compiled";

const STATUS_TEXTS: Record<KernelStatus, [label: string, meaning: string]> = {
  connecting: ["connecting", "Waiting for the kernel's first answer."],
  live: ["live", "The kernel is answering."],
  working: ["working", "The kernel is working on what you asked for."],
  busy: ["kernel busy", "The kernel answers between cells. Folding still works."],
  disconnected: ["disconnected", "The connection is lost. The view goes on when it is back."],
  gone: ["no kernel", KERNEL_GONE],
};

class Explorer implements ExplorerContext {
  readonly element: HTMLElement;
  readonly kernel: Kernel;
  readonly viewState: ViewState;
  readonly viewports = new Map();
  private readonly title = html("div", { class: "jt-title" });
  private readonly status = html("span", { class: "jt-status", role: "status" }, "connecting");
  private readonly undoButton = this.historyButton("undo", "↶", "Undo");
  private readonly redoButton = this.historyButton("redo", "↷", "Redo");
  private readonly drawer = html("section", { class: "jt-drawer", hidden: true });
  private readonly footer = new Footer(this);
  private readonly compiledPage: CompiledPage;
  private readonly structurePage: StructurePage;
  private readonly tabs: Tabs<TabName>;
  private shownVersion = -1;
  private pendingPredictions?: Promise<PredictionComparison>;
  private isCheckingForNaN = false;

  constructor(private readonly model: AnyModel<ExplorerTraits>) {
    this.kernel = new Kernel(model, (status) => this.showStatus(status));
    this.viewState = new ViewState(model);
    this.structurePage = new StructurePage(this, () => this.tabs.show("Structure"));
    this.compiledPage = new CompiledPage(this);
    const pages = {
      Structure: this.structurePage,
      Run: new RunPage(this),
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
    const hideSnapshot = html("style", {}, `.${model.get("_snapshot_class")}{display:none}`);
    const parts = [header, this.tabs.body, this.drawer, this.footer.element, hideSnapshot];
    this.element = html("div", { class: "jt-explorer" }, ...parts);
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
    this.structurePage.search.clear();
    this.tabs.show("Structure");
    // Picking the same row again would raise no change event.
    if (picked.length === 1 && picked[0] === id) this.onPick();
    else this.pick([id]);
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

  readonly onPick = (): void => void this.structurePage.onPick();

  readonly onCode = (): void => this.footer.setCode(this.model.get("code"));

  readonly onStructure = (): void => {
    const { version, canUndo, canRedo } = this.structure();
    // The same version comes again, with new flags, while the kernel checks for NaN.
    if (version === this.shownVersion) return this.structurePage.reloadRows();
    this.shownVersion = version;
    this.pendingPredictions = undefined;
    this.drawer.hidden = true;
    this.showTitle();
    // These use `aria-disabled`, because a button that is really disabled loses the focus.
    this.undoButton.ariaDisabled = String(!canUndo);
    this.redoButton.ariaDisabled = String(!canRedo);
    // A hidden tree needs the new rows too, since Python can pick one at any time.
    if (this.tabs.current !== "Structure") this.structurePage.reloadRows();
    this.tabs.refresh();
    this.footer.refresh();
    requestAnimationFrame(() => setTimeout(() => this.checkForNaN())); // after the next painting
  };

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
      isDone = await this.kernel.ask("check", {}).catch(() => true);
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
      this.structurePage.search.box.focus();
      event.preventDefault();
    } else if ((event.ctrlKey || event.metaKey) && event.key.toLowerCase() === "z") {
      (event.shiftKey ? this.redoButton : this.undoButton).click();
      event.preventDefault();
    }
  }
}

/** Puts an explorer on the page. anywidget calls the returned function when the view is closed. */
function render({ model, el: container }: RenderProps<ExplorerTraits>): () => void {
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
    for (const [event, listener] of listeners) model.off(event, listener);
  };
}

export default { render };
