/** Turns numbers and tokens into text that is short enough for a column. */

/** Writes a number in the largest unit that fits. Each unit is 1,000 times the one before. */
function withUnit(value: number, units: string[]): string {
  let unit = 0;
  // From 999.95 up, one decimal place would round to "1000.0".
  while (value >= 999.95 && unit < units.length - 1) {
    value /= 1000;
    unit++;
  }
  const digits = unit === 0 ? String(value) : value.toFixed(1);
  return `${digits}${units[unit]}`;
}

/** Writes a count, as in "124.4M". */
export const formatCount = (value: number) => withUnit(value, ["", "k", "M", "B", "T"]);

/** Writes a number of floating-point operations, as in "2.1G". */
export const formatFlops = (value: number) =>
  withUnit(Math.round(value), ["", "k", "M", "G", "T", "P"]);

/** Writes a size, as in "3.1 MB". */
export const formatBytes = (value: number) => withUnit(value, [" B", " kB", " MB", " GB", " TB"]);

/** Writes a number with about three digits. */
export function formatRounded(value: number | null): string {
  if (value === null) return "none";
  if (Number.isNaN(value)) return "nan";
  if (!Number.isFinite(value)) return value > 0 ? "inf" : "−inf";
  const size = Math.abs(value);
  let text: string;
  if (size >= 1e6 || (size > 0 && size < 1e-3)) text = value.toExponential(2);
  else if (size >= 1000) text = String(Math.round(value));
  else text = String(Number(value.toPrecision(3)));
  return text.replace("-", "−");
}

/** Writes a number with enough digits to tell it from others that are up to `spread` away. */
export function formatAmong(value: number | null, spread: number): string {
  if (value === null || !Number.isFinite(value)) return formatRounded(value);
  if (spread === 0) return formatExact(value).replace("-", "−");
  const extraDigits = Math.round(Math.log10(Math.abs(value) / spread));
  if (extraDigits <= 0) return formatRounded(value);
  const digits = Math.min(3 + extraDigits, 17);
  const size = Math.abs(value);
  const rounded = Number(value.toPrecision(digits));
  let text = String(rounded);
  if (size < 1e-3 || size > Number.MAX_SAFE_INTEGER) text = rounded.toExponential();
  else if (size >= 10 ** digits) text = String(Math.round(value)); // zeros would pass for digits
  return text.replace("-", "−");
}

/** Writes a number with the fewest digits that no other value of its precision shares. */
export function formatExact(value: number, isFloat32 = Math.fround(value) === value): string {
  if (!Number.isFinite(value)) return formatRounded(value);
  if (Number.isSafeInteger(value)) return String(value);
  let shortest = value;
  for (let digits = 9; isFloat32 && digits > 0; digits--) {
    const rounded = Number(value.toPrecision(digits));
    if (Math.fround(rounded) === value) shortest = rounded;
  }
  return Math.abs(shortest) > Number.MAX_SAFE_INTEGER ? shortest.toExponential() : String(shortest);
}

/** Writes a probability or a share as a percentage. The kernel sends null in place of NaN. */
export function formatPercent(probability: number | null): string {
  if (probability === null) return "nan";
  if (probability > 0 && probability < 0.001) return "<0.1%";
  if (probability > 0.999 && probability < 1) return ">99.9%";
  return `${(100 * probability).toFixed(1)}%`;
}

/** Writes a part of a count as a percentage, which is 100% only if the part is the whole. */
export function formatShare(part: number, whole: number): string {
  const percent = (100 * part) / whole;
  if (part === whole || percent < 99) return `${formatRounded(percent)}%`;
  const decimals = Math.max(1, Math.ceil(-Math.log10(100 - percent)));
  return `${Number(percent.toFixed(decimals))}%`;
}

/** Writes a token with its white space made visible. */
export function formatToken(token: string): string {
  if (token === "") return "∅";
  return token.replaceAll(" ", "·").replaceAll("\n", "↵").replaceAll("\t", "⇥");
}

/** Writes an integer with commas, as in "2,048". */
export const formatInteger = (value: number) => value.toLocaleString("en");

/** Writes a count with its noun, as in "1 device" or "2,048 values". */
export function counted(count: number, noun: string): string {
  return `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** Writes the length of a list, and how much of it is shown if that is not all. */
export function countedWithShown(total: number, shown: number, noun: string): string {
  if (shown >= total) return counted(total, noun);
  return `${counted(total, noun)}, of which the first ${formatInteger(shown)}`;
}

/** Returns the bytes that a base64 text stands for. */
export function decodeBase64(text: string): Uint8Array {
  return Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
}
