/** The Compiled tab: what each layer costs, the jaxpr, and the StableHLO. */

import { type Child, Slot, bar, button, copyButton, html, note, prose, put } from "./dom";
import { bytes, flops } from "./format";
import type { Host } from "./host";
import { link } from "./structure/inspector";
import { Tabs, answering } from "./tabs";
import { share, words } from "./tree/cells";
import { Outline } from "./tree/outline";
import { Tree } from "./tree/tree";
import type { RowTree } from "./protocol";

const column = (text: string) => html("span", { class: "jt-column" }, text);

export class CompiledPage {
  readonly element = html("div", { class: "jt-page" });
  private readonly tabs: Tabs<"Cost" | "jaxpr" | "StableHLO">;
  /** The layer whose equations were asked for. */
  private wanted?: string;

  constructor(private readonly host: Host) {
    const { kernel } = host;
    const pages = {
      Cost: answering(
        () => kernel.ask("costs", {}),
        (sheet) => this.costs(sheet, sheet.uncounted),
      ),
      jaxpr: answering(
        () => kernel.ask("jaxpr", {}),
        (sheet) => this.sheet("jaxpr", sheet),
      ),
      StableHLO: answering(
        () => kernel.ask("stablehlo", {}),
        (text) => [
          html("pre", { class: "jt-listing", tabindex: 0 }, text),
          bar(copyButton("Copy", () => text)),
        ],
      ),
    };
    this.tabs = new Tabs("Views of the program", pages, "Cost");
  }

  refresh(): void {
    const { run, isRunnable } = this.host.structure();
    if (!run) {
      return put(
        this.element,
        prose(
          isRunnable
            ? "To compile this, give it an input: `jt.show(model, x)`."
            : "This is not a model or a function, so there is nothing to compile.",
        ),
      );
    }
    put(this.element, this.tabs.list, this.tabs.body);
    this.tabs.refresh();
  }

  /** Has the next refresh open the jaxpr at a layer. */
  aimAt(layer: string): void {
    this.wanted = layer;
    this.tabs.current = "jaxpr";
  }

  private sheet(label: string, sheet: RowTree): Child[] {
    const outline = new Outline(sheet);
    const origin = bar(note("Pick a line to see which layer it is from."));
    let picked: string[] = [];
    const pick = (ids: string[]) => {
      picked = ids.slice(-1);
      const row = outline.get(picked[0] ?? "");
      if (row)
        put(
          origin,
          note("From"),
          link(this.host, row.layerPath ?? ""),
          label === "jaxpr" && note(row.text),
        );
    };
    const tree = new Tree(outline, {
      label,
      cells: (line) => [
        ...words(line),
        ...share(line.row.flops, sheet.root.flops, "FLOP", flops),
        ...(line.row.memory ?? []).map((size) => column(size ? bytes(size) : "")),
      ],
      picked: () => picked,
      pick,
    });
    tree.element.dataset.sheet = label;
    tree.render();
    const target = label === "jaxpr" && outline.find((row) => row.layerPath === this.wanted);
    if (target) {
      this.wanted = undefined;
      outline.reveal(target.id);
      outline.open.set(target.id, true);
      pick([target.id]);
      requestAnimationFrame(() => tree.moveTo(target.id, 12));
    }
    const titles = label === "jaxpr" ? ["FLOPs"] : ["FLOPs", "weights", "results"];
    return [html("div", { class: "jt-titles" }, ...titles.map(column)), tree.element, origin];
  }

  private costs(sheet: RowTree, uncounted: string[]): Child[] {
    const memory = new Slot();
    const compile = () => {
      memory.show();
      void memory.fill(this.host.kernel.ask("memory", {}), ({ argument, output, temp }) => [
        html(
          "p",
          {},
          `Compiled, the call needs ${bytes(argument)} for its weights and input, ${bytes(output)} for its output, and ${bytes(temp)} while it works.`,
        ),
      ]);
    };
    memory.show(bar(button("Compile, to measure its memory", compile)));
    return [
      ...this.sheet("Cost", sheet),
      note(
        "FLOPs are XLA's count for each equation. Results add up every intermediate array, before the compiler fuses or reuses any. A scan counts at every step, a while loop once, and a cond in all its branches.",
        uncounted.length > 0 && ` XLA has no count for: ${uncounted.join(", ")}.`,
      ),
      memory.element,
    ];
  }
}
