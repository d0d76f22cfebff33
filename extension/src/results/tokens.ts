/** Draws a text whose tokens are coloured by values, or by what an attention head reads. */

import { button, html, note, setChildren } from "../dom";
import { decodeBase64, formatRounded, formatToken } from "../format";
import type {
  AttentionTextData,
  ColouredTextData,
  ExamplesData,
  ScaleData,
  ShownNumber,
} from "./protocol";
import { formatShown, scaleLegend, shade, toShownNumber } from "./scale";

const ARROW_STEPS: Record<string, number> = { ArrowLeft: -1, ArrowRight: 1 };

/** Writes a token as it is read. Spaces stay spaces, unless the token has nothing else. */
function asRead(token: string): string {
  if (token.trim() === "") return formatToken(token);
  return token.replaceAll("\n", "↵").replaceAll("\t", "⇥");
}

/** The tokens of a text, which flow and wrap as the text does. The arrow keys move among them. */
class TokenLine {
  readonly element = html("div", { class: "jt-token-line", role: "group", "aria-label": "Tokens" });
  readonly tokens: HTMLElement[];

  /** `onPoint` is called with the position of the token that is pointed at or has the focus. */
  constructor(labels: string[], onPoint: (position: number) => void) {
    this.tokens = labels.map((label, position) => {
      const attributes = { class: "jt-token", tabindex: -1, "data-position": position };
      const token = html("span", attributes, asRead(label));
      token.addEventListener("pointerenter", () => onPoint(position));
      token.addEventListener("focus", () => {
        this.setTabStop(position);
        onPoint(position);
      });
      token.addEventListener("keydown", (event) => {
        const step = ARROW_STEPS[event.key];
        if (!step) return;
        event.preventDefault();
        this.tokens[position + step]?.focus();
      });
      this.element.append(token);
      if (label.includes("\n")) this.element.append(html("br"));
      return token;
    });
    this.setTabStop(0);
  }

  /** Makes one token the place where the Tab key enters the text. */
  setTabStop(position: number): void {
    this.element.querySelector('[tabindex="0"]')?.setAttribute("tabindex", "-1");
    this.tokens[position]?.setAttribute("tabindex", "0");
  }

  /** Colours each token by its value, which is also shown on hover. Positions count from `start`. */
  paint(labels: string[], values: ShownNumber[], scale: ScaleData, start = 0): void {
    this.tokens.forEach((token, position) => {
      const value = values[position] ?? "nan";
      token.title = `${nameOf(labels, position, start)}: ${formatShown(value)}`;
      shade(token, value, scale);
    });
  }
}

function nameOf(labels: string[], position: number, start = 0): string {
  return `“${formatToken(labels[position] ?? "")}” at ${start + position}`;
}

/** Returns a text in which each token has the colour of its value, with the legend. */
export function drawColouredText(data: ColouredTextData): HTMLElement {
  const { tokens, texts, values, scale } = data;
  const readout = html("p", { class: "jt-readout", "aria-live": "polite" });
  const line: TokenLine = new TokenLine(texts ?? tokens, (position) => {
    readout.textContent = line.tokens[position]?.title ?? "";
  });
  line.paint(tokens, values, scale);
  return html("div", { class: "jt-figure" }, line.element, scaleLegend(scale), readout);
}

/** Returns a unit's top examples. Each is a coloured text, with a frame around its own token. */
export function drawExamples({ title, subtitle, examples, scale }: ExamplesData): HTMLElement {
  const readout = html("p", { class: "jt-readout", "aria-live": "polite" });
  const items = examples.map(({ value, source, start, peak, tokens, texts, values }) => {
    const line: TokenLine = new TokenLine(texts, (position) => {
      readout.textContent = line.tokens[position]?.title ?? "";
    });
    line.paint(tokens, values, scale, start);
    line.setTabStop(peak);
    line.tokens[peak]?.toggleAttribute("data-query", true);
    const place = html("span", {}, `${source}, position ${start + peak}`);
    return html("li", {}, html("div", {}, html("b", {}, value), place), line.element);
  });
  return html(
    "div",
    { class: "jt-figure" },
    html("h4", {}, title),
    note(subtitle),
    html("ol", { class: "jt-examples" }, ...items),
    scaleLegend(scale),
    readout,
  );
}

/** What an `AttentionText` starts with, and whom it tells of the user's choices. */
export interface AttentionOptions {
  /** The number of the head to show. By default it is the first. */
  head?: number;
  /** The position of the token that reads. By default it is the last. */
  query?: number;
  onHead?: (head: number) => void;
  /** It is called when a click or the keyboard fixes the token that reads. */
  onQuery?: (query: number) => void;
}

/** Attention over the text itself. Pointing at a token colours the tokens that it reads. */
export class AttentionText {
  readonly element: HTMLElement;
  private readonly heading = html("h4", { "aria-live": "polite" });
  private readonly readout = html("p", { class: "jt-readout" });
  private readonly line: TokenLine;
  private readonly headButtons: HTMLElement[];
  private readonly weights: Float32Array;
  private headIndex: number;
  /** The token that reads while the pointer is elsewhere. */
  private fixedQuery: number;

  constructor(
    private readonly data: AttentionTextData,
    options: AttentionOptions = {},
  ) {
    const { tokens, heads, scale } = data;
    const lastPosition = tokens.length - 1;
    this.weights = new Float32Array(decodeBase64(data.weights).buffer);
    this.headIndex = Math.max(heads.indexOf(options.head ?? null), 0);
    this.fixedQuery = Math.min(options.query ?? lastPosition, lastPosition);

    this.line = new TokenLine(data.texts ?? tokens, (position) => this.show(position));
    this.line.setTabStop(this.fixedQuery);
    this.line.element.addEventListener("pointerleave", () => this.show(this.fixedQuery));
    this.line.element.addEventListener("focusin", ({ target }) => {
      this.fixedQuery = this.line.tokens.indexOf(target as HTMLElement);
      options.onQuery?.(this.fixedQuery);
    });
    this.headButtons = heads.map((head) => {
      const choose = () => {
        this.showHead(head ?? 0);
        options.onHead?.(head ?? 0);
      };
      return button(String(head), choose, { "aria-label": `Head ${head}` });
    });
    this.element = html(
      "div",
      { class: "jt-figure" },
      this.heading,
      heads.length > 1 && html("div", { class: "jt-head-choice" }, "head", ...this.headButtons),
      this.line.element,
      scaleLegend(scale),
      this.readout,
    );
    this.show(this.fixedQuery);
  }

  /** Shows the head with this number. It calls no `onHead`. */
  showHead(head: number): void {
    this.headIndex = Math.max(this.data.heads.indexOf(head), 0);
    this.show(this.fixedQuery);
  }

  private show(query: number): void {
    const { tokens, heads, scale } = this.data;
    const start = (this.headIndex * tokens.length + query) * tokens.length;
    const weights = [...this.weights.subarray(start, start + tokens.length)];
    this.line.paint(tokens, weights.map(toShownNumber), scale);
    this.line.tokens.forEach((token, key) => {
      token.toggleAttribute("data-query", key === query);
      token.toggleAttribute("data-unread", key > query && weights[key] === 0);
    });
    this.headButtons.forEach((headButton, index) => {
      headButton.ariaPressed = String(index === this.headIndex);
    });

    const head = heads[this.headIndex] ?? null;
    const reader = head === null ? "The head" : `Head ${head}`;
    const token = asRead((this.data.texts ?? tokens)[query] ?? "").trim();
    setChildren(this.heading, `${reader} reads, at “${token}”`);
    this.readout.textContent = `Most: ${largestWeights(tokens, weights)}`;
  }
}

/** Writes the three largest weights, since pointing at a token would change them. */
function largestWeights(tokens: string[], weights: number[]): string {
  const keys = [...weights.keys()].filter((key) => !Number.isNaN(weights[key]));
  keys.sort((first, second) => (weights[second] ?? 0) - (weights[first] ?? 0));
  const largest = keys.slice(0, 3).filter((key, rank) => rank === 0 || weights[key] !== 0);
  const describe = (key: number) => `${nameOf(tokens, key)}: ${formatRounded(weights[key] ?? NaN)}`;
  return largest.map(describe).join(", ") || "nan";
}
