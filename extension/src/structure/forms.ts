/** Builds the small form that asks for an edit's options, such as the factor to scale by. */

import { type Child, button, dropDown, html, setChildren } from "../dom";
import type { EditOptions } from "../protocol";

/** Each field's starting value, which also decides its type. A list becomes a drop-down list. */
export type Fields = Record<string, number | string | string[]>;

/** Shows a form in `place`, with an optional control in front of its fields, and focuses it. */
export function showForm(
  place: HTMLElement,
  fields: Fields,
  onApply: (options: EditOptions) => void,
  firstControl?: Child,
): void {
  const options: EditOptions = {};
  const inputs = Object.entries(fields).map(([name, start]) => fieldInput(name, start, options));
  const apply = html("button", { type: "submit", class: "jt-primary" }, "Apply");
  const cancel = button("Cancel", () => setChildren(place));
  const form = html("form", { class: "jt-bar jt-form" }, firstControl, ...inputs, apply, cancel);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    onApply(options);
  });
  form.addEventListener("keydown", ({ key }) => {
    if (key === "Escape") cancel.click();
  });
  setChildren(place, form);
  form.querySelector<HTMLElement>("input, select")?.focus();
}

/** Returns the control of one field. It keeps `options[name]` equal to what it shows. */
function fieldInput(name: string, start: Fields[string], options: EditOptions): HTMLElement {
  if (Array.isArray(start)) {
    options[name] = start[0] ?? "";
    return dropDown(name, start, 0, (index) => (options[name] = start[index] ?? ""));
  }
  options[name] = start;
  const isNumber = typeof start === "number";
  const type = isNumber ? "number" : "text";
  const input = html("input", { type, step: "any", value: start, required: true });
  input.addEventListener("input", () => {
    options[name] = isNumber ? input.valueAsNumber : input.value;
  });
  return html("label", {}, name, input);
}
