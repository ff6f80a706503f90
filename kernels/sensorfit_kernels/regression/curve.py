"""The fleet's curve: what is added to a node's line v to give the calibrated value.

With the level u = (v − centre) / spread in the labels' scales, and sᵢ a standardised feature clipped to ±BOUND,

    curve = θᵀ[1, min(u, ORDINARY), sᵢ, max(u − knot, 0), u sᵢ, sᵢ sⱼ]

The level means the same at every node, whatever its gain. Clipping keeps a broken reading from being squared, and a
gain that swings in ordinary air from being applied to smoke.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.jit.rows import entry, inline, natural
from sensorfit_kernels.jit.vectors import LANES, load, padded, splat, total
from sensorfit_kernels.regression.arrays import indices
from sensorfit_kernels.regression.kept import Scales

KNOTS = (-0.7, 0.0, 1.0, 3.0, 8.0, 20.0, 50.0)
ORDINARY = 8.0
BOUND = 2.0
CHOSEN = 5
"""The most features that take part."""

LINEAR = 2 + CHOSEN
_HINGES, _CROSSED, _PRODUCTS = LINEAR, LINEAR + len(KNOTS), LINEAR + len(KNOTS) + CHOSEN
TERMS = padded(_PRODUCTS + CHOSEN * (CHOSEN + 1) // 2)

PRESENT, AGED, SCRATCH = indices(3)
COLUMN, CENTRE, INVERSE, NOW, AHEAD, STRAIGHT = indices(6)
"""A curve's rows. The first three describe its inputs, at the places of their linear terms. The others hold θ in the
labels' units: as it is NOW, as it is forecast for a while AHEAD, and the STRAIGHT part of the forecast."""
_LOWEST, _HIGHEST = LINEAR, LINEAR + 1  # the places of the level's bounds in the row CENTRE


def new_curves() -> Floats:
    return np.zeros((3, 6, TERMS))


@inline
def expand(terms: Floats, curve: Floats, line: float, x: Floats, row: int) -> None:
    level = min(max((line - curve[CENTRE, 1]) * curve[INVERSE, 1], curve[CENTRE, _LOWEST]), curve[CENTRE, _HIGHEST])
    terms[0], terms[1], place = 1.0, min(level, ORDINARY), _PRODUCTS
    for i in range(len(KNOTS)):
        terms[_HINGES + i] = max(level - KNOTS[i], 0.0)
    for i in range(2, LINEAR):
        value = (x[row, natural(int(curve[COLUMN, i]))] - curve[CENTRE, i]) * curve[INVERSE, i]
        terms[i] = value = min(max(value, -BOUND), BOUND)
        terms[_CROSSED + i - 2] = level * value
        for j in range(2, i + 1):
            terms[place] = value * terms[j]
            place += 1


@inline
def bend(curves: Floats, which: int, when: int, line: float, x: Floats, row: int) -> float:
    """The curve's value for a row of x, whose line has this value."""
    terms, summed = curves[SCRATCH, 0], splat(0.0)
    expand(terms, curves[which], line, x, row)
    for j in range(0, TERMS, LANES):
        summed += load(terms, j) * load(curves, (which, when, j))
    return float(total(summed))


@entry
def _expand_all(terms: Floats, curve: Floats, line: Floats, x: Floats) -> None:
    for row in range(len(line)):
        expand(terms[row], curve, line[row], x, row)


def terms_of(curve: Floats, line: Floats, x: Floats) -> Floats:
    terms = np.zeros((len(line), TERMS))
    _expand_all(terms, curve, line, x)
    return terms


def set_inputs(curve: Floats, columns: Indices, scales: Scales) -> None:
    inputs, places = np.append(-1, columns), slice(1, 2 + len(columns))
    curve[:] = 0
    curve[COLUMN, 2 : places.stop] = columns
    curve[CENTRE, places], curve[INVERSE, places] = scales.centre[inputs], scales.inverse[inputs]


@entry
def extend(curve: Floats, line: Floats, d: Floats, noise: Floats) -> None:
    """Let the curve reach these rows' levels, as far as their labels bear them out. Past its reach, it is flat.

    Raises each row's `noise` for what is not borne out, as in fog.
    """
    centre, inverse = curve[CENTRE, 1], curve[INVERSE, 1]
    for row in range(len(line)):
        level, label = (line[row] - centre) * inverse, (d[row] - centre) * inverse
        borne = min(max(level, 2 * min(label, 0.0) - 2), 2 * max(label, 0.0) + 2)
        curve[CENTRE, _LOWEST] = max(min(curve[CENTRE, _LOWEST], borne), -1e4)
        curve[CENTRE, _HIGHEST] = min(max(curve[CENTRE, _HIGHEST], borne), 1e4)
        noise[row] *= 1 + min(1e6, (level - borne) ** 2) ** 2


def _factors() -> list[tuple[tuple[int, float | None], ...]]:
    """Each term's factors: an input's place, and the knot if it is a hinge."""
    level, features = (1, None), [(i, None) for i in range(2, LINEAR)]
    products = sorted(combinations_with_replacement(features, 2), key=lambda pair: pair[1][0])
    crossed = [(level, feature) for feature in features]
    return [(), (level,), *((each,) for each in features), *(((1, knot),) for knot in KNOTS), *crossed, *products]


_FACTORS = _factors()
_LAST_INPUT = np.array([max((place for place, _ in factors), default=0) for factors in _FACTORS])


def terms_in_use(features: int) -> Indices:
    return np.flatnonzero(2 + features > _LAST_INPUT)


def moved_curve(curve: Floats, columns: Indices) -> Floats:
    """For features that continue these old columns. Those that are gone stand at their centres."""
    moved = curve.copy()
    for place in range(2, LINEAR):
        found = np.flatnonzero(columns == curve[COLUMN, place])
        moved[COLUMN, place], moved[INVERSE, place] = (found[0], curve[INVERSE, place]) if len(found) else (0, 0)
    return moved


def straightened(curve: Floats, lines: Floats) -> Floats:
    """Rows [w, intercept] with the straight part of the curve added."""
    slopes = curve[STRAIGHT, :LINEAR] * curve[INVERSE, :LINEAR]
    result = lines * (1 + slopes[1])
    result[:, -1] += curve[STRAIGHT, 0] - slopes @ curve[CENTRE, :LINEAR]
    result[:, :-1] += np.bincount(curve[COLUMN, 2:LINEAR].astype(np.int64), slopes[2:], lines.shape[1] - 1)
    return np.asarray(result)


def unstraightened(curve: Floats, coefficients: Floats) -> Floats:
    added = straightened(curve, np.zeros_like(coefficients[:1]))
    return np.asarray((coefficients - added) / (1 + curve[STRAIGHT, 1] * curve[INVERSE, 1]))


def published_terms(curve: Floats, names: Sequence[str]) -> list[dict[str, Any]]:
    """Each is its coefficient times the product of clip(of, low, high) − centre, where `of` None is the line."""
    terms = []
    for coefficient, factors in zip(curve[AHEAD].tolist(), _FACTORS, strict=False):
        if not coefficient or not all(curve[INVERSE, place] for place, _ in factors):
            continue
        published = []
        for place, knot in factors:
            column, centre, inverse = curve[:NOW, place].tolist()
            coefficient *= inverse
            if place > 1:
                of, low, high = names[int(column)], centre - BOUND / inverse, centre + BOUND / inverse
                published.append({"of": of, "low": low, "high": high, "centre": centre})
            else:
                ends = np.maximum(curve[CENTRE, [_LOWEST, _HIGHEST]], -np.inf if knot is None else knot)
                ends = np.minimum(ends, ORDINARY if factors == ((1, None),) else np.inf)
                low, high = (centre + ends / inverse).tolist()
                published.append({"of": None, "low": low, "high": high, "centre": centre + (knot or 0) / inverse})
        terms.append({"coefficient": coefficient, "factors": published})
    return terms
