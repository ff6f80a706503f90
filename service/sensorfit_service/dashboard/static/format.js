// Numbers as text. One that is missing is a dash.

const formatter = (options) => new Intl.NumberFormat("en", options).format;
const whole = formatter({ maximumFractionDigits: 0 });
const short = formatter({ notation: "compact", maximumSignificantDigits: 3 });
const threeDigits = formatter({ minimumSignificantDigits: 3, maximumSignificantDigits: 3 });

const orDash = (write) => (value) => (Number.isFinite(value) ? write(value).replaceAll("-", "−") : "–");
const extreme = (value) => value !== 0 && (Math.abs(value) < 1e-4 || Math.abs(value) >= 1e6);

export const count = orDash(whole);
export const compact = orDash(short);
export const figure = orDash((value) => (extreme(value) ? value.toExponential(2) : threeDigits(value)));
export const tick = orDash((value) => {
  const rounded = Number(value.toPrecision(6));
  return extreme(rounded) ? rounded.toExponential() : String(rounded);
});
export const decibels = orDash((value) => `${value.toFixed(1)} dB`);
export const hundredths = orDash((value) => value.toFixed(2));
export const percent = orDash((share) => `${Math.round(100 * share)}%`);
export const measured = (value, unit) => (unit && Number.isFinite(value) ? `${figure(value)} ${unit}` : figure(value));
export const rate = orDash((value) => `${short(value < 10 ? value.toFixed(1) : Math.round(value))}/s`);

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function duration(seconds) {
  if (seconds < 90) return `${Math.round(seconds)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 48 * 3600 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} days`;
}
