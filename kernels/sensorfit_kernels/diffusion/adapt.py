"""The adapt step, for the samples `first:stop` of one round.

Both kernels write each prediction to `values` unless that is empty. They return how many samples had a label, how many
they learnt from, and the squared errors on those of the network and of the solo filters.
"""

import math

from sensorfit_kernels.diffusion.faults import admit, isolate
from sensorfit_kernels.diffusion.newcomers import welcome
from sensorfit_kernels.diffusion.rows import add, assign, clear, dot, inline, multiply, routine
from sensorfit_kernels.diffusion.state import COMMON, DIRECTION, INPUT, PRODUCT, State
from sensorfit_kernels.estimator import LARGEST_VALUE, Floats, Indices
from sensorfit_kernels.regression.guard import FEWEST, WILD, clipped, is_usual, remember, restart
from sensorfit_kernels.vectors import LANES, load, load_first, splat, store, total

Tally = tuple[int, int, float, float]

ALWAYS_STABLE = 2 / 3
"""LMS on Gaussian inputs is mean-square stable while μ E[xᵀSx] is below this."""
SAFE = 0.5
HOPELESS = 200.0
"""No stable filter meets a sample with μ xᵀSx this large."""
LARGEST_SQUARE = (1e5 * LARGEST_VALUE) ** 2

_BLOWN_UP = 1e6  # e² over the mean of d²
_FAR = 25.0  # how many times its usual power an input may count for
_SCATTER_ALL = 16384  # samples, after which one in eight is enough


@routine
def _leak(state: State, k: int, share: float) -> None:
    """w ← w − share (I − P) w"""
    for array in (state.w, state.solo):
        if len(array):
            multiply(state.vectors, PRODUCT, array, k, state.own)
            add(array, k, -min(share, 1.0), state.vectors, PRODUCT)


@routine
def _tame(state: State, k: int, d: float, square: float, power: float) -> bool:
    """Notice that a step is too large, or no longer is. Returns whether the node had to start again from zero."""
    node = state.nodes[k]
    unstable = node.step * max(node.power, power) > ALWAYS_STABLE
    label_power = max(node.label_mean**2 + node.label_spread, d * d, state.network[0].label_spread)
    blown_up = unstable and node.count >= 1 and square > (WILD if node.diverging else _BLOWN_UP) * label_power > 0
    blown_up |= not square <= LARGEST_SQUARE
    node.diverging = unstable and (node.diverging or blown_up or node.step * power > HOPELESS)
    if blown_up:
        assign(state.w, k, -1.0, state.vectors, COMMON)
        node.level = node.solo_level = node.solo_noise = 0.0
        node.noise = label_power
        isolate(state.network[0], node)
        if len(state.solo):
            clear(state.solo, k)
    return bool(blown_up)


@inline
def adapt_fixed(state: State, who: Indices, x: Floats, d: Floats, first: int, stop: int, values: Floats) -> Tally:
    """ψₖ = wₖ + μₖ S xₖ (dₖ − wₖᵀxₖ), in place. The intercept is the own weight of a feature that is always 1."""
    settings, w, vectors = state.settings[0], state.w, state.vectors
    literal, plain, intercept, leakage = settings.literal, settings.plain_gain, settings.intercept, settings.leakage
    direction = INPUT if plain else DIRECTION
    present, learnt, squares, solo_squares = 0, 0, 0.0, 0.0
    for row in range(first, stop):
        k, label = who[row], d[row]
        node = state.nodes[k]
        if label != label:
            continue
        node.error = math.nan
        present += 1
        if node.samples == node.skipped and node.strikes == 0:
            welcome(state, k)
        node.samples += 1

        products = squared = splat(0.0)
        for j in range(0, w.shape[1], LANES):
            part = load_first(x, (row, j), x.shape[1] - j)
            store(vectors, (INPUT, j), part)
            products += part * (load(w, (k, j)) + load(vectors, (COMMON, j)))
            squared += part * part
        value, power = total(products) + node.level, total(squared) + intercept
        size = power
        if not plain:
            multiply(vectors, DIRECTION, vectors, INPUT, state.gain)
            power = dot(vectors, DIRECTION, vectors, INPUT) + intercept
        if len(values):
            values[row] = value
        error, step = label - value, node.step
        square = error * error
        solo_error = error if literal else label - node.solo_level - dot(state.solo, k, vectors, INPUT)

        if not (is_usual(node, label, square, power) & (size + square + label * label < LARGEST_VALUE)):
            if not admit(state, k, x, row, label, square, power):
                continue
        if (step * power > ALWAYS_STABLE) | (square > LARGEST_VALUE) | (node.diverging != 0) | (not literal):
            if _tame(state, k, label, max(square, solo_error * solo_error), power):
                error = solo_error = label
            if node.diverging:
                step = min(step, SAFE / max(power, node.power))
        learnt += 1
        squares += error * error
        if leakage:
            _leak(state, k, step * leakage)
        if literal:
            remember(node, label, error * error, power)
        else:
            solo_squares += solo_error * solo_error
            error = clipped(error, node.noise, node.count)
            solo_error = clipped(solo_error, node.solo_noise, node.count)
            node.solo_noise += remember(node, label, error * error, power) * (solo_error**2 - node.solo_noise)
            node.age += 1
            node.solo_level += intercept * step * solo_error
            add(state.solo, k, step * solo_error, vectors, direction)
        node.error = error
        node.level += intercept * step * error
        add(w, k, step * error, vectors, direction)
    return present, learnt, squares, solo_squares


@inline
def auto_step(age: float, memory: float, features: int) -> float:
    """The step in whitened coordinates. At its floor, 2 / memory, LMS is as precise as a fit to `memory` samples."""
    return 1 / (features + min(age, memory) / 2)


@inline
def adapt_auto(state: State, who: Indices, x: Floats, d: Floats, first: int, stop: int, values: Floats) -> Tally:
    """With c = x − centre, e = d − level − wᵀc and G the inverse of the network's covariance of c,

        w += G c e / (cᵀG c + 1 / step),

    while the centre and the level are the node's running means of x and d.
    """
    settings, network, w, solo, vectors = state.settings[0], state.network[0], state.w, state.solo, state.vectors
    features, memory = x.shape[1], settings.memory
    present, learnt, squares, solo_squares = 0, 0, 0.0, 0.0
    for row in range(first, stop):
        k, label = who[row], d[row]
        node = state.nodes[k]
        if label != label:
            continue
        present += 1
        if node.samples == node.skipped and node.strikes == 0:
            welcome(state, k)
        node.samples += 1

        products = solo_products = squared = splat(0.0)
        for j in range(0, w.shape[1], LANES):
            part = load_first(x, (row, j), features - j) - load(state.centre, (k, j))
            store(vectors, (INPUT, j), part)
            products += part * load(w, (k, j))
            solo_products += part * load(solo, (k, j))
            squared += part * part
        rise, solo_rise, size = total(products), total(solo_products), total(squared)
        multiply(vectors, DIRECTION, vectors, INPUT, state.gain)
        leverage = abs(dot(vectors, DIRECTION, vectors, INPUT))
        if len(values):
            values[row] = node.level + rise
        error, solo_error = label - node.level - rise, label - node.solo_level - solo_rise
        square, power = error * error, leverage + features

        if not (is_usual(node, label, square, power) & (size + square + label * label < LARGEST_VALUE)):
            if not admit(state, k, x, row, label, square, power):
                continue
        if not (square + solo_error * solo_error + leverage <= LARGEST_SQUARE):
            # Values near both ends of the range of doubles have met.
            clear(w, k)
            clear(solo, k)
            restart(node)
            node.level = node.solo_level = node.solo_noise = node.centred = node.age = 0.0
            continue
        learnt += 1
        squares += square
        solo_squares += solo_error * solo_error

        rate = level_rate = 0.0
        if node.centred == 0 and settings.intercept:  # the first sample only says where the node is
            rate, level_rate, leverage = 1.0, 1 / min(node.age + 1, memory / 2), 0.0
            node.last_label = label
            if node.count < FEWEST:
                node.label_mean = label
        else:
            trust = min(_FAR * max(node.power, 2.0 * features) / power, 1.0)
            error = clipped(error, node.noise, node.count)
            solo_error = clipped(solo_error, node.solo_noise, node.count)
            node.solo_noise += remember(node, label, error**2, trust * power) * (solo_error**2 - node.solo_noise)
            if settings.intercept:
                rate = level_rate = trust / min(node.centred + 1, memory / 2)
                if node.age > node.centred:
                    level_rate = trust / min(node.age + 1, memory / 2)
            sampled = (network.seen + present) * 40503 & 0xFFFF < 0x2000  # the golden ratio favours no node
            if (sampled or network.seen - network.whitened_since < _SCATTER_ALL) and size > 0:
                if not node.isolated or 2 * network.isolated > network.labelled:
                    network.scattered += 1
                    network.surprises += leverage > 10 * features
                    for i in range(features):
                        add(state.scatter, i, trust * vectors[INPUT, i], vectors, INPUT)

        step = auto_step(node.age, memory, features) * (1 - rate)
        if settings.leakage:
            _leak(state, k, step * settings.leakage)
        step /= 1 + step * leverage
        for j in range(0, w.shape[1], LANES):
            direction = load(vectors, (DIRECTION, j))
            store(w, (k, j), load(w, (k, j)) + step * error * direction)
            store(solo, (k, j), load(solo, (k, j)) + step * solo_error * direction)
            store(state.centre, (k, j), load(state.centre, (k, j)) + rate * load(vectors, (INPUT, j)))
        node.level += rate * rise + level_rate * error
        node.solo_level += rate * solo_rise + level_rate * solo_error
        node.centred += 1
        node.age += leverage > 0
    return present, learnt, squares, solo_squares
