"""The cold path of both regression kinds: reviews, the seasons, and refits on a schedule that sample counts fix."""

import math
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.jit.vectors import aligned_zeros
from sensorfit_kernels.regression import changes, fitting
from sensorfit_kernels.regression.arrays import NodeArrays
from sensorfit_kernels.regression.changes import Finding
from sensorfit_kernels.regression.curve import AGED, INVERSE, PRESENT, extend, new_curves, terms_of, unstraightened
from sensorfit_kernels.regression.kept import Rows, Scales, samples_of, scales_of, thinned
from sensorfit_kernels.regression.screening import (
    CAP,
    FIRST_RATE,
    GROSS,
    LEAST_RATE,
    OFFSET_RATE,
    PLAIN_TOLERANCE,
    TOLERANCE,
    WILD,
)
from sensorfit_kernels.regression.seasons import Filter, expected_variances, sweep_means
from sensorfit_kernels.regression.sizes import capacity
from sensorfit_kernels.regression.state import (
    FLEET,
    HIGH,
    INVERSE_SPREAD,
    LOW,
    NODE,
    ROW_AGED,
    ROW_BEND,
    ROW_LINE,
    ROW_NODE,
    ROW_SERIAL,
    ROW_SWEEP,
    ROW_WEIGHT,
    ROW_X,
    Screening,
)

GROWTH, CURVED_GROWTH = 3.0, 0.2
"""The samples between refits, as a share of those so far."""
SURPRISES = 32
"""Among the kept rows, this many bring on a refit at once."""
TRACKED_PER_SWEEP = 32
USUAL = 6.0
"""A distance from the centre, in spreads."""
ABSURD = 100.0
"""A row is absurd if its features lie this many times further out than its label, or the reverse."""
AMPLE = 60
MATURE = 48
MARGIN = 0.25
POOR, NOISY = 6.0, 100.0
"""Times the noise of a usual node."""
_MOST_GATHERED_VALUES = 2**20


class Kind(Protocol):
    """What the cold path asks of an estimator. `Regression` describes each."""

    memory: float
    intercept: bool

    def _evaluate(self, node: Indices, x: Floats) -> tuple[Floats, Floats]: ...
    def _lines(self, node: Indices) -> Floats: ...
    def _start(self, node: Indices, rows: Rows) -> None: ...
    def _refresh(self, rows: Rows) -> None: ...


class Fleet:
    """All that a network knows beside its nodes' lines."""

    def __init__(self, nodes: int, features: int) -> None:
        self.features, self.may_curve = features, False
        self.arrays = NodeArrays(
            nodes, records=NODE, aged=(features + 1,), answered=(3,), seeded=(), tick=np.dtype(np.int64)
        )
        self.scales = Scales(np.zeros(features + 1), np.zeros(features + 1))
        self.filter: Filter | None = None
        self.variances = 0 * expected_variances(0)
        kept, covered = np.empty((0, ROW_X + features + 1)), aligned_zeros(3, features + 1)
        self.screening = Screening(
            self.arrays["records"], np.zeros(1, FLEET), self.arrays["aged"], kept, covered, new_curves()
        )
        self.record["whole"] = self.record["stride"] = self.record["inflation"] = 1
        self.record["due"] = self.record["refit_due"] = self.record["most_kept"] = 1
        self.make_room()

    @property
    def record(self) -> Any:
        return self.screening.fleet[0]

    @property
    def kept(self) -> Floats:
        return self.screening.kept[: int(self.record["kept"])]

    def keep(self, rows: Floats) -> None:
        """Make these the kept rows."""
        self.record["kept"] = self.record["tracked"] = 0
        nodes = self.arrays["records"]
        self.record["most_kept"] = capacity(len(nodes), self.features) * 5 // 4 + 2 * nodes["gathered"].sum()
        self.make_room(len(rows))
        self.screening.kept[: len(rows)] = rows
        self.record["kept"] = self.record["tracked"] = len(rows)

    def make_room(self, rows: int = 0) -> None:
        """For the kept rows and a round more. Call it whenever the nodes' arrays have moved."""
        kept, wanted = (
            self.screening.kept,
            int(max(self.record["most_kept"], self.record["kept"], rows)) + len(self.arrays["records"]),
        )
        if not wanted <= len(kept) <= 2 * wanted:
            kept = np.empty((wanted + wanted // 8, kept.shape[1]))
            kept[: len(self.kept)] = self.kept
        self.screening = self.screening._replace(nodes=self.arrays["records"], aged=self.arrays["aged"], kept=kept)

    def configure(self, *, plain: bool, may_curve: bool) -> None:
        self.record["plain"], self.record["tolerance"] = plain, PLAIN_TOLERANCE if plain else TOLERANCE
        self.record["blank"] = not (plain or self.record["seen"] or self.arrays["seeded"].any())
        self.may_curve = may_curve and not plain
        if not self.may_curve:
            self.straighten()
            self.record["carry"] = 0

    def straighten(self) -> None:
        self.filter, self.record["curved"] = None, False
        self.screening.curves[PRESENT] = 0

    def seed(self, node: Indices, lines: Floats) -> Floats:
        """Forget these nodes' samples. Returns the lines that, with the curve's straight part, are those given."""
        if self.record["curved"]:
            lines = unstraightened(self.screening.curves[PRESENT], lines)
        self.keep(self.kept[~np.isin(self.kept[:, ROW_NODE], node)])
        for name in ("evidence", "doubted", "gathered", "refused", "broken", "offset"):
            self.screening.nodes[name][node] = 0
        self.record["gathering"] = np.count_nonzero(self.screening.nodes["gathered"])
        self.record["blank"] = False
        self.arrays["seeded"][node], self.arrays["aged"][node] = True, lines
        return lines

    def attend(self, kind: Kind) -> None:
        """Do whatever made the kernel return."""
        record = self.record
        with np.errstate(all="ignore"):
            if record["due"] == 0 and record["gathering"]:
                self._review(kind)
            if record["seen"] >= record["refit_due"] or (record["whole"] and record["kept"] >= record["most_kept"]):
                self._refit(kind)
            else:
                self._track()
            if record["kept"] >= record["most_kept"]:
                most = capacity(len(self.screening.nodes), self.features)
                self.keep(thinned(self.kept, most, self.scales, self.screening.nodes["sweep"], self._gathered()))
                record["whole"] = False
        pace = max(32, record["stride"] * TRACKED_PER_SWEEP) if self.filter is not None else math.inf
        record["due"] = min(record["refit_due"], record["seen"] + pace)

    def _track(self) -> None:
        rows, curve = self.kept[int(self.record["tracked"]) :], self.screening.curves[PRESENT]
        self.record["tracked"] = self.record["kept"]
        rows = rows[rows[:, ROW_WEIGHT] > 0]
        if (seasons := self.filter) is None or not len(rows):
            return
        (node, x), line = samples_of(rows), rows[:, ROW_LINE].copy()
        noise = np.maximum(self.screening.nodes["noise"][node], self.record["least_noise"]) * self.noise_scale(line)
        inverse, sweep = curve[INVERSE, 1], rows[:, ROW_SWEEP].copy()
        residual = ((rows[:, -1] - line) * inverse).clip(-1e9, 1e9)
        noise *= extend(curve, line, rows[:, -1])
        seasons.follow(
            sweep_means(
                terms_of(curve, line, x),
                residual,
                noise * inverse**2,
                rows[:, ROW_WEIGHT],
                sweep,
                self.record["inflation"],
            )
        )
        seasons.publish(curve)

    def noise_scale(self, line: Floats) -> Floats:
        return np.asarray(1 + np.fmin(self.record["growth"] * np.maximum(line - self.record["centre"], 0) ** 2, 1e30))

    def _gathered(self) -> NDArray[np.bool_]:
        """Which of the kept rows wait for their node's review."""
        nodes, kept = self.screening.nodes, self.kept
        first = np.where(nodes["gathered"] > 0, nodes["gathered_from"], np.inf)
        return np.asarray(kept[:, ROW_SERIAL] >= first[kept[:, ROW_NODE].astype(np.int64)])

    def mostly_doubted(self) -> bool:
        """Whether half of the nodes that have labels now are doubted, or about to be."""
        nodes = self.screening.nodes
        doubted = nodes["evidence"][nodes["sweep"] > max(self.record["sweep"] - 24, 0)] > CAP
        return bool(2 * np.count_nonzero(doubted) >= len(doubted))

    def _review(self, kind: Kind) -> None:
        """Review the nodes that have gathered enough rows, and start those that changed again from these."""
        record, nodes, kept = self.record, self.screening.nodes, self.kept
        if not (nodes["gathered"] >= record["window"]).any():
            return
        ripe, owner = nodes["gathered"] >= 0.75 * record["window"], kept[:, ROW_NODE].astype(np.int64)
        places = np.flatnonzero(self._gathered() & ripe[owner])
        places = places[owner[places].argsort(kind="stable")]
        (node, x), mostly = samples_of(kept[places]), self.mostly_doubted()
        line, target = kind._evaluate(node, x)[0], kept[places, -1] - kept[places, ROW_BEND]
        unusual = mostly and self.may_curve and np.mean(np.maximum(*self.scales.distances(kept[places])) > USUAL / 2) > 0.2
        scale, changed, stays = self.noise_scale(line), np.zeros(len(nodes), np.bool_), np.ones(len(kept), np.bool_)
        for k in np.flatnonzero(ripe):
            own, each = slice(*node.searchsorted([k, k + 1])), nodes[k]
            each["gathered"] = 0
            weather = unusual and 0 < each["doubted"] < changes.WEATHER_REVIEWS * record["window"]
            if weather or len(x[own]) <= self.features + 2:
                continue
            finding = changes.review(each, x[own], target[own], line[own], scale[own], kind.intercept)
            changed[k], stays[places[own]] = finding is Finding.CHANGED, finding is not Finding.BROKEN
            each["noise"] = max(each["noise"], record["least_noise"])
            if finding is Finding.SAME and each["noise"] > POOR * record["noise"]:
                each["gathered"], each["gathered_from"] = 1, each["samples"] + 1
        record["gathering"] = np.count_nonzero(nodes["gathered"])
        fresh = places[changed[node]]
        kept[fresh, ROW_WEIGHT] = 1 / self.noise_scale(target[changed[node]])
        rows, stays[changed[owner]], stays[fresh] = Rows.of(kept[fresh]), False, True
        self._track()
        self.keep(kept[stays])
        if changed.any() and not record["plain"]:
            kind._start(np.flatnonzero(changed), rows)
            self.arrays["aged"][changed], self.arrays["seeded"][changed] = kind._lines(np.flatnonzero(changed)), False
        if mostly and (changed.any() or unusual):
            record["refit_due"] = record["soonest_refit"]

    def _refit(self, kind: Kind) -> None:
        record, nodes, curves, before = self.record, self.screening.nodes, self.screening.curves, self.scales
        record["blank"] = False
        self._summarise()
        usable = self.kept[:, ROW_WEIGHT] > 0
        if usable.any():
            self.adopt(scales_of(self.kept[usable], before))
            features, label = self.scales.distances(self.kept)
            distance = np.maximum(features, label)
            absurd = usable & (distance > ABSURD * np.maximum(np.minimum(features, label), 1))
            misled = absurd.any() and np.maximum(*before.distances(self.kept[absurd])).min() < USUAL
            if misled and not record["plain"]:
                self.straighten()
                self.kept[:, ROW_BEND] = record["growth"] = self.variances[:] = 0
                record["started"] = record["sweep"]
            self.kept[absurd, ROW_WEIGHT], usable = 0, usable & ~absurd
        if usable.any():
            rows, restarted = self.kept[usable], self.arrays["seeded"] == 0
            afresh = (record["whole"] or misled) and not record["plain"]
            if afresh:  # what is far out counts once the lines through the rest have borne it out
                rows[:, ROW_WEIGHT] = np.minimum(rows[:, ROW_WEIGHT], (USUAL / distance[usable].clip(USUAL, 1e30)) ** 6)
            else:
                restarted &= (
                    record["curved"] * np.bincount(rows[:, ROW_NODE].astype(np.int64), None, len(nodes)) >= AMPLE
                )
            self._fit(kind, rows, restarted if restarted.any() else None)
            self.kept[usable] = rows
            self._cover_rows(rows, widen=not afresh)
        self.arrays["aged"][:], curves[AGED] = np.nan_to_num(kind._lines(np.arange(len(nodes)))), curves[PRESENT]
        record["aged"], spreads = record["noise"] > 0, np.array([self.scales.spread, before.spread])
        self._reschedule(
            kind.memory, bool(before.spread.any() and (spreads.max(axis=0) > 100 * spreads.min(axis=0)).any())
        )

    def _fit(self, kind: Kind, rows: Floats, restarted: NDArray[np.bool_] | None) -> None:
        """Fit the noise and the curve to what the lines leave. With nodes to restart, take turns with their lines.

        The lines are then given only what is crooked in the curve, so that they stay the best straight lines.
        """
        record, nodes, (node, x), d = self.record, self.screening.nodes, samples_of(rows), rows[:, -1].copy()
        unit, sweep = self.scales.spread[-1], rows[:, ROW_SWEEP].copy()
        for _ in range(fitting.TURNS):
            fitted = Rows.of(rows)
            if restarted is not None:
                kind._start(np.flatnonzero(restarted), fitted if restarted.all() else Rows.of(rows[restarted[node]]))
            kind._refresh(fitted)
            if not unit or len(rows) < fitting.LEAST_ROWS:
                return
            line, leverage = kind._evaluate(node, x)
            line = np.fmax(np.fmin(line, 1e150), -1e150)
            if (restarted is not None and not record["curved"]) or not record["noise"]:
                self._set_noises(node, (d - line) / np.sqrt(self.noise_scale(line)), leverage)
            if record["plain"]:
                return
            noise = np.where(nodes["noise"] > 0, nodes["noise"], record["noise"])[node]
            error, bend, crooked, eager = d - line, 0 * d, 0 * d, bool(record["curved"])
            self.straighten()
            if self.may_curve and record["sweep"] > record["started"] + MATURE:
                sample = fitting.Sample(x, d, line, noise * self.noise_scale(line), rows[:, ROW_WEIGHT], sweep)
                curve = self.screening.curves[PRESENT]
                if found := fitting.fit_curve(
                    curve, self.variances, sample, self.scales, record["inflation"], eager=eager
                ):
                    (self.filter, error, bend, crooked), record["curved"] = found, True
            level, least = (line - record["centre"]) / unit, fitting.LEAST_GROWTH * record["curved"]
            growth, factor = fitting.fit_growth(error**2 / noise, level, record["growth"] * unit**2, least)
            record["growth"], noise = growth / unit**2, noise * factor
            nodes["noise"] *= factor
            record["noise"] *= factor
            scale = self.noise_scale(line)
            square = (d - line - bend) ** 2 / (noise * scale)
            weight = np.fmax(1 / (scale * np.maximum(square / TOLERANCE, 1) * np.maximum(square / GROSS, 1)), 1e-300)
            if record["curved"]:  # the offsets were measured from the model as it was
                recent = np.exp((sweep - nodes["sweep"][node]) * OFFSET_RATE * 2) * (square < WILD)
                total = np.bincount(node, recent, len(nodes))
                nodes["offset"] = np.bincount(node, recent * np.nan_to_num(d - line - bend), len(nodes)) / (total + 0.1)
                nodes["former_offset"] = nodes["offset"]
            moved = np.mean((crooked - rows[:, ROW_BEND]) ** 2 * weight / noise)
            settled = moved < fitting.SETTLED and np.abs(np.log(weight / rows[:, ROW_WEIGHT])).max() < 2
            rows[:, ROW_BEND], rows[:, ROW_WEIGHT] = (
                (bend if restarted is None else crooked).clip(-1e150, 1e150),
                weight,
            )
            if restarted is None or settled:
                return

    def _set_noises(self, node: Indices, error: Floats, leverage: Floats) -> None:
        record, nodes, unit = self.record, self.screening.nodes, self.scales.spread[-1]
        usual, each = fitting.noises(node, error / unit, leverage, len(nodes))
        record["noise"], known = max(usual * unit**2, record["least_noise"]), nodes["samples"] > 0
        nodes["noise"][known] = np.maximum(each[known] * unit**2, record["least_noise"])
        nodes["rate"][known] = np.maximum(1 / (nodes["samples"][known] + 1 / FIRST_RATE), LEAST_RATE)
        misled = nodes["mse"] > (np.inf if record["plain"] else NOISY * nodes["noise"])
        nodes["mse"] = np.where((nodes["mse"] > 0) & ~misled, nodes["mse"], nodes["noise"])
        nodes["audits"][nodes["holdout"] > NOISY**2 * nodes["noise"]] = 0

    def _summarise(self) -> None:
        """What is usual among the nodes that have been scored."""
        record, nodes = self.record, self.screening.nodes
        known = (nodes["noise"] > 0) & (2 * nodes["skipped"] <= nodes["samples"])
        if not known.any():
            return
        noise, counts = nodes["noise"][known], 1 / nodes["rate"][known]
        record["noise"] = np.partition(noise, (len(noise) - 1) // 2)[(len(noise) - 1) // 2]
        nodes["noisy"] = nodes["noise"] > NOISY * record["noise"]
        agreement = nodes["persistence"][known] @ counts / counts.sum() - 2 / math.sqrt(counts.sum())
        correlation = math.sin(math.pi / 2 * max(agreement, 0))  # Sheppard's formula
        record["inflation"] = min((1 + correlation) / (1 - correlation), fitting.MOST_INFLATION)
        if self.may_curve and record["offsets"] > 0:
            record["carry"] = min(max(record["carried"] / record["offsets"] - 2 / math.sqrt(record["trials"]), 0), 1)
        for name in ("carried", "offsets", "trials"):
            record[name] *= 0.7
        aged = self.kept[:, ROW_AGED][self.kept[:, ROW_AGED] > 0]
        if (record["curved"] or record["carry"]) and len(aged):
            record["drift"] = max(np.quantile(aged[len(aged) // 4 :], 0.97) / 2.1**2 - 1, 0)
        else:
            record["drift"] = 0

    def adopt(self, scales: Scales) -> None:
        self.scales, self.record["centre"] = scales, scales.centre[-1]
        self.record["least_noise"] = max((1e-7 * scales.spread[-1]) ** 2, 1e-200)

    def cover(self, low: Floats, high: Floats) -> None:
        covered, (centre, spread) = self.screening.covered, self.scales
        covered[LOW, : len(low)], covered[HIGH, : len(low)] = low, high
        covered[INVERSE_SPREAD, : self.features] = 1 / np.where(spread > 0, spread, np.abs(centre) + 1)[:-1]

    def _cover_rows(self, rows: Floats, *, widen: bool) -> None:
        trusted = rows[:, ROW_WEIGHT] * self.noise_scale(rows[:, -1]) > 0.05
        values = (rows[trusted] if trusted.any() else rows)[:, ROW_X:].T.copy()
        margin = MARGIN * self.scales.spread * (1 + 16 / math.sqrt(values.shape[1]))
        low, high = self.screening.covered[: HIGH + 1, : len(values)] if widen else (np.inf, -np.inf)
        self.cover(np.minimum(values.min(axis=1) - margin, low), np.maximum(values.max(axis=1) + margin, high))

    def _reschedule(self, memory: float, unsettled: bool) -> None:
        record, nodes = self.record, self.screening.nodes
        labelled = max(np.count_nonzero(nodes["sweep"] > max(record["sweep"] - 24, 0)), 1)
        most, curved = capacity(len(nodes), self.features), record["curved"]
        longest = max(memory * labelled, 8 * most) * (0.5 if curved else 8)
        # A node whose line tells nothing, as after a start on nonsense, can raise no alarm. So it is reviewed unasked.
        worst = min(0.8 * self.scales.spread[-1] ** 2, max(POOR * record["noise"], 0.2 * self.scales.spread[-1] ** 2))
        clueless = (nodes["noise"] > worst) & (nodes["samples"] > record["window"])
        clueless = np.flatnonzero(clueless & (record["plain"] == 0) & (self.scales.spread[-1] > 0))
        if len(clueless):
            chosen = np.roll(clueless[nodes["gathered"][clueless] == 0], int(record["seen"]))[:8]
            nodes["gathered"][chosen], nodes["gathered_from"][chosen] = 1, nodes["samples"][chosen] + 1
        record["gathering"] = np.count_nonzero(nodes["gathered"])
        wait = max(
            min((CURVED_GROWTH if curved or record["carry"] or unsettled or len(clueless) else GROWTH) * record["seen"], longest), 1
        )
        record["whole"] *= record["seen"] < most
        self.schedule(
            wait, 1 if record["whole"] else max(labelled / TRACKED_PER_SWEEP if curved else 2 * wait / most, 1)
        )

    def schedule(self, wait: float, stride: float) -> None:
        """The next refit comes after `wait` samples, of which one in `stride` is kept."""
        record = self.record
        record["due"] = record["refit_due"] = record["seen"] + wait
        record["soonest_refit"] = record["seen"] + min(wait / 16, record["seen"] / 32)
        record["hurry"], record["stride"], record["next_kept"] = wait / SURPRISES, stride, 0
        record["next_audit"], record["audit_stride"] = record["sweep"], min(stride // 2 * 2 + 1, 17)
        record["window"] = changes.window(self.features, record["inflation"])
        record["most_gathering"] = max(_MOST_GATHERED_VALUES // (record["window"] * self.kept.shape[1]), 1)
        self.keep(self.kept)
