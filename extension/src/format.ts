/** Numbers, short enough for a column. */

function scaled(value: number, units: string[]): string {
  let index = 0;
  for (; value >= 999.95 && index < units.length - 1; index++) value /= 1000;
  return `${index ? value.toFixed(1) : value}${units[index]}`;
}

export const count = (value: number) => scaled(value, ["", "k", "M", "B", "T"]);

export const flops = (value: number) => scaled(Math.round(value), ["", "k", "M", "G", "T", "P"]);

export const bytes = (value: number) => scaled(value, [" B", " kB", " MB", " GB", " TB"]);

export function decimal(value: number | null): string {
  if (value === null) return "none";
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "nan" : value > 0 ? "inf" : "−inf";
  const size = Math.abs(value);
  const isExtreme = size >= 1e6 || (size > 0 && size < 1e-3);
  const digits = size >= 1000 ? Math.round(value) : Number(value.toPrecision(3));
  return (isExtreme ? value.toExponential(2) : String(digits)).replace("-", "−");
}

/** An integer in full, or seven digits of another number. */
export function exact(value: number): string {
  if (!Number.isFinite(value)) return decimal(value);
  if (Number.isSafeInteger(value)) return String(value);
  return Math.abs(value) >= 1e7 ? value.toExponential(6) : String(Number(value.toPrecision(7)));
}

export const whole = (n: number) => n.toLocaleString("en");

export const plural = (n: number, noun: string) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;

export function percent(chance: number | null): string {
  if (chance === null) return "nan";
  return chance > 0 && chance < 0.001 ? "<0.1%" : `${(100 * chance).toFixed(1)}%`;
}

/** A token with its white space made visible. */
export const visible = (token: string) =>
  token.replaceAll(" ", "·").replaceAll("\n", "↵").replaceAll("\t", "⇥") || "∅";

export const decoded = (base64: string) => Uint8Array.from(atob(base64), (it) => it.charCodeAt(0));
