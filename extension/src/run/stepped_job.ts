/** Drives a long job of the kernel's in short steps, with a progress bar and a Stop button. */

import { button, errorNote, html, setChildren } from "../dom";
import { formatInteger } from "../format";

interface Progress {
  done: number;
  total: number;
}

/** What a `SteppedJob` asks the kernel, and whom it tells. Null means that there is no job. */
export interface JobParts<State extends Progress> {
  /** What is counted, in the plural. */
  noun: string;
  askForMore(): Promise<State | null>;
  onState(state: State | null): void;
}

export class SteppedJob<State extends Progress> {
  private readonly bar = html("progress", { "aria-label": "Progress" });
  private readonly text = html("span", { class: "jt-note" });
  private readonly stopButton = button("Stop", () => this.stopOrGoOn());
  private readonly controls = html(
    "div",
    { class: "jt-progress", hidden: true },
    this.bar,
    this.stopButton,
    this.text,
  );
  private readonly problem = html("div");
  readonly element = html("div", {}, this.controls, this.problem);
  private state: State | null = null;
  private isRunning = false;
  /** Counts the runs, so that the replies to an older one can be dropped. */
  private runNumber = 0;
  /** The first step of this run that the speed is measured from. It leaves out the compiling. */
  private timedFrom?: { time: number; done: number };

  constructor(private readonly parts: JobParts<State>) {}

  /** Waits for the first state of a new job, and asks for more until it is done or stopped. */
  async start(firstState: Promise<State | null>): Promise<void> {
    this.state = null;
    await this.run(firstState);
  }

  /** Shows the state that the kernel has, without starting anything. */
  async load(pendingState: Promise<State | null>): Promise<void> {
    const { runNumber } = this;
    try {
      const state = await pendingState;
      if (runNumber === this.runNumber) this.show(state);
    } catch (error) {
      setChildren(this.problem, errorNote((error as Error).message));
    }
  }

  /** Forgets the job, and drops any replies that are still on their way. */
  clear(): void {
    this.runNumber++;
    this.isRunning = false;
    this.clearError();
    this.show(null);
  }

  clearError(): void {
    setChildren(this.problem);
  }

  private async run(firstState: Promise<State | null>): Promise<void> {
    const runNumber = ++this.runNumber;
    this.isRunning = true;
    this.timedFrom = undefined;
    this.clearError();
    this.showControls();
    try {
      let state = await firstState;
      while (runNumber === this.runNumber) {
        this.isRunning &&= state !== null && state.done < state.total;
        this.show(state);
        if (!this.isRunning) return;
        state = await this.parts.askForMore();
      }
    } catch (error) {
      if (runNumber !== this.runNumber) return;
      this.isRunning = false;
      this.showControls();
      setChildren(this.problem, errorNote((error as Error).message));
    }
  }

  private stopOrGoOn(): void {
    if (!this.isRunning) return void this.run(this.parts.askForMore());
    this.isRunning = false;
    this.showControls();
  }

  private show(state: State | null): void {
    this.state = state;
    if (state?.done) this.timedFrom ??= { time: Date.now(), done: state.done };
    this.showControls();
    this.parts.onState(state);
  }

  private showControls(): void {
    const { state, isRunning } = this;
    this.controls.hidden = !isRunning && (state === null || state.done >= state.total);
    this.stopButton.textContent = isRunning ? "Stop" : "Go on";
    if (!state || (isRunning && state.done === 0)) {
      this.bar.removeAttribute("value");
      this.text.textContent = "Compiling…";
      return;
    }
    this.bar.value = state.done / state.total;
    const count = `${formatInteger(state.done)} of ${formatInteger(state.total)} ${this.parts.noun}`;
    this.text.textContent = isRunning ? count + this.timeLeft(state) : `Stopped at ${count}`;
  }

  private timeLeft({ done, total }: Progress): string {
    if (!this.timedFrom || done <= this.timedFrom.done) return "";
    const secondsEach = (Date.now() - this.timedFrom.time) / 1000 / (done - this.timedFrom.done);
    const seconds = Math.ceil(secondsEach * (total - done));
    return ` · about ${seconds < 100 ? `${seconds} s` : `${Math.round(seconds / 60)} min`} left`;
  }
}
