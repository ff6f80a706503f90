"""Charts as SVG. Their size does not grow with the data, since marks that fall on one spot are drawn once."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

import numpy as np

from sensorfit.protocol.times import DAY_MS, written_times
from sensorfit_kernels.estimator import Floats, Indices

_LEFT, _TOP, _RIGHT, _BOTTOM = 54, 8, 18, 38
_BINS, _FEWEST_IN_A_BIN = 24, 5
_MINUTE_MS = 60_000
_TIME_STEPS = [minutes * _MINUTE_MS for minutes in (1, 5, 15, 60, 180, 360, 720)]
_TIME_STEPS += [days * DAY_MS for days in (1, 2, 4, 7, 14, 28, 56, 91, 182, 364)]


class Axis(NamedTuple):
    label: str
    low: float
    high: float
    dates: bool = False

    @classmethod
    def over(cls, label: str, *columns: Floats, tail: float = 0, dates: bool = False) -> "Axis":
        """Wide enough for the columns, less this share of each at either end, so that faults do not flatten a chart."""
        known = [column[np.isfinite(column)] for column in columns]
        ends = [np.quantile(column, [tail, 1 - tail]) for column in known if len(column)] or [np.arange(2.0)]
        low, high = float(np.min(ends)), float(np.max(ends))
        margin = (0.005 if dates else 0.04) * (high - low) or abs(high) * 1e-6 or 1
        return cls(label, low - margin, high + margin, dates)

    def marks(self, about: int) -> Iterable[tuple[float, str]]:
        least = (self.high - self.low) / about
        steps = [factor * 10.0 ** math.floor(math.log10(least)) for factor in (1, 2, 5, 10)]
        step = next(step for step in (_TIME_STEPS if self.dates else []) + steps if step >= least)
        values = np.arange(math.ceil(self.low / step), math.floor(self.high / step) + 1) * step
        if self.dates:
            texts = [
                time[: 10 if step >= DAY_MS else 16].replace("T", " ") for time in written_times(values.astype(int))
            ]
        else:
            texts = [f"{value:.6g}" for value in values]
        return zip(values.tolist(), texts, strict=True)


class Chart:
    """Marks are drawn in the order given, each with a class of the page's style sheet."""

    def __init__(self, x: Axis, y: Axis, width: int, height: int) -> None:
        self._x, self._y, self._width, self._height = x, y, width, height
        self._paths: list[str] = []
        self._outside = 0

    def _across(self, x: Floats | Indices) -> Floats:
        return (x - self._x.low) / (self._x.high - self._x.low) * self._width

    def _down(self, y: Floats) -> Floats:
        return np.clip((self._y.high - y) / (self._y.high - self._y.low) * self._height, -1e5, 1e5)

    def dots(self, x: Floats, y: Floats, style: str) -> "Chart":
        known = ~np.isnan(x + y)
        exact = np.array([self._across(x[known]), self._down(y[known])])
        shown = exact.clip(0, [[self._width], [self._height]])
        self._outside += int((shown != exact).any(axis=0).sum())
        counts = np.bincount([1024, 1] @ (2 * np.rint(shown / 2).astype(int)))
        pixels = np.flatnonzero(counts)
        # The most crowded pixels are drawn most often, which shows density.
        for layer in (pixels[counts[pixels] >= least] for least in (1, 3, 10, 40)):
            self._path("".join(f"M{pixel >> 10} {pixel & 1023}h0" for pixel in layer.tolist()), f"dots {style}")
        return self

    def line(self, x: Floats, y: Floats, style: str, breaks: Sequence[int] = ()) -> "Chart":
        """It is lifted at NaN, and before each of `breaks`."""
        known = ~np.isnan(y)
        starts = ~np.append(False, known[:-1])
        starts[list(breaks)] = True
        points = zip(
            self._across(x)[known].tolist(), self._down(y)[known].tolist(), starts[known].tolist(), strict=True
        )
        self._path("".join(f"M{a:.1f} {b:.1f}h0" if start else f"L{a:.1f} {b:.1f}" for a, b, start in points), style)
        return self

    def guide(self, slope: float) -> "Chart":
        ends = np.array([self._x.low, self._x.high])
        return self.line(ends, slope * ends, "guide")

    def _path(self, steps: str, style: str) -> None:
        self._paths.append(f'<path class="{style}" d="{steps}"/>' if steps else "")

    def figure(self, caption: str) -> str:
        width, height = self._width, self._height
        parts = []
        for value, text in self._x.marks(width // (100 if self._x.dates else 40)):
            at = f"{self._across(np.array(value)):.1f}"
            parts.append(f'<path class="grid" d="M{at} 0v{height}"/><text x="{at}" y="{height + 14}">{text}</text>')
        for value, text in self._y.marks(height // 35):
            at = f"{self._down(np.array(value)):.1f}"
            parts.append(f'<path class="grid" d="M0 {at}h{width}"/><text class="y" x="-4" y="{at}">{text}</text>')
        caption = ". ".join(
            filter(None, [caption, f"{self._outside:,} beyond the chart, drawn at its edge" * bool(self._outside)])
        )
        size = width + _LEFT + _RIGHT, height + _TOP + _BOTTOM
        return (
            f'<figure style="width:{size[0]}px"><svg role="img" '
            f'aria-label="{escape(self._y.label)} against {escape(self._x.label)}" '
            f'viewBox="{-_LEFT} {-_TOP} {size[0]} {size[1]}">{"".join(parts)}'
            f'<svg width="{width}" height="{height}">{"".join(self._paths)}</svg>'
            f'<text x="{width // 2}" y="{height + 31}">{escape(self._x.label)}</text>'
            f'<text transform="translate({12 - _LEFT} {height // 2}) rotate(-90)">{escape(self._y.label)}</text>'
            f"</svg><figcaption>{escape(caption)}</figcaption></figure>"
        )


def medians_by_bin(axis: Axis, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Of x and y, in those of the axis's even bins that hold enough rows."""
    which = np.where(np.isnan(y), 0, np.linspace(axis.low, axis.high, _BINS + 1).searchsorted(x))
    bins = [rows for i in range(1, _BINS + 1) if len(rows := np.flatnonzero(which == i)) >= _FEWEST_IN_A_BIN]
    return np.array([np.median(x[rows]) for rows in bins]), np.array([np.median(y[rows]) for rows in bins])
