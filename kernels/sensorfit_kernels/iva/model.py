"""The estimator: independent vector analysis of a stream, with outputs as it goes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import astuple
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sensorfit_kernels.estimator import LARGEST_VALUE, NO_TICK, Arrays, Estimates, Estimator, Floats, Indices, Rounds
from sensorfit_kernels.iva.filters import Filters, emphasise, high_pass
from sensorfit_kernels.iva.fit import BY_PAIR_OF_NODES, flattened
from sensorfit_kernels.iva.intake import (
    BLOCK,
    SENT,
    TALLY,
    Attendance,
    attend,
    is_bounded,
    separate,
    share_references,
)
from sensorfit_kernels.iva.learner import Learner, Progress
from sensorfit_kernels.iva.options import Options
from sensorfit_kernels.iva.quality import joint_isi, squared_deviation
from sensorfit_kernels.iva.routine import Feed
from sensorfit_kernels.iva.status import attendance_status, learning_status


class _Matrices(NamedTuple):
    """The demixing after `steps` steps, and what follows from it. Each is (nodes, sources, channels)."""

    steps: int
    demixing: Floats
    patterns: Floats  # the columns of the mixing
    removed: Floats  # those of the sources that are removed, and zero for the others


class Iva(Estimator):
    """Separates each node's channels into independent sources, which come out in the same order on every node.

    Reference m's source comes out in row m, with the reference's sign. `Options` describes the options.

    >>> model = Iva(nodes=4, channels=8, references=2)
    >>> model.update(d, x)  # d: (rounds, 2), x: (rounds, 4, 8)
    >>> sources = model.demixing[0] @ (x[-1, 0] - model.mean[0])
    """

    kind = "iva"

    def __init__(self, nodes: int, channels: int, references: int = 0, **options: Any) -> None:
        self.rounds = self.samples = self._clock = 0
        self._configure(nodes, {"channels": channels, "references": references, **options})

    def _configure(self, nodes: int, given: Mapping[str, Any]) -> None:
        self._options = options = Options(nodes, **given)
        self._given = given
        self._learner = Learner(options)
        self._seen = Attendance.zeros(nodes)
        self._tally = np.zeros((nodes, len(TALLY)))
        self._filters = Filters.zeros(nodes, options.channels, options.references)
        self._cached: _Matrices | None = None

    @classmethod
    def warm_up(cls) -> None:
        x = np.random.default_rng(0).laplace(size=(5 * BLOCK, 2, 2))
        cls(2, 2, 1, high_pass=1, sample_rate=100, pre_emphasis=0.5).update(x[:, 0, :1], x, outputs=True)

    def update(self, d: ArrayLike | None, x: ArrayLike, outputs: bool = False) -> Arrays:
        """Learn from x, (rounds, nodes, channels). A node whose channels are all NaN has no sample in that round.

        `d` is (rounds, references), (rounds, nodes, references) or None, with NaN for a value that is missing. One
        reference may be (rounds,). With `outputs`, returns the live `sources` and `cleaned` channels, each
        (rounds, nodes, …).
        """
        nodes, channels, references = self._options.nodes, self._options.channels, self._options.references
        x = np.require(x, np.float64, ["C", "W"])
        if x.ndim != 3 or x.shape[1:] != (nodes, channels):
            raise ValueError(f"x has shape {x.shape}, expected (rounds, {nodes}, {channels})")
        d = np.full((len(x), references), np.nan) if d is None else np.asarray(d, np.float64)
        if d.ndim == 1 and references == 1:
            d = d[:, None]
        if d.shape not in ((len(x), references), (len(x), nodes, references)):
            raise ValueError(f"d has shape {d.shape}, expected ({len(x)}, {references}), or that for each node")
        d = (
            np.repeat(d, nodes, axis=0)
            if d.ndim == 2
            else np.require(d, None, ["C", "W"]).reshape(len(x) * nodes, references)
        )
        rounds, present = _sparse(d, x)
        results = self.advance(rounds, outputs)
        for name, rows in results.items():
            results[name] = np.full((len(x), nodes, rows.shape[1]), np.nan)
            results[name][present] = rows
        return results

    def advance(self, rounds: Rounds, outputs: bool = False) -> Arrays:
        starts, node, raw, d, tick = rounds
        options, learner, progress = self._options, self._learner, self._learner.progress
        self._clock = attend(self._seen, self._clock, starts, node, tick)
        x, learnt, filters = raw, raw, self._filters
        if options.references and options.nodes > 1:
            d = d.copy()
            share_references(starts, d)
        if options.cutoff:
            x = high_pass(options.cutoff, filters.output_high_pass, node, raw, False)
            learnt = high_pass(options.cutoff, filters.x_high_pass, node, raw, True)
            d = high_pass(options.cutoff, filters.d_high_pass, node, d, True)
        if options.pre_emphasis:
            learnt = emphasise(options.pre_emphasis, filters.x_emphasis, node, learnt)
            d = emphasise(options.pre_emphasis, filters.d_emphasis, node, d)
        if options.frozen:
            return self._separate(node, x) if outputs else {}

        parts, first, stop, feed = [], 0, len(tick), Feed(self._tally, starts, node, raw, learnt, d)
        while first < len(tick):
            if outputs:  # each block is separated before it is learnt from
                stop = min(first + BLOCK - progress.filled, len(tick))
                rows = slice(starts[first], starts[stop])
                parts.append(self._separate(node[rows], x[rows]))
            first = learner.take(feed, first, stop)
        self.rounds += len(tick)
        self.samples += len(node)
        if len(parts) > 1:
            return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return parts[0] if parts else self._separate(node, x) if outputs else {}

    def predict(self, node: Indices, x: Floats) -> Arrays:
        """With a high-pass, each node's samples are filtered as if they came next in its stream."""
        known = node >= 0
        results = {"sources": np.zeros((len(x), self._options.sources)), "cleaned": x.copy()}
        filter_state = self._filters.output_high_pass.copy()
        for name, rows in self._filter_and_separate(filter_state, node[known], x[known]).items():
            results[name][known] = rows
        return results

    def separator(self) -> Callable[[Indices, Floats], Arrays]:
        """Like `predict`, for a recording given piece by piece: its high-pass starts afresh, and runs across calls."""
        return partial(self._filter_and_separate, np.zeros_like(self._filters.output_high_pass))

    def _filter_and_separate(self, filter_state: Floats, node: Indices, x: Floats) -> Arrays:
        cutoff = self._options.cutoff
        return self._separate(node, high_pass(cutoff, filter_state, node, x, False) if cutoff else x)

    def _separate(self, node: Indices, x: Floats) -> Arrays:
        matrices = self._matrices()
        sources, cleaned = np.empty((len(x), self._options.sources)), np.empty(x.shape)
        separate(self.mean, matrices.demixing, matrices.removed, node, x, sources, cleaned)
        return {"sources": sources, "cleaned": cleaned}

    def _matrices(self) -> _Matrices:
        learner, options = self._learner, self._options
        if self._cached is None or self._cached.steps != learner.progress.steps:
            w, basis = learner.fit.w, learner.fit.basis
            patterns = np.linalg.pinv(w).swapaxes(1, 2) @ basis.colouring * w.any(axis=2, keepdims=True)
            chosen = np.zeros(w.shape[:2])
            if options.remove is None:
                chosen[:, : len(options.thresholds)] = learner.fit.targets.significant
            else:
                chosen[:, options.remove] = 1
            demixing = w @ basis.whitening[:, : options.sources]
            self._cached = _Matrices(learner.progress.steps, demixing, patterns, patterns * chosen[:, :, None])
        return self._cached

    @property
    def demixing(self) -> Floats:
        """(nodes, sources, channels). It takes x − `mean` to sources of unit variance. Rows past the rank are zero."""
        return self._matrices().demixing.copy()

    @property
    def mixing(self) -> Floats:
        """(nodes, channels, sources): the pattern that each source leaves on the channels."""
        return self._matrices().patterns.swapaxes(1, 2).copy()

    @property
    def mean(self) -> Floats:
        """(nodes, channels), after the high-pass."""
        pole = self._options.pre_emphasis
        return self._learner.fit.basis.mean * math.sqrt((1 + pole) / (1 - pole))

    @property
    def similarity(self) -> Floats:
        """(nodes, references): of row m to reference m."""
        vectors = self._learner.fit.targets.vectors[:, :, 0]
        return np.asarray(np.sum(self._learner.fit.w[:, : vectors.shape[1]] * vectors, axis=2))

    def estimates(self, node: Indices) -> Estimates:
        learner, matrices, mean, similarity = self._learner, self._matrices(), self.mean, self.similarity
        widths = [(k, self._options.node_channels[k]) for k in node]
        statuses = [
            attendance_status(self._seen, self._clock, k) or learning_status(learner, self._tally[k], similarity[k], k)
            for k in node
        ]
        network = {"latency_samples": 0, "block_rounds": BLOCK, "restarts": learner.progress.restarts}
        nodes = {
            "demixing": [matrices.demixing[k, :, :width].copy() for k, width in widths],
            "mixing": [matrices.patterns[k, :, :width].T.copy() for k, width in widths],
            "mean": [mean[k, :width] for k, width in widths],
            "similarity": similarity[node],
            "multiplier": learner.fit.multipliers[node],
            "rank": learner.fit.basis.rank[node],
            "samples": self._tally[node, SENT].astype(np.int64),
            "gaps": self._seen.gaps[node],
            "spikes": learner.fit.watch.spikes[node].astype(np.int64),
            "status": [word for word, _ in statuses],
            "detail": [sentence for _, sentence in statuses],
        }
        return Estimates(network, nodes)

    def measures(self, truth: Floats | None) -> dict[str, float]:
        """`crosstalk` needs no truth: it is the RMS leak of one source into another, judged by the steps."""
        jitter, demixing = self._learner.fit.jitter, self._matrices().demixing
        figures = dict.fromkeys(("msd", "mse", "isi", "crosstalk"), np.nan)
        if jitter.any():
            figures["crosstalk"] = float(np.sqrt(jitter.sum() / np.count_nonzero(jitter)))
        if truth is not None:
            mixing = truth.reshape(len(truth), self._options.channels, self._options.channels)
            known = ~np.isnan(mixing[:, 0, 0])
            if demixing[known].any():
                figures["msd"] = squared_deviation(demixing[known], mixing[known])
                figures["isi"] = joint_isi(demixing[known], mixing[known])
        elif jitter.any():
            figures["msd"] = float(np.sum(jitter @ np.square(demixing)) / len(jitter))
        return figures

    def add_nodes(self, count: int) -> None:
        given = dict(self._given, node_channels=self._options.node_channels + [self._options.channels] * count)
        self.reconfigure(np.append(np.arange(self._options.nodes), np.full(count, -1)), given)

    def reconfigure(self, rows: Indices, options: Mapping[str, Any]) -> None:
        old, new = self._options, Options(len(rows), **options)
        if (new.channels, new.sources, new.references) != (old.channels, old.sources, old.references):
            raise ValueError("the numbers of channels, sources and references cannot change; create another network")
        arrays, progress, kept = self._arrays(), self._learner.progress, np.flatnonzero(rows >= 0)
        self._configure(len(rows), options)
        self._learner.resume(progress)
        for name, array in self._arrays().items():
            if name.endswith(BY_PAIR_OF_NODES):
                array[np.ix_(kept, kept)] = arrays[name][np.ix_(rows[kept], rows[kept])]
            else:  # the number of templates may differ
                common = tuple(slice(min(sizes)) for sizes in zip(array.shape, arrays[name].shape, strict=True))[1:]
                array[:, *common][kept] = arrays[name][:, *common][rows[kept]]
        if not np.array_equal(new.templates.vectors[kept], old.templates.vectors[rows[kept]]):
            self._learner.fit.sums.stepped[:] = 0  # so that the next block brings a step, which moves the rows
        self._seen.last_round[rows < 0] = self._clock

    def _arrays(self) -> Arrays:
        """Every array of the state. The first axis of each is the node."""
        learner = self._learner
        arrays = flattened(tally=self._tally, filters=self._filters, seen=self._seen, blocks=learner.blocks)
        former = learner.former.arrays() if learner.progress.probation else {}
        return arrays | learner.fit.arrays() | {f"former.{name}": array for name, array in former.items()}

    def _working(self) -> Arrays:
        return {}

    def _model(self) -> Arrays:
        counters = (self.rounds, self.samples, self._clock, *astuple(self._learner.progress))
        slots = max(2, self._learner.progress.slot + 1)
        arrays = {name: a[:, :slots] if name.startswith("blocks.") else a for name, a in self._arrays().items()}
        return {**arrays, "counters": np.array(counters, np.int64)}

    def _restore(self, state: Arrays, working: Arrays | None) -> None:
        self.rounds, self.samples, self._clock, *progress = state["counters"].tolist()
        self._learner.resume(Progress(*progress))
        for name, array in self._arrays().items():
            array[tuple(map(slice, state[name].shape))] = state[name]  # only the slots in use are saved
        self._cached = None


def _sparse(d: Floats, x: Floats) -> tuple[Rounds, Any]:
    """Dense x as `Rounds`, and which (round, node) each of its rows is. `d` already has a row for each."""
    rounds, nodes, channels = x.shape
    rows = x.reshape(rounds * nodes, channels)
    # Tiling a few values at a time would be slow.
    node = np.tile(np.arange(min(rounds, BLOCK) * nodes) % nodes, rounds // BLOCK + 1)[: len(rows)]
    present: Any = np.ones((rounds, nodes), np.bool_)
    starts = np.arange(0, len(rows) + 1, nodes) if nodes else np.zeros(rounds + 1, np.int64)
    if not is_bounded(x.reshape(-1)):
        present = ~np.isnan(x).all(axis=2)
        node, rows, d = node[present.ravel()], x[present], d[present.ravel()]
        starts = np.unique(np.append(0, np.cumsum(present.sum(axis=1))))
        if not (np.abs(rows) <= LARGEST_VALUE).all():
            raise ValueError(f"x must be finite and within ±{LARGEST_VALUE:g}, or NaN in every channel of a sample")
    if (np.abs(d) > LARGEST_VALUE).any():
        raise ValueError(f"d must be finite and within ±{LARGEST_VALUE:g}, or NaN where it is missing")
    return Rounds(starts, node, rows, d, np.full(len(starts) - 1, NO_TICK)), present
