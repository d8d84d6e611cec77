// Numbers, times and addresses as people read them.

const PREFIXES = ["", "k", "M", "G", "T", "P"];
const UNITS = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];
const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

// What the daemon has yet to measure.
export const UNKNOWN = "\u2026";
export const exact = (count) => count.toLocaleString("en");
export const counted = (count, one, many = `${one}s`) => `${exact(count)} ${count === 1 ? one : many}`;
export const sum = (values) => (values.includes(null) ? null : values.reduce((total, value) => total + value, 0));
export const socket = ({ address, port }) => (address.includes(":") ? `[${address}]:${port}` : `${address}:${port}`);
export const shortDigest = (digest) => digest.slice(0, 12);

// With SI's prefixes, as links are rated.
export function amount(value) {
  if (value === null) return UNKNOWN;
  const rounded = Number(value < 1 ? value.toFixed(2) : value.toPrecision(3));
  const power = PREFIXES.findLastIndex((_, index) => index === 0 || rounded >= 1000 ** index);
  return threeDigits.format(rounded / 1000 ** power) + PREFIXES[power];
}

export function percent(share) {
  if (share === null) return UNKNOWN;
  return share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`;
}

// In its largest unit, and also the next while that matters.
export function duration(seconds) {
  const first = UNITS.findIndex(([, size]) => seconds >= size);
  if (first < 0) return "0 s";
  const [[unit, size], [nextUnit, nextSize] = []] = UNITS.slice(first);
  const [whole, rest] = [Math.floor(seconds / size), Math.floor((seconds % size) / nextSize)];
  return `${exact(whole)} ${unit}${whole < 10 && rest > 0 ? ` ${rest} ${nextUnit}` : ""}`;
}

export const utc = (seconds) => `${new Date(1000 * seconds).toISOString().slice(0, 19).replace("T", " ")} UTC`;
