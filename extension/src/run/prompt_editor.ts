/** The form in which a prompt is written: as one text, or as the messages of a chat. */

import { button, html, setChildren, toolbar } from "../dom";
import type { ChatMessage, LanguageModelData, PromptData } from "../protocol";
import { promptBox } from "./prompt_form";

const KEYS = "Enter runs it, and Shift+Enter starts a line.";

/** One message of a chat, with the box in which it is edited. */
interface Turn {
  role: string;
  box: HTMLTextAreaElement;
}

/** Returns a text as a box gives it back, since a box has only one kind of line ending. */
const asInBox = (text: string) => text.replace(/\r\n?/g, "\n");

export class PromptEditor {
  /** Holds the whole text, or else the last message of the chat. */
  private readonly mainBox = promptBox("Prompt");
  private readonly mainRole = html("span", { class: "jt-role" });
  private readonly chatSwitch = html("input", { type: "checkbox" });
  private readonly addSystem = button("Add a system message", () => this.addSystemMessage());
  private readonly addTurn = button("Add a turn", () => this.addReply(""));
  private readonly chatBar = toolbar(
    html("label", { title: "Use the model's chat template" }, this.chatSwitch, "Chat"),
    this.addSystem,
    this.addTurn,
  );
  private readonly earlierList = html("div");
  readonly form = html(
    "form",
    { class: "jt-prompt-editor" },
    this.chatBar,
    this.earlierList,
    html(
      "div",
      { class: "jt-prompt" },
      this.mainRole,
      this.mainBox,
      html("button", { type: "submit", class: "jt-primary" }, "Run"),
    ),
  );
  private earlierTurns: Turn[] = [];
  private lastRole = "user";
  private language?: LanguageModelData;

  constructor() {
    // This comes before the form's own listeners hear of the switch.
    this.chatSwitch.addEventListener("input", () => this.onSwitch());
  }

  get isChat(): boolean {
    return this.chatSwitch.checked;
  }

  get text(): string {
    return this.mainBox.value;
  }

  get messages(): ChatMessage[] {
    const earlier = this.earlierTurns.map(({ role, box }) => ({ role, content: box.value }));
    return [...earlier, { role: this.lastRole, content: this.mainBox.value }];
  }

  /** Offers what suits the model. A chat model that has no prompt yet starts as a chat. */
  setModel(language: LanguageModelData): void {
    if (!this.language && !language.prompt) this.chatSwitch.checked = language.canChat;
    this.language = language;
    this.updateControls();
  }

  /** Says whether the form holds this prompt. A chat can also be looked at as its whole text. */
  holds({ text, messages }: PromptData): boolean {
    if (!this.isChat) return this.text === asInBox(text);
    const expected = messages?.map(({ role, content }) => ({ role, content: asInBox(content) }));
    return JSON.stringify(this.messages) === JSON.stringify(expected);
  }

  /** Fills the form with a prompt. */
  show({ text, messages }: PromptData): void {
    const last = messages?.at(-1);
    const earlier = messages?.slice(0, -1) ?? [];
    this.chatSwitch.checked = last !== undefined;
    this.mainBox.value = last ? last.content : text;
    this.lastRole = last?.role ?? "user";
    this.setEarlierTurns(earlier.map((message) => newTurn(message)));
  }

  /** Adds the assistant's reply to the chat, and opens an empty message for the user. */
  addReply(reply: string): void {
    const question = newTurn({ role: this.lastRole, content: this.mainBox.value });
    const answer = newTurn({ role: "assistant", content: reply });
    this.lastRole = "user";
    this.mainBox.value = "";
    this.editEarlierTurns([...this.earlierTurns, question, answer]);
    (reply ? this.mainBox : answer.box).focus();
  }

  private addSystemMessage(): void {
    const turn = newTurn({ role: "system", content: "" });
    this.editEarlierTurns([turn, ...this.earlierTurns]);
    turn.box.focus();
  }

  /** Goes between a chat that has been run and its whole text. Anything newly typed stays. */
  private onSwitch(): void {
    const prompt = this.language?.prompt;
    const lastText = prompt?.messages?.at(-1)?.content;
    if (prompt && lastText !== undefined) {
      const [from, to] = this.isChat ? [prompt.text, lastText] : [lastText, prompt.text];
      if (this.text === asInBox(from)) this.mainBox.value = to;
    }
    this.updateControls();
  }

  private editEarlierTurns(turns: Turn[]): void {
    this.setEarlierTurns(turns);
    this.form.dispatchEvent(new Event("input"));
  }

  private setEarlierTurns(turns: Turn[]): void {
    this.earlierTurns = turns;
    setChildren(this.earlierList, ...turns.map((turn, index) => this.rowFor(turn, index)));
    this.updateControls();
  }

  private rowFor(turn: Turn, index: number): HTMLElement {
    const name = `message ${index + 1}, from the ${turn.role}`;
    turn.box.ariaLabel = `Text of ${name}`;
    const remove = () => {
      this.editEarlierTurns(this.earlierTurns.filter((other) => other !== turn));
      this.mainBox.focus();
    };
    return html(
      "div",
      { class: "jt-prompt" },
      html("span", { class: "jt-role" }, turn.role),
      turn.box,
      button("×", remove, { "aria-label": `Remove ${name}`, title: "Remove this message" }),
    );
  }

  private updateControls(): void {
    const { isChat } = this;
    this.chatBar.hidden = !this.language?.canChat;
    for (const element of [this.earlierList, this.mainRole, this.addTurn]) element.hidden = !isChat;
    this.addSystem.hidden = !isChat || this.earlierTurns[0]?.role === "system";
    this.mainRole.textContent = this.lastRole;
    if (isChat) this.mainBox.placeholder = `A message. ${KEYS}`;
    else if (this.language?.hasTokenizer) this.mainBox.placeholder = `A prompt. ${KEYS}`;
    else this.mainBox.placeholder = "Token ids, such as 3 1 4";
  }
}

function newTurn({ role, content }: ChatMessage): Turn {
  const box = promptBox("Message");
  box.value = content;
  return { role, box };
}
