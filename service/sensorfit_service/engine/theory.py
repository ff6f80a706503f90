"""The theory of a running network: a quick copy of what it needs, and then the slow work on that copy."""

from dataclasses import dataclass

import numpy as np

from sensorfit.protocol import errors
from sensorfit.protocol.samples import listed
from sensorfit.protocol.theory import TheoryAnswer, TheoryQuestion
from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.theory import NotCovered, Setting, Theory, TooLarge, decibels
from sensorfit_kernels.theory.measurement import Statistics, measure
from sensorfit_kernels.theory.operating_point import Analysable, OperatingPoint
from sensorfit_kernels.theory.setting import check_size
from sensorfit_service.engine.network import Engine

_CURVE_WORK = 6 * 10**8  # in units of `Theory.round_cost`: a few seconds
_USUAL_ROUNDS = 1000
_MAX_TARGET_COST = 250_000  # a search for a step works out about ten steady states


@dataclass(frozen=True)
class Observed:
    nodes: list[str]
    point: OperatingPoint
    truth: Floats | None
    recent: tuple[Indices, Indices, Floats, Floats]


def observe(engine: Engine) -> Observed | str:
    """What the theory needs of a network, or why it does not cover it. This alone reads the engine."""
    if engine.recent is None or not isinstance(engine.estimator, Analysable):
        return f"the theory is that of diffusion LMS, and this network's kind is {engine.spec.kind!r}"
    nodes, features = len(engine.nodes), len(engine.admission.layout.x)
    if not nodes:
        return "the network has no nodes yet"
    try:
        check_size(features * nodes**2, nodes, features)
        point = engine.estimator.operating_point()
    except NotCovered as error:
        return str(error)
    except TooLarge as error:
        raise errors.TooLarge(str(error)) from None
    truth = None if engine.truth is None or np.isnan(engine.truth).any() else engine.truth.copy()
    return Observed(list(engine.nodes), point, truth, engine.recent.columns(features))


def answer(observed: Observed | str, question: TheoryQuestion) -> TheoryAnswer:
    try:
        if isinstance(observed, str):
            raise NotCovered(observed)
        return _answer(observed, question)
    except NotCovered as error:
        return TheoryAnswer(covered=False, reason=str(error), form=question.form)
    except TooLarge as error:
        raise errors.TooLarge(str(error)) from None


def _answer(observed: Observed, question: TheoryQuestion) -> TheoryAnswer:
    input_variance = _per_node("input_variance", question.input_variance, observed.nodes)
    noise_variance = _per_node("noise_variance", question.noise_variance, observed.nodes)
    point, combination = observed.point, observed.point.combination_matrix()
    # With a target, the step that reaches it can stand in for the network's.
    step_size = question.step_size or (point.fixed_step_size() if question.target_db is None else point.step_size)
    theory = Theory(_setting(observed, combination, input_variance, noise_variance), question.form)
    most_rounds = _CURVE_WORK // theory.round_cost
    rounds = min(_USUAL_ROUNDS, most_rounds // 20) if question.rounds is None else question.rounds
    if rounds > most_rounds:
        raise TooLarge(f"a curve of {rounds:,} rounds would take too long for this network; ask for {most_rounds:,}")
    if question.target_db is not None and theory.round_cost > _MAX_TARGET_COST:
        raise TooLarge("this network is too large for target_db; try values of step_size instead")

    found, reason = None, None
    if question.target_db is not None:
        try:
            found = theory.step_size_for(10 ** (question.target_db / 10))
        except NotCovered as error:
            reason = str(error)
    if not (step_size := step_size or found):
        raise NotCovered(reason)

    level = theory.steady_state(step_size)
    result = TheoryAnswer(
        covered=True,
        reason=reason,
        form=question.form,
        step_size=step_size,
        stable=level < np.inf,
        max_step_size=theory.max_step_size,
        step_size_for_target=found,
        weights="estimates" if observed.truth is None else "truth",
    )
    if result.stable:
        result.steady_state_db = float(decibels(level))
        result.curve_db = decibels(np.minimum(theory.curve(step_size, rounds), np.finfo(float).max)).tolist()
        if observed.truth is not None:
            result.bias = dict(zip(observed.nodes, theory.bias(step_size).tolist(), strict=True))
    else:
        result.reason = f"a step size of {step_size:g} is unstable; stay below {theory.max_step_size:.3g}"
    return result


def _setting(
    observed: Observed, combination: Floats, input_variance: Floats | None, noise_variance: Floats | None
) -> Setting:
    point, (nodes, features) = observed.point, observed.point.weights.shape
    if input_variance is not None and noise_variance is not None:
        statistics = Statistics(np.zeros(()), input_variance, noise_variance, np.ones(()))
    else:
        check_size((nodes * features) ** 2, nodes, features)
        statistics = measure(nodes, *observed.recent, intercept=point.intercepts is not None)
        if input_variance is not None:
            statistics = statistics._replace(input_mean=np.zeros(()), input_covariance=input_variance)
        if noise_variance is not None:
            statistics = statistics._replace(noise_variance=noise_variance)
    weights = observed.truth
    if weights is None:
        # The estimates' shared parts differ by noise, which the theory would take for a lasting bias.
        projector = point.basis @ np.linalg.pinv(point.basis)
        weights = point.weights + (point.weights.mean(axis=0) - point.weights) @ projector
    return Setting(combination, point.basis, weights=weights, intercepts=point.intercepts, **statistics._asdict())


def _per_node(name: str, given: float | list[float] | dict[str, float] | None, nodes: list[str]) -> Floats | None:
    if isinstance(given, dict):
        if odd := given.keys() ^ set(nodes):
            raise errors.BadRequest(f"{name} must name every node and no other; see {listed(sorted(map(repr, odd)))}")
        given = [given[node] for node in nodes]
    if isinstance(given, list) and len(given) != len(nodes):
        raise errors.BadRequest(f"{name} has {len(given)} values, expected one for each of the {len(nodes)} nodes")
    return None if given is None else np.array(given)
