"""What is saved: a model that lasts across releases, and the working state that makes a restore exact."""

from dataclasses import astuple, fields
from typing import Annotated, NamedTuple

import numpy as np

from sensorfit_kernels.estimator import Arrays, Floats, Indices
from sensorfit_kernels.iva.axes import BLOCK, Flags, loaded, saved, size_bytes, zeros
from sensorfit_kernels.iva.channels import Blocks
from sensorfit_kernels.iva.fit import Fit, assume
from sensorfit_kernels.iva.intake import Intake, Streams, Working
from sensorfit_kernels.iva.learner import Learner, Nodes, Progress
from sensorfit_kernels.iva.options import LONGEST_PERIOD, Options
from sensorfit_kernels.iva.references import Signals, aim
from sensorfit_kernels.iva.whitening import Basis, Batch


class Model(NamedTuple):
    """Beside these it holds the `blocks` that are not yet done with, such as those of an unfinished start."""

    counters: Annotated[Indices, "5"]  # rounds, samples, the attendance's clock, restarts, and 1 during a start
    streams: Streams
    nodes: Nodes
    basis: Basis
    signals: Signals
    demixing: Annotated[Floats, "node row channel"]
    count: Annotated[Floats, "node"]  # type: ignore[assignment]  # how many samples vouch for it
    leaks: Annotated[Floats, "node row row"]
    multipliers: Annotated[Floats, "node target"]
    matched: Annotated[Flags, "node target"]
    spikes: Annotated[Indices, "node"]


def state_bytes(options: Options) -> int:
    """At the peak of a start, which has a former fit and a refit's copy too, and temporaries the size of one more."""
    sizes, slots = options.sizes, options.longest_start_blocks
    start = size_bytes(Blocks, sizes | {"slot": 2 * slots}) + size_bytes(
        Batch, sizes | {"slot": slots + LONGEST_PERIOD}
    )
    return start + 4 * size_bytes(Fit, sizes) + size_bytes(Model, sizes) + size_bytes(Working, sizes)


def model_of(intake: Intake, learner: Learner, counters: tuple[int, int, int]) -> Arrays:
    fit, progress = learner.fit, learner.progress
    model = Model(
        np.array([*counters, progress.restarts, learner.starting], np.int64),
        intake.streams,
        learner.nodes,
        fit.basis,
        fit.signals,
        demixing=fit.w @ fit.basis.whitening[:, : fit.w.shape[1]],
        count=fit.sums.count,
        leaks=fit.jitter,
        multipliers=fit.targets.multipliers,
        matched=fit.targets.matched,
        spikes=intake.working.guard.spikes,
    )
    return saved(model) | saved(Blocks._make(part[: progress.held] for part in learner.blocks), "blocks.")


def working_of(intake: Intake, learner: Learner) -> Arrays:
    progress = np.array([intake.filled, intake.closed, *astuple(learner.progress)], np.int64)
    former = saved(learner.former, "former.") if learner.former else {}
    return {"progress": progress} | saved(intake.working) | saved(learner.fit, "fit.") | former


def restore(options: Options, arrays: Arrays, working: Arrays | None) -> tuple[Intake, Learner, list[int]]:
    """Also returns the counters. Raises ValueError for a state that a kernel could not safely run on."""
    sizes, learner = options.sizes, Learner(options)
    model, held = loaded(Model, sizes, arrays), len(np.atleast_1d(arrays.get("blocks.x", ())))
    learner.nodes, learner.blocks = model.nodes, loaded(Blocks, sizes | {"slot": held}, arrays, "blocks.")
    _check(model.counters.min() >= 0, "counters")
    _check(options.sample_rate > 100 or not model.streams.mains.any(), "mains")
    _check_rank(model.basis, options)
    if working is None:
        intake = _rebuild(model, learner, held)
    else:
        numbers = working.get("progress", np.empty(0))
        _check(numbers.shape == (2 + len(fields(Progress)),) and numbers.dtype == np.int64, "progress")
        intake = Intake(options, model.streams, loaded(Working, sizes, working), *numbers[:2].tolist())
        learner.progress = progress = Progress(*numbers[2:].tolist())
        learner.fit = loaded(Fit, sizes, working, "fit.")
        learner.former = loaded(Fit, sizes, working, "former.") if progress.probation else None
        for fit in filter(None, (learner.fit, learner.former)):
            _check_rank(fit.basis, options)
        in_order = max(progress.learnt, progress.refitting) <= progress.screened == progress.held == held
        in_period = progress.refitting or held - progress.learnt < LONGEST_PERIOD >= progress.period
        _check(numbers.min() >= 0 and intake.filled < BLOCK and in_order and bool(in_period), "progress")
        kept = intake.working.gate.kept
        _check(((kept >= 0) & (kept <= sizes["recent"]) & (intake.working.gate.searched >= 0)).all(), "gate")
    _check(len(intake.chain.sections) <= sizes["section"], "mains")
    learner.resume()
    return intake, learner, model.counters[:3].tolist()


def _check(sound: bool | np.bool_, name: str) -> None:
    if not sound:
        raise ValueError(f"the state's {name} cannot be right")


def _check_rank(basis: Basis, options: Options) -> None:
    _check(((basis.rank >= 0) & (basis.rank <= options.sources)).all(), "rank")


def _rebuild(model: Model, learner: Learner, held: int) -> Intake:
    options, (restarts, starting) = learner.options, model.counters[3:].tolist()
    learner.fit = fit = learner.fit._replace(basis=model.basis, signals=model.signals, jitter=model.leaks)
    fit.w[:], fit.sums.count[:] = model.demixing @ model.basis.colouring.swapaxes(1, 2), model.count
    fit.targets.multipliers[:], fit.targets.matched[:] = model.multipliers, model.matched
    fit.targets.patterns[:] = model.nodes.cues
    assume(fit, model.count > 0)
    aim(fit.signals, options.templates, fit.basis, fit.sums, fit.targets)
    held *= bool(starting)
    learner.progress = Progress(held, held, held, next_refit=(held + 1) * bool(starting), restarts=restarts)
    learner.hold_picks(~model.nodes.cues[:, options.picked].any(axis=(1, 2)) & model.nodes.settled)
    working = zeros(Working, options.sizes)
    working.guard.excluded[:], working.guard.spikes[:] = model.basis.excluded, model.spikes
    return Intake(options, model.streams, working)
