/** Keeps what the user has chosen in the kernel, so that a reloaded page and a snapshot show it. */

import type { AnyModel } from "@anywidget/types";
import type { ExplorerTraits } from "./protocol";

/** One value that can be written as JSON. Python reads it from `session.view_state`. */
export interface Remembered<Value> {
  get(): Value | undefined;
  set(value: Value): void;
  /** Calls the listener when another view of the same widget changes the value. */
  watch(listener: (value: Value) => void): void;
}

const isSame = (a: unknown, b: unknown) => JSON.stringify(a) === JSON.stringify(b);

export class ViewState {
  private readonly watchers: [key: string, listener: (value: never) => void][] = [];
  /** The state that this view last set or was told of. */
  private known: Record<string, unknown>;

  constructor(private readonly model: AnyModel<ExplorerTraits>) {
    this.known = model.get("_view_state");
  }

  entry<Value>(key: string): Remembered<Value> {
    return {
      get: () => this.known[key] as Value | undefined,
      set: (value) => this.set(key, value),
      watch: (listener) => void this.watchers.push([key, listener]),
    };
  }

  /** Tells the watchers of each value that has changed. */
  readonly onChange = (): void => {
    const old = this.known;
    this.known = this.model.get("_view_state");
    for (const [key, listener] of this.watchers) {
      const value = this.known[key];
      if (value !== undefined && !isSame(value, old[key])) listener(value as never);
    }
  };

  private set(key: string, value: unknown): void {
    if (isSame(value, this.known[key])) return;
    this.known = { ...this.known, [key]: structuredClone(value) };
    this.model.set("_view_state", this.known);
    this.model.save_changes();
  }
}
