"""The adapt step, for the samples `first:stop` of one round.

Both kernels write each prediction to `values` unless that is empty. They return how many samples had a label, how many
they scored, and the squared errors on those of the network and of the solo filters. Whatever a usual sample does
not need is a call behind `rarely`.
"""

import math

from sensorfit_kernels.diffusion.compact import inline, routine
from sensorfit_kernels.diffusion.faults import ALWAYS_STABLE, LARGEST_SQUARE, SAFE, admit, has_woken, start_afresh, tame
from sensorfit_kernels.diffusion.guard import clipped, is_usual, remember
from sensorfit_kernels.diffusion.newcomers import locate, welcome
from sensorfit_kernels.diffusion.rows import (
    add,
    dot,
    is_diagonal,
    multiply,
    multiply_banded,
    multiply_factored,
    multiply_symmetric,
    natural,
    product,
)
from sensorfit_kernels.diffusion.state import ALL_SAMPLED, COMMON, DIRECTION, INPUT, PENDING, PRODUCT, State
from sensorfit_kernels.diffusion.thin import WIDE
from sensorfit_kernels.estimator import LARGEST_VALUE, Floats, Indices
from sensorfit_kernels.jit.vectors import (
    LANES,
    Vector,
    all_below,
    load,
    load_first,
    prefetch,
    rarely,
    splat,
    store,
    total,
)

Tally = tuple[int, int, float, float]

_FAR = 25.0  # how many times its usual power an input may count for
_GOLDEN = 40503  # ALL_SAMPLED over the golden ratio, whose multiples favour no node
_SURPRISES = 32
_AHEAD = 512  # values


@routine
def _leak(state: State, k: int, share: float) -> None:
    """w ← w − share (I − P) w"""
    for array in (state.w, state.solo):
        if len(array):
            multiply(state.vectors, PRODUCT, array, k, state.own)
            add(array, k, -min(share, 1.0), state.vectors, PRODUCT)


@inline
def _input(x: Floats, row: int, j: int) -> Vector:
    prefetch(x, (row, j + _AHEAD))  # some CPUs do not fetch ahead of masked loads by themselves
    return load_first(x, (row, j), x.shape[1] - j)


@inline
def _find_direction(state: State, diagonal: bool) -> float:
    """direction = gain · input. Returns inputᵀ direction."""
    vectors, summed = state.vectors, splat(0.0)
    if vectors.shape[1] > WIDE and not diagonal:
        if state.network[0].factors:
            multiply_factored(vectors, DIRECTION, INPUT, state.thin, state.network[0].factors)
        elif state.network[0].banded:
            multiply_banded(vectors, DIRECTION, INPUT, state.thin)
        else:
            multiply_symmetric(vectors, DIRECTION, INPUT, state.gain, PRODUCT)
        return abs(dot(vectors, DIRECTION, vectors, INPUT))
    for j in range(0, vectors.shape[1], LANES):
        part = product(vectors, INPUT, state.gain, diagonal, j)
        summed += part * load(vectors, (INPUT, j))
        store(vectors, (DIRECTION, j), part)
    return float(abs(total(summed)))


@inline
def is_bare(state: State) -> bool:
    """Whether this is Algorithm 1 for shared features, and no more."""
    settings = state.settings[0]
    extras = len(state.loans.node) > 0 or settings.leakage > 0
    return settings.literal > 0 and not extras and is_diagonal(state.gain) and is_diagonal(state.projector)


@inline
def adapt_fixed(
    state: State, bare: bool, who: Indices, x: Floats, d: Floats, first: int, stop: int, values: Floats
) -> Tally:
    """ψₖ = wₖ + μₖ S xₖ (dₖ − wₖᵀxₖ), in place. The intercept is the own weight of a feature that is always 1.

    In a lazy network, the shared part of the change goes to `pending` instead. `bare` is a constant.
    """
    settings, network, w, vectors = state.settings[0], state.network[0], state.w, state.vectors
    literal, intercept, leakage = bare or settings.literal > 0, settings.intercept, settings.leakage
    extras = not bare and (len(state.loans.node) > 0 or leakage > 0)
    plain_gain, plain_projector = bare or is_diagonal(state.gain), bare or is_diagonal(state.projector)
    absent, skipped, squares, solo_squares = 0, 0, 0.0, 0.0
    for row in range(first, stop):
        k, label = natural(who[natural(row)]), d[natural(row)]
        if rarely(label != label):
            absent += 1
            continue
        node = state.nodes[k]
        prefetch(state.nodes, k + 12)
        if rarely(node.count == 0):
            welcome(state, k)
        node.samples += 1

        products = splat(0.0)
        for j in range(0, w.shape[1], LANES):
            part = _input(x, row, j)
            products += part * (load(w, (k, j)) + load(vectors, (COMMON, j)))
            store(vectors, (INPUT, j), part)
        value, power = total(products) + node.level, _find_direction(state, plain_gain) + intercept
        if len(values):
            values[natural(row)] = value
        error, step = label - value, node.step
        solo_error = error if literal else label - node.solo_level - dot(state.solo, k, vectors, INPUT)

        moderate = power + error * error + solo_error * solo_error + label * label < LARGEST_VALUE
        usual = moderate and is_usual(node, label, error * error, power)
        if rarely(not (usual and step * max(power, node.power) <= ALWAYS_STABLE)):
            if not (usual or admit(state, k, x, row, label, error * error, power)):
                node.error = math.nan
                skipped += 1
                continue
            if tame(state, k, label, max(error * error, solo_error * solo_error), power):
                error = solo_error = label
            if node.diverging:
                step = min(step, SAFE / max(power, node.power))
        squares += error * error
        if not literal:
            solo_squares += solo_error * solo_error
            error, solo_error = clipped(error, node.noise, node.count), clipped(solo_error, node.solo_noise, node.count)
        if rarely(extras):
            node.error = error
            if leakage:
                _leak(state, k, step * leakage)

        if network.lazy:
            for j in range(0, w.shape[1], LANES):
                shared = product(vectors, DIRECTION, state.projector, plain_projector, j)
                store(w, (k, j), load(w, (k, j)) + step * error * (load(vectors, (DIRECTION, j)) - shared))
                store(vectors, (PENDING, j), load(vectors, (PENDING, j)) + step * error * shared)
        else:
            add(w, k, step * error, vectors, DIRECTION)
        node.level += intercept * step * error
        rate = remember(node, label, error * error, power)
        if not literal:
            add(state.solo, k, step * solo_error, vectors, DIRECTION)
            node.solo_level += intercept * step * solo_error
            node.solo_noise += rate * (solo_error * solo_error - node.solo_noise)
            node.age += 1
    return stop - first - absent, stop - first - absent - skipped, squares, solo_squares


@routine
def _scatter(state: State, k: int, weight: float, leverage: float) -> None:
    """Add the input to the network's scatter, and bring the survey forward if the whitening no longer fits."""
    network, vectors, scatter = state.network[0], state.vectors, state.scatter
    outcast = state.nodes[k].isolated > 0 and 2 * network.isolated <= network.labelled
    if outcast or dot(vectors, INPUT, vectors, INPUT) == 0:
        return
    for i in range(len(scatter)):
        value = vectors[INPUT, i]
        for j in range(0, i + 1, LANES):
            store(scatter, (i, j), load(scatter, (i, j)) + weight * value * load(vectors, (INPUT, j)))
    network.scattered += 1
    network.surprises += leverage > 10 * len(scatter)
    if has_woken(state):
        network.sampling, network.survey_due = ALL_SAMPLED, min(network.survey_due, network.seen + 2 * _SURPRISES)
    if network.surprises > _SURPRISES + network.scattered / 16:
        network.survey_due = 0


@inline
def auto_span(age: float, memory: float, features: int) -> float:
    """One over the step in whitened coordinates. At the floor, 2 / memory, LMS is as good as a fit to `memory`."""
    return features + min(age, memory) / 2


@inline
def adapt_auto(state: State, who: Indices, x: Floats, d: Floats, first: int, stop: int, values: Floats) -> Tally:
    """With c = x − centre, e = d − level − wᵀc and G the inverse of the network's covariance of c,

        w += G c e / (cᵀG c + 1 / step),

    while the centre is the node's running mean of x, and the level its prediction there.
    """
    settings, network, w, solo, vectors = state.settings[0], state.network[0], state.w, state.solo, state.vectors
    features, memory, intercept, leakage = x.shape[1], settings.memory, settings.intercept, settings.leakage
    plain_gain = is_diagonal(state.gain)
    present, skipped, squares, solo_squares = 0, 0, 0.0, 0.0
    for row in range(first, stop):
        k, label = natural(who[natural(row)]), d[natural(row)]
        if rarely(label != label):
            continue
        present += 1
        node = state.nodes[k]
        prefetch(state.nodes, k + 12)
        if rarely(node.count == 0):
            welcome(state, k)
        node.samples += 1

        products = solo_products = squared = splat(0.0)
        for j in range(0, w.shape[1], LANES):
            part = _input(x, row, j) - load(state.centre, (k, j))
            products += part * load(w, (k, j))
            solo_products += part * load(solo, (k, j))
            squared += part * part
            store(vectors, (INPUT, j), part)
        rise, solo_rise, leverage = total(products), total(solo_products), _find_direction(state, plain_gain)
        if len(values):
            values[natural(row)] = node.level + rise
        error, solo_error = label - node.level - rise, label - node.solo_level - solo_rise
        square, solo_square, power = error * error, solo_error * solo_error, leverage + features

        moderate = all_below(squared, LARGEST_VALUE) and square + solo_square + leverage + label * label < LARGEST_VALUE
        if rarely(not (moderate and is_usual(node, label, square, power))):
            if not admit(state, k, x, row, label, square, power):
                skipped += 1
                continue
            if not square + solo_square + leverage <= LARGEST_SQUARE:  # values near both ends of the doubles have met
                start_afresh(state, k)
                skipped += 1
                continue
        if rarely(node.centred == 0 and intercept > 0):
            locate(state, k, x, row, label, error, solo_error)
            skipped += 1
            continue
        squares += square
        solo_squares += solo_square

        trust = 1.0
        if rarely(power > _FAR * 2 * features):
            trust = min(_FAR * max(node.power, 2.0 * features) / power, 1.0)
        if rarely((network.seen + present) * _GOLDEN & (ALL_SAMPLED - 1) < network.sampling):
            _scatter(state, k, trust, leverage)
        error, solo_error = clipped(error, node.noise, node.count), clipped(solo_error, node.solo_noise, node.count)
        rate = intercept * trust / min(node.centred + 1, memory / 2)
        level_rate = intercept * trust / min(node.level_age + 1, memory / 2)
        span = auto_span(node.age, memory, features)
        if rarely(leakage > 0):
            _leak(state, k, leakage / span)
        step = (1 - level_rate) / (span + (1 - level_rate) * leverage)
        for j in range(0, w.shape[1], LANES):
            part, direction = load(vectors, (INPUT, j)), load(vectors, (DIRECTION, j))
            store(w, (k, j), load(w, (k, j)) + step * error * direction)
            store(solo, (k, j), load(solo, (k, j)) + step * solo_error * direction)
            store(state.centre, (k, j), load(state.centre, (k, j)) + rate * part)
        node.level += rate * rise + level_rate * error
        node.solo_level += rate * solo_rise + level_rate * solo_error
        weight = remember(node, label, error * error, trust * power)
        node.solo_noise += weight * (solo_error * solo_error - node.solo_noise)
        node.solo_bias += weight * (solo_error - node.solo_bias)
        node.centred += 1
        node.level_age += 1
        if leverage > 0:
            node.age += 1
    return present, present - skipped, squares, solo_squares
