"""The estimator: independent vector analysis of a stream, with outputs as it goes."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sensorfit_kernels.estimator import LARGEST_VALUE, NO_TICK, Arrays, Estimates, Estimator, Floats, Indices, Rounds
from sensorfit_kernels.iva import bursts, clocks, removal, storage
from sensorfit_kernels.iva.attendance import attend, join_references
from sensorfit_kernels.iva.axes import BLOCK, Flags, copy, zeros
from sensorfit_kernels.iva.changes import continued
from sensorfit_kernels.iva.channels import MISSING
from sensorfit_kernels.iva.intake import Intake, Separation, Streams, Working
from sensorfit_kernels.iva.learner import Learner
from sensorfit_kernels.iva.options import Options
from sensorfit_kernels.iva.quality import joint_isi, squared_deviation
from sensorfit_kernels.iva.status import attendance_status, channel_status, learning_status

Answer = Callable[[Indices, Floats], Arrays]


class Iva(Estimator):
    """Separates each node's channels into independent sources, which come out in the same order on every node.

    Reference m's source comes out in row m, with the reference's sign. `Options` describes the options.

    >>> model = Iva(nodes=4, channels=8, references=2)
    >>> model.update(d, x)  # d: (rounds, 2), x: (rounds, 4, 8)
    >>> model.finish()  # if that was a whole recording
    >>> sources = model.demixing[0] @ (x[-1, 0] - model.mean[0])
    """

    kind = "iva"
    revision = 2

    def __init__(self, nodes: int, channels: int, references: int = 0, **options: Any) -> None:
        self.rounds = self.samples = self._clock = 0
        self._given: Mapping[str, Any] = {"channels": channels, "references": references, **options}
        self._options = checked = Options(nodes, **self._given)
        self._intake = Intake(checked, zeros(Streams, checked.sizes), zeros(Working, checked.sizes))
        self._learner = Learner(checked)
        self._cached: tuple[int, Separation] | None = None

    @classmethod
    def warm_up(cls) -> None:
        x = np.random.default_rng(0).laplace(size=(2 * BLOCK, 2, 2))
        x[-1, 0, 0] = np.nan
        cls(2, 2).update(None, np.tile(x, (2, 1, 1)))
        cls(2, 2, 1, high_pass=1, sample_rate=100).update(x[:, 1, :1], x, outputs=True)

    @staticmethod
    @lru_cache(256)
    def state_bytes(nodes: int, channels: int, references: int = 0, **options: Any) -> int:
        """About the most memory that it takes. Of the options, `sources`, `blinks` and `sample_rate` matter."""
        return storage.state_bytes(Options(nodes, channels, references, **options))

    def update(self, d: ArrayLike | None, x: ArrayLike, outputs: bool = False) -> Arrays:
        """Learn from x, (rounds, nodes, channels). NaN is a missing value, and a node with no other has no sample.

        `d` is (rounds, references), (rounds, nodes, references) or None, with NaN for a value that is missing. One
        reference may be (rounds,). With `outputs`, returns the live `sources` and `cleaned` channels, each
        (rounds, nodes, …).
        """
        nodes, channels, references = self._options.nodes, self._options.channels, self._options.references
        if np.iscomplexobj(x) or (d is not None and np.iscomplexobj(d)):
            raise ValueError("x and d must be real numbers")
        x = np.require(x, np.float64, ["C", "W"])
        if x.ndim != 3 or x.shape[1:] != (nodes, channels):
            raise ValueError(f"x has shape {x.shape}, expected (rounds, {nodes}, {channels})")
        d = np.full((len(x), references), np.nan) if d is None else np.asarray(d, np.float64)
        if d.ndim == 1 and references == 1:
            d = d[:, None]
        if d.shape not in ((len(x), references), (len(x), nodes, references)):
            raise ValueError(f"d has shape {d.shape}, expected ({len(x)}, {references}), or that for each node")
        d = np.broadcast_to(d[:, None] if d.ndim == 2 else d, (len(x), nodes, references)).copy()
        rounds, present = _sparse(d.reshape(len(x) * nodes, references), x)
        results = self.advance(rounds, outputs)
        for name, rows in results.items():
            results[name] = np.full((len(x), nodes, rows.shape[1]), np.nan)
            results[name][present] = rows
        return results

    def advance(self, rounds: Rounds, outputs: bool = False) -> Arrays:
        starts, node, raw, d, tick = rounds
        options, intake, learner, resumed = self._options, self._intake, self._learner, np.zeros(len(node), np.bool_)
        self._clock = attend(intake.streams.attendance, self._clock, starts, node, tick, resumed)
        if options.references:
            x, raw = raw, np.empty((len(raw), options.sizes["column"]))
            join_references(starts, node, x, d, options.own, raw)
        answering, parts, first = outputs or options.pace, [], 0
        in_bulk = not (answering or options.sample_rate or options.pre_emphasis or options.frozen)
        while first < len(tick):
            if in_bulk and not intake.filled and len(tick) - first >= 2 * BLOCK:
                count = learner.due - learner.progress.held
                feed, slot = (starts[first : first + count * BLOCK + 1], node, raw), learner.free_slot(count)
                taken, learner.progress.held = intake.take_blocks(feed, learner.blocks, slot)
                first += taken
            else:
                span = starts[first : first + options.hop - intake.filled % options.hop + 1]
                rows, first = slice(span[0], span[-1]), first + len(span) - 1
                parts.append(self._take(span, node[rows], resumed[rows], raw[rows], bool(answering)))
            if intake.filled == BLOCK:
                self._close_block()
                if answering or learner.progress.held >= learner.due:
                    learner.learn()
        learner.learn()
        if not options.frozen:
            self.rounds, self.samples = self.rounds + len(tick), self.samples + len(node)
            np.add(intake.streams.samples, np.bincount(node, minlength=options.nodes), out=intake.streams.samples)
        if len(parts) > 1 and outputs:
            return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return {} if not outputs else parts[0] if parts else self.predict(node, rounds.x)

    def _take(self, starts: Indices, node: Indices, resumed: Flags, raw: Floats, answering: bool) -> Arrays:
        """Take rounds that end within the block. They are separated before they are learnt from."""
        options, intake = self._options, self._intake
        shown, separated, learnt = intake.filter(intake.streams.filters, node, resumed, raw)
        faulty = intake.take(starts, node, raw, learnt)
        if not answering:
            return {}
        faults = intake.last_faults(starts, node) if faulty else None
        outputs = intake.answer(self._view(), intake.working.gate, node, faults, shown, separated)
        if options.pace and intake.filled % options.hop == 0 and intake.search():
            removal.cue_blinks(options, intake.streams.blinks, self._learner.nodes.cues)
            self._cached, self._learner.progress.period = None, 1
        return outputs

    def _close_block(self) -> None:
        slot = self._learner.free_slot()
        self._learner.progress.held += self._intake.close(self._learner.blocks, slot) and not self._options.frozen

    def finish(self) -> None:
        """End a recording: learn from its last, short block too and, if the start is not over, fit it all as a batch.

        More samples may follow, and are learnt from as after any start.
        """
        if not self._options.frozen:
            if self._intake.filled:
                self._close_block()
            self._learner.finish()

    def predict(self, node: Indices, x: Floats) -> Arrays:
        """Each node's samples are filtered as if they came next in its stream. Only missing values count as bad."""
        return self._for_known(self._predict, node, x)

    def _predict(self, node: Indices, x: Floats) -> Arrays:
        intake, raw = self._intake, np.pad(x, ((0, 0), (0, self._options.references)), constant_values=np.nan)
        shown, separated, _ = intake.filter(copy(intake.streams.filters), node, np.zeros(len(x), np.bool_), raw)
        faults = np.isnan(raw) * np.uint8(MISSING)
        return intake.answer(self._view(), copy(intake.working.gate), node, faults, shown, separated)

    def _for_known(self, answer: Answer, node: Indices, x: Floats) -> Arrays:
        known, results = node >= 0, {"sources": np.zeros((len(x), self._options.sources)), "cleaned": x.copy()}
        for name, rows in answer(node[known], np.ascontiguousarray(x[known], np.float64)).items():
            results[name][known] = rows
        return results

    def separator(self) -> Answer:
        """Like `predict`, for a recording given piece by piece, and with the demixing as it is now.

        Given a `sample_rate`, its filters start afresh and run across calls, and it finds bad channels.
        """
        twin = Iva(self._options.nodes, **{**self._given, "frozen": True})
        twin._learner.fit, twin._cached, streams = copy(self._learner.fit), (0, self._view()), twin._intake.streams
        streams.mains[:], guard = self._intake.streams.mains, twin._intake.working.guard
        for name in ("bend", "mean", "spread", "age"):
            getattr(guard, name)[:] = getattr(self._intake.working.guard, name)
        guard.repeats[:], guard.alert[:] = -2, True
        streams = streams._replace(blinks=copy(self._intake.streams.blinks))
        twin._intake = Intake(twin._options, streams, twin._intake.working)
        return partial(twin._for_known, twin._stream if self._options.sample_rate else twin._predict)

    def _stream(self, node: Indices, x: Floats) -> Arrays:
        starts = np.append(np.flatnonzero(np.diff(node, prepend=self._options.nodes) <= 0), len(node))
        d = np.full((len(x), self._options.references), np.nan)
        return self.advance(Rounds(starts, node, x, d, np.full(len(starts) - 1, NO_TICK)), True)

    def _view(self) -> Separation:
        steps = self._learner.progress.steps
        if self._cached is None or self._cached[0] != steps:
            self._cached = steps, removal.separation(self._options, self._learner.fit, self._intake.streams.blinks)
        return self._cached[1]

    @property
    def demixing(self) -> Floats:
        """(nodes, sources, channels). It takes x − `mean` to sources of unit variance. Rows past the rank are zero."""
        return self._view().demixing.copy()

    @property
    def mixing(self) -> Floats:
        """(nodes, channels, sources): the pattern that each source leaves on the channels."""
        return self._view().patterns.swapaxes(1, 2).copy()

    @property
    def mean(self) -> Floats:
        """(nodes, channels), after the filters."""
        return self._view().mean.copy()

    @property
    def similarity(self) -> Floats:
        """(nodes, references): of row m to reference m, signals first, then templates."""
        fit, count = self._learner.fit, self._options.referenced - self._options.blinks
        return np.asarray(np.sum(fit.w[:, :count] * fit.targets.given[:, :count], axis=2))

    def estimates(self, node: Indices) -> Estimates:
        options, learner, fit, view = self._options, self._learner, self._learner.fit, self._view()
        streams, guard, similarity = self._intake.streams, self._intake.working.guard, self.similarity
        throughout, gated = removal.removed_rows(options, fit, streams.blinks)
        offset, drift = clocks.published(learner.nodes.clocks)
        served = fit.targets.matched[:, : similarity.shape[1]] | throughout[:, : similarity.shape[1]]
        served[:, : options.references] |= np.abs(streams.blinks.likeness) > bursts.SHOWN
        rows: list[dict[str, Any]] = []
        for k in node.tolist():
            width, removed = options.node_channels[k], np.flatnonzero(throughout[k] | gated[k]).tolist()
            left = {n: removal.left(fit, streams.blinks, view.patterns, k, n, gated[k, n]) for n in removed}
            bad = np.flatnonzero((guard.notice[k] > 0) | guard.excluded[k])
            status, detail = (
                attendance_status(streams.attendance, self._clock, offset[k], k)
                or channel_status(options, guard, bad, fit.basis.rank[k], k)
                or learning_status(learner, similarity[k], left, served[k], k)
            )
            matrices = (
                view.demixing[k, :, :width].copy(),
                view.patterns[k, :, :width].T.copy(),
                view.mean[k, :width].copy(),
            )
            rows.append(
                dict(zip(_LISTED, (*matrices, removed, list(left.values()), bad.tolist(), status, detail), strict=True))
            )
        columns = {
            "similarity": similarity,
            "multiplier": fit.targets.multipliers[:, : similarity.shape[1]],
            "rank": fit.basis.rank,
            "samples": streams.samples,
            "gaps": streams.attendance.gaps,
            "spikes": guard.spikes,
            "clock_offset": offset,
            "clock_drift": drift,
        }
        nodes = {name: [row[name] for row in rows] for name in _LISTED} | {
            name: columns[name][node] for name in columns
        }
        network = {"latency_samples": 0, "block_rounds": BLOCK, "restarts": learner.progress.restarts}
        return Estimates(network | {"mains": bool(streams.mains.any())}, nodes)

    def measures(self, truth: Floats | None) -> dict[str, float]:
        """`crosstalk` needs no truth: it is the RMS leak of one source into another, judged by the steps."""
        jitter, demixing = self._learner.fit.jitter, self._view().demixing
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
        options = self._options
        given = dict(self._given, node_channels=options.node_channels + [options.channels] * count, names=None)
        self.reconfigure(np.append(np.arange(options.nodes), np.full(count, -1)), given)

    def reconfigure(self, rows: Indices, options: Mapping[str, Any]) -> None:
        new = Options(len(rows), **options)
        self._intake, self._learner = continued(self._intake, self._learner, rows, new)
        self._options, self._given, self._cached = new, options, None
        self._intake.streams.attendance.last_round[rows < 0] = self._clock

    def _model(self) -> Arrays:
        return storage.model_of(self._intake, self._learner, (self.rounds, self.samples, self._clock))

    def _working(self) -> Arrays:
        return storage.working_of(self._intake, self._learner)

    def _restore(self, model: Arrays, working: Arrays | None) -> None:
        self._intake, self._learner, counters = storage.restore(self._options, model, working)
        (self.rounds, self.samples, self._clock), self._cached = counters, None


_LISTED = ("demixing", "mixing", "mean", "removed", "left", "bad_channels", "status", "detail")


def _sparse(d: Floats, x: Floats) -> tuple[Rounds, Any]:
    """Dense x as `Rounds`, and which (round, node) each of its rows is. `d` already has a row for each."""
    rounds, nodes, channels = x.shape
    rows = x.reshape(rounds * nodes, channels)
    # Tiling a few values at a time would be slow.
    node = np.tile(np.arange(min(rounds, BLOCK) * nodes) % nodes, rounds // BLOCK + 1)[: len(rows)]
    present: Any = np.ones((rounds, nodes), np.bool_)
    starts = np.arange(0, len(rows) + 1, nodes) if nodes else np.zeros(rounds + 1, np.int64)
    with np.errstate(over="ignore", invalid="ignore"):
        plain = np.vdot(rows, rows) <= LARGEST_VALUE**2
    if not plain:
        present = ~np.isnan(x).all(axis=2)
        node, rows, d = node[present.ravel()], x[present], d[present.ravel()]
        starts = np.unique(np.append(0, np.cumsum(present.sum(axis=1))))
    if (np.abs(d) > LARGEST_VALUE).any() or (not plain and (np.abs(rows) > LARGEST_VALUE).any()):
        raise ValueError(f"x and d must be finite and within ±{LARGEST_VALUE:g}, or NaN where a value is missing")
    return Rounds(starts, node, rows, d, np.full(len(starts) - 1, NO_TICK)), present
