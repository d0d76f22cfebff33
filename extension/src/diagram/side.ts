/** The diagram's side panel. It describes what is picked, with the Structure tab's inspector. */

import type { ExplorerContext } from "../context";
import { type Child, code, html, note, setChildren } from "../dom";
import { linkToRow } from "../links";
import type { RowData } from "../protocol";
import { Slot } from "../slot";
import { Inspector } from "../structure/inspector";
import { Outline } from "../tree/outline";
import { HeadPanel } from "./heads";
import type { BoxDetails } from "./protocol";

const WELCOME = [
  "Click ▸ to open a box, and ▾ to fold it. Point at a box to light its arrows.",
  "Drag to pan. Pinch, or hold Ctrl and scroll, to zoom.",
  "The arrow keys move from box to box, and Enter picks one.",
];

export class SidePanel {
  readonly element = html("div");
  readonly heads: HeadPanel;
  private readonly welcome = html("div");
  private readonly boxFacts = new Slot();
  private readonly outline: Outline;
  private readonly inspector: Inspector;
  /** Counts the calls of `show`, so that the reply to an older one can be dropped. */
  private version = 0;

  constructor(private readonly explorer: ExplorerContext) {
    this.outline = new Outline(explorer.structure());
    this.heads = new HeadPanel(explorer);
    this.inspector = new Inspector(explorer, this.outline, "Structure", this.heads.element);
    this.boxFacts.element.classList.add("jt-box-facts");
    this.element.append(this.boxFacts.element, this.welcome, this.inspector.element);
  }

  /** Takes the newest rows from the kernel. */
  reloadRows(): void {
    this.outline.reset(this.explorer.structure());
  }

  /** Describes the picked rows. `node` is a picked node that has no row of its own, if any. */
  async show(node: string | undefined): Promise<void> {
    const version = ++this.version;
    if (node === undefined) this.boxFacts.show();
    else void this.showBoxFacts(node);

    const row = await this.pickedRow();
    if (version !== this.version) return;
    const isEmpty = row === undefined && node === undefined;
    const title = html("h4", {}, "Pick a box to look inside it");
    setChildren(this.welcome, ...(isEmpty ? [title, ...WELCOME.map((text) => note(text))] : []));
    this.inspector.element.hidden = row === undefined;
    this.heads.show(row);
    await this.inspector.show(row);
  }

  private async pickedRow(): Promise<RowData | undefined> {
    const id = this.explorer.picked().at(-1);
    if (id === undefined) return undefined;
    if (!this.outline.get(id)) {
      const { version } = this.explorer.structure();
      const branches = await this.explorer.kernel.ask("reveal", { row: id }).catch(() => []);
      if (version === this.explorer.structure().version) this.outline.add(branches);
    }
    return this.outline.get(id);
  }

  private showBoxFacts(node: string): Promise<void> {
    const pendingDetails = this.explorer.kernel.ask("inspect_box", { node });
    return this.boxFacts.fill(pendingDetails, (details) => this.drawBoxFacts(details));
  }

  private drawBoxFacts({ label, detail, reads, gives, weights }: BoxDetails): Child[] {
    const entry = (term: string, items: HTMLElement[]) => {
      const lines = items.map((item) => html("div", {}, item));
      return items.length > 0 ? [html("dt", {}, term), html("dd", {}, ...lines)] : [];
    };
    const links = weights.map((id) => linkToRow(this.explorer, id));
    const entries = [entry("reads", reads.map(code)), entry("gives", gives.map(code))];
    return [
      html("h4", {}, label),
      detail && note(detail),
      html("dl", {}, ...entries.flat(), ...entry("weights", links)),
    ];
  }
}
