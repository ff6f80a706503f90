// A signal's power by frequency, by Welch's method.

/** The discrete Fourier transform of a power of two of real values, as [real, imaginary]. */
function fourier(values) {
  const size = values.length;
  if (size === 1) return [[values[0]], [0]];
  const [[evenRe, evenIm], [oddRe, oddIm]] = [0, 1].map((odd) => fourier(values.filter((_, i) => i % 2 === odd)));
  const [real, imaginary] = [new Array(size), new Array(size)];
  for (let k = 0; k < size; k++) {
    const [j, cos, sin] = [k % (size / 2), Math.cos((2 * Math.PI * k) / size), Math.sin((2 * Math.PI * k) / size)];
    real[k] = evenRe[j] + cos * oddRe[j] + sin * oddIm[j];
    imaginary[k] = evenIm[j] + cos * oddIm[j] - sin * oddRe[j];
  }
  return [real, imaginary];
}

/** The power at 1 to `size` / 2 cycles in `size` samples, over Hann windows that hold no gap; null if there is none. */
export function spectrum(values, ages, size) {
  let power = null;
  for (let first = 0; first + size <= values.length; first += size / 2) {
    const part = Array.from(values.subarray(first, first + size));
    const mean = part.reduce((sum, value) => sum + value) / size;
    if (ages[first + size - 1] - ages[first] >= size || !Number.isFinite(mean)) continue;
    const [real, imaginary] = fourier(part.map((value, i) => (value - mean) * Math.sin((Math.PI * i) / size) ** 2));
    power = Array.from({ length: size / 2 }, (_, k) => (power?.[k] ?? 0) + real[k + 1] ** 2 + imaginary[k + 1] ** 2);
  }
  return power;
}
