/** The widget that `jt.show` makes of a result, and that `jt.show_tokens` makes of a text. */

import type { AnyModel, RenderProps } from "@anywidget/types";
import { reachOfWidget } from "../connection";
import { dropDown, html, note, noteWithCode, setChildren, toolbar, waitingNote } from "../dom";
import { keepKeys } from "../keys";
import { keepSnapshotsUpToDate } from "../saved_outputs";
import "../styles/theme.css";
import "../styles/base.css";
import { GridFigure } from "./grid";
import type {
  CellData,
  ChoiceData,
  ChooseMessage,
  FigureTraits,
  PickMessage,
  PickReply,
} from "./protocol";
import { AttentionText, drawColouredText, drawExamples } from "./tokens";

const NO_KERNEL = "This needs the kernel, which can't be reached. Run the cell again.";

/** Shows the picture, the lists that choose what it draws, and what came of the last click. */
class FigureView {
  readonly element: HTMLElement;
  private readonly picture = html("div");
  private readonly choices = toolbar();
  private readonly message = html("div", { role: "status" });

  constructor(private readonly model: AnyModel<FigureTraits>) {
    // The output also holds a still picture, for readers who have no kernel.
    const hideSnapshot = html("style", {}, `.${model.get("_snapshot_class")}{display:none}`);
    const classes = "jt-explorer jt-result mathjax_ignore tex2jax_ignore";
    const parts = [this.picture, this.choices, this.message, hideSnapshot];
    this.element = html("div", { class: classes }, ...parts);
    keepKeys(this.element);
    this.showFigure();
    this.showChoices();
  }

  readonly showFigure = (): void => {
    setChildren(this.picture, this.drawFigure());
    setChildren(this.message);
  };

  readonly showChoices = (): void => {
    const focused = document.activeElement;
    const focusedLabel = this.choices.contains(focused) ? focused?.ariaLabel : undefined;
    const lists = this.model.get("_choices").map((choice) => this.drawChoice(choice));
    setChildren(this.choices, ...lists);
    for (const list of this.choices.querySelectorAll("select")) {
      if (list.ariaLabel === focusedLabel) list.focus();
    }
  };

  readonly showReply = ({ text }: PickReply): void => setChildren(this.message, noteWithCode(text));

  private drawFigure(): HTMLElement {
    const figure = this.model.get("_figure");
    if (figure.kind === "text") return drawColouredText(figure);
    if (figure.kind === "examples") return drawExamples(figure);
    if (figure.kind === "grids") return new GridFigure(figure, (cell) => this.pick(cell)).element;
    const [head, query] = this.model.get("_reader");
    return new AttentionText(figure, {
      head,
      query,
      // The kernel is told only so that the saved picture follows, so its absence is no problem.
      onHead: (index) => this.send({ kind: "choose", name: "head", index }),
      onQuery: (index) => this.send({ kind: "choose", name: "query", index }),
    }).element;
  }

  private drawChoice({ name, label, options, chosen }: ChoiceData): HTMLElement {
    const list = dropDown(label, options, chosen, (index) => {
      if (!this.ask({ kind: "choose", name, index })) list.selectedIndex = chosen;
    });
    return html("label", {}, label, list);
  }

  private pick({ path, head }: CellData): void {
    if (path === undefined) setChildren(this.message, note("This is no one layer of the model."));
    else this.ask({ kind: "pick", path, head: head ?? null });
  }

  /** Sends a message that the user waits on, and says if that was possible. */
  private ask(message: PickMessage | ChooseMessage): boolean {
    const wasSent = this.send(message);
    const waiting = waitingNote("Waiting for the kernel, which answers between cells.");
    setChildren(this.message, wasSent ? waiting : note(NO_KERNEL));
    return wasSent;
  }

  private send(message: PickMessage | ChooseMessage): boolean {
    const reach = reachOfWidget(this.model, this.model.get("_comm_id"));
    if (reach === "gone" || reach === "disconnected") return false;
    try {
      this.model.send(message);
      return true;
    } catch {
      return false; // an exported page has no kernel to send to
    }
  }
}

/** Puts a picture on the page. anywidget calls the returned function when the view is closed. */
function render({ model, el: container }: RenderProps<FigureTraits>): () => void {
  const view = new FigureView(model);
  container.append(view.element);
  model.on("change:_figure", view.showFigure);
  model.on("change:_choices", view.showChoices);
  model.on("msg:custom", view.showReply);
  const stopUpdatingSnapshots = keepSnapshotsUpToDate(model);
  return () => {
    stopUpdatingSnapshots();
    model.off("change:_figure", view.showFigure);
    model.off("change:_choices", view.showChoices);
    model.off("msg:custom", view.showReply);
  };
}

export default { render };
