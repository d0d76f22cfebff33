/** The Compiled tab. It shows what each layer costs, the jaxpr, and the StableHLO. */

import type { ExplorerContext } from "./context";
import {
  type Child,
  button,
  copyButton,
  html,
  note,
  noteWithCode,
  setChildren,
  toolbar,
} from "./dom";
import { formatBytes, formatFlops } from "./format";
import { linkToRow } from "./links";
import type { CompiledMemory, CostTree, RowTree } from "./protocol";
import { Slot } from "./slot";
import { Tabs, replyPage } from "./tabs";
import { shareCells, textCells } from "./tree/cells";
import { Outline } from "./tree/outline";
import { TreeView } from "./tree/tree";

/** How many rows stay in view beside the equation that the jaxpr opens at. */
const ROWS_OF_CONTEXT = 12;

const column = (text: string) => html("span", { class: "jt-column" }, text);

export class CompiledPage {
  readonly element = html("div", { class: "jt-page" });
  private readonly tabs: Tabs<"Cost" | "jaxpr" | "StableHLO">;
  /** The layer at which the jaxpr will open. */
  private wantedLayer?: string;

  constructor(private readonly explorer: ExplorerContext) {
    const { kernel } = explorer;
    const pages = {
      Cost: replyPage(
        () => kernel.ask("costs", {}),
        (costs) => this.drawCosts(costs),
      ),
      jaxpr: replyPage(
        () => kernel.ask("jaxpr", {}),
        (equations) => this.drawTable("jaxpr", equations),
      ),
      StableHLO: replyPage(() => kernel.ask("stablehlo", {}), drawListing),
    };
    this.tabs = new Tabs(
      "Views of the program",
      pages,
      "Cost",
      explorer.remembered("compiled.tab"),
    );
  }

  refresh(): void {
    const { run, isRunnable } = this.explorer.structure();
    if (run) {
      setChildren(this.element, this.tabs.list, this.tabs.body);
      this.tabs.refresh();
      return;
    }
    const text = isRunnable
      ? "To compile this, give it an input: `jt.show(model, x)`."
      : "This is not a model or a function, so there is nothing to compile.";
    setChildren(this.element, noteWithCode(text));
  }

  /** Makes the next refresh open the jaxpr at this layer's first equation. */
  openJaxprAt(layerPath: string): void {
    this.wantedLayer = layerPath;
    this.tabs.current = "jaxpr";
  }

  /** Returns a foldable table of costs or of equations. Picking a row names its layer below. */
  private drawTable(label: "Cost" | "jaxpr", rows: RowTree): Child[] {
    const isJaxpr = label === "jaxpr";
    const outline = new Outline(rows);
    const origin = toolbar(note("Pick a line to see which layer it is from."));
    let picked: string[] = [];
    const pick = (ids: string[]) => {
      picked = ids.slice(-1);
      const row = outline.get(picked[0] ?? "");
      if (!row) return;
      const link = linkToRow(this.explorer, row.layerPath ?? "");
      setChildren(origin, note("From"), link, isJaxpr && note(row.text));
    };
    const table = new TreeView(outline, {
      label,
      cells: (visibleRow) => {
        const { flops, memory = [] } = visibleRow.row;
        return [
          ...textCells(visibleRow),
          ...shareCells(flops, rows.root.flops, "FLOP", formatFlops),
          ...memory.map((bytes) => column(bytes ? formatBytes(bytes) : "")),
        ];
      },
      picked: () => picked,
      pick,
    });
    table.element.dataset.sheet = label;
    table.render();

    const target = isJaxpr && outline.find((row) => row.layerPath === this.wantedLayer);
    if (target) {
      this.wantedLayer = undefined;
      outline.openAncestors(target.id);
      outline.isOpenById.set(target.id, true);
      pick([target.id]);
      requestAnimationFrame(() => table.moveTo(target.id, ROWS_OF_CONTEXT));
    }
    const titles = isJaxpr ? ["FLOPs"] : ["FLOPs", "weights", "results"];
    return [html("div", { class: "jt-titles" }, ...titles.map(column)), table.element, origin];
  }

  private drawCosts(costs: CostTree): Child[] {
    const memory = new Slot();
    const compile = () => {
      memory.show();
      void memory.fill(this.explorer.kernel.ask("memory", {}), drawMemory);
    };
    memory.show(toolbar(button("Compile, to measure its memory", compile)));
    const method = note(
      "FLOPs are XLA's count for each equation. Results add up every intermediate array, before the compiler fuses or reuses any. A scan counts at every step, a while loop once, and a cond in all its branches.",
      costs.uncounted.length > 0 && ` XLA has no count for: ${costs.uncounted.join(", ")}.`,
    );
    return [...this.drawTable("Cost", costs), method, memory.element];
  }
}

function drawListing(text: string): Child[] {
  const listing = html("pre", { class: "jt-listing", tabindex: 0 }, text);
  return [listing, toolbar(copyButton("Copy", () => text))];
}

function drawMemory({ argument, output, temp }: CompiledMemory): Child[] {
  const text =
    `Compiled, the call needs ${formatBytes(argument)} for its weights and input, ` +
    `${formatBytes(output)} for its output, and ${formatBytes(temp)} while it works.`;
  return [html("p", {}, text)];
}
