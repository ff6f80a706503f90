"""Noisy measurements of the MSD, and how much of them to believe."""

import math
from typing import NamedTuple

_DRIFT = 0.3  # how much the MSD is taken to change, relatively, from one window to the next


class Figure(NamedTuple):
    """An unbiased measurement of the MSD, its standard error, and what the samples' noise alone should cause."""

    value: float
    error: float
    floor: float

    @property
    def believable(self) -> float:
        """The floor, and as much of the excess over it as is not chance.

        Where many nodes cooperate, the floor is far below what a panel can resolve, and the proof must be stronger.
        """
        if not self.floor > 0:
            return max(self.value, 0.0)
        excess = max(self.value - self.floor, -self.floor / 4)  # by luck, a run can stay a little under its floor
        chance = self.error * math.exp(-(min(abs(excess) / self.error, 30.0) ** 2) / 4)
        return self.floor + excess * (self.floor / math.hypot(self.floor, chance)) ** 2


def blend(before: Figure, now: Figure) -> Figure:
    """Weigh two figures by their precision, unless they disagree."""
    doubt = math.hypot(before.error, _DRIFT * before.value)
    apart = math.hypot(doubt, now.error)
    if not abs(now.value - before.value) < 2.5 * apart:
        return now
    value = before.value + (doubt / apart) ** 2 * (now.value - before.value)
    return Figure(value, doubt / apart * now.error, now.floor)


def smooth(before: Figure, now: Figure, wobble: float) -> Figure:
    """A running mean, for as long as the figures differ by no more than their errors and a relative `wobble`."""
    if not abs(now.value - before.value) < 3 * math.hypot(now.error, wobble * min(before.believable, now.believable)):
        return now
    return now._replace(value=before.value + (now.value - before.value) / 4)


def lasting(figures: list[Figure]) -> float:
    """Their mean by precision, if it is clearly above zero. The clearest is left out, since one jump is no lag."""
    rest = sorted(figures, key=lambda figure: figure.value / figure.error)[:-1]
    if len(rest) < 3:
        return 0.0
    least = min(figure.error for figure in rest)
    weights = [(least / figure.error) ** 2 for figure in rest]
    mean = sum(weight * figure.value for weight, figure in zip(weights, rest, strict=True)) / sum(weights)
    return mean if mean > 2.5 * least / math.sqrt(sum(weights)) else 0.0
