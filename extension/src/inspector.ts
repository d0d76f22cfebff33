/** The panel that describes the picked node, and offers the edits that apply to it. */

import { button, copyButton, html } from "./dom";
import { decimal, plural } from "./format";
import type { Kernel } from "./kernel";
import type { Outline } from "./outline";
import { Picture } from "./picture";
import { badge } from "./tree";
import type { Details, Heads, Row, Values } from "./types";

const note = (text: string, kind = "jt-note") => html("p", { class: kind }, text);

function statistics(values: NonNullable<Values["statistics"]>): HTMLElement {
  const tiles = {
    mean: decimal(values.mean),
    std: decimal(values.std),
    "nan / inf": `${values.nan} / ${values.inf}`,
    min: decimal(values.min),
    max: decimal(values.max),
    zeros: `${decimal((100 * values.zeros) / values.size)}%`,
  };
  const isBad = (name: string) =>
    (name === "nan / inf" && values.nan + values.inf > 0) || undefined;
  return html(
    "div",
    { class: "jt-statistics" },
    ...Object.entries(tiles).map(([name, value]) =>
      html("div", { "data-bad": isBad(name) }, html("span", {}, name), html("b", {}, value)),
    ),
  );
}

function histogram(counts: number[]): HTMLElement {
  const most = Math.max(1, ...counts);
  const bar = (n: number) =>
    html("span", {
      title: plural(n, "value"),
      style: `height:${n && Math.max(2, (100 * n) / most)}%`,
    });
  const label = "Histogram of the values, from min to max";
  return html(
    "div",
    { class: "jt-histogram", role: "img", "aria-label": label },
    ...counts.map(bar),
  );
}

export class Inspector {
  readonly element = html("section", { class: "jt-inspector", "aria-label": "Inspector" });
  private turn = 0;
  picture?: Picture;

  constructor(
    private readonly kernel: Kernel,
    private readonly outline: Outline,
    private readonly reveal: (id: string) => void,
  ) {}

  async show(row: Row | undefined): Promise<void> {
    const turn = ++this.turn;
    this.picture = undefined;
    if (!row) {
      this.element.replaceChildren(
        note("Pick a row to look inside it."),
        note("An array shows its values. A request shows who answers it."),
        note("A transformer block lets you switch its attention heads off."),
      );
      return;
    }
    const rest = html("div", {}, note("Asking the kernel…"));
    this.element.replaceChildren(...this.heading(row), rest);
    try {
      const details = await this.kernel.ask("inspect", { row: row.id });
      if (turn === this.turn) this.fill(rest, row, details);
    } catch (error) {
      rest.replaceChildren(note((error as Error).message, "jt-problem"));
    }
  }

  /** The part that needs no kernel. */
  private heading(row: Row): HTMLElement[] {
    const path = html("code", {}, row.id || "the whole tree");
    const parts: HTMLElement[] = [
      html("div", { class: "jt-path" }, path, row.id && copyButton("Copy", path)),
      html("p", {}, badge(row), row.type && " ", row.text),
    ];
    if (row.params && row.children.length) parts.push(note(plural(row.params, "parameter")));
    for (const [id, effect, count] of row.wires) {
      const handler = id === null ? undefined : this.outline.get(id);
      const requests = row.role === "request" ? "This request" : plural(count, `${effect} request`);
      if (!handler) parts.push(note(`${requests}: no handler.`, "jt-problem"));
      else if (handler === row) parts.push(note(`Answers ${requests}.`));
      else {
        const link = button(handler.type, () => this.reveal(handler.id), { "data-effect": effect });
        parts.push(html("p", {}, `${requests}: answered by `, link));
      }
    }
    return parts;
  }

  private fill(
    target: HTMLElement,
    row: Row,
    { about, facts, values, remedy, heads }: Details,
  ): void {
    target.replaceChildren();
    if (remedy) target.append(note(`To fix it, ${remedy}.`, "jt-problem"));
    if (about) target.append(note(about));
    if (facts) target.append(note(facts.join(" · ")));
    if (values?.note) target.append(note(values.note));
    if (values?.statistics) target.append(statistics(values.statistics));
    if (values?.histogram) target.append(histogram(values.histogram));
    if (heads) target.append(this.heads(row, heads));
    if (values?.sliders) {
      this.picture = new Picture(values.sliders, (index) =>
        this.kernel.ask("picture", { row: row.id, index }),
      );
      target.append(this.picture.element);
    }
  }

  private heads(row: Row, { layer, count, zeroed, fixed }: Heads): HTMLElement {
    const label = `Ablate a head of block ${layer}`;
    const group = html(
      "div",
      { class: "jt-heads", role: "group", "aria-label": label },
      note(label),
    );
    for (let head = 0; head < count; head++) {
      const toggle = button(
        String(head),
        async () => {
          const isOff = toggle.ariaPressed !== "true";
          try {
            await this.kernel.ask("ablate", { row: row.id, head, zeroed: isOff });
            toggle.ariaPressed = String(isOff);
          } catch (error) {
            group.append(note((error as Error).message, "jt-problem"));
          }
        },
        { "aria-label": `Ablate head ${head}`, "aria-pressed": zeroed.includes(head) },
      );
      toggle.disabled = fixed.includes(head);
      if (toggle.disabled) toggle.title = "Already ablated in the model that was shown";
      group.append(toggle);
    }
    return group;
  }
}
