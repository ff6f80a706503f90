"""What a network knows beside its nodes' lines: the records, the kept rows, the scales and the curve."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.jit.vectors import aligned_zeros
from sensorfit_kernels.regression.arrays import NodeArrays
from sensorfit_kernels.regression.curve import INVERSE, PRESENT, extend, new_curves, terms_of, unstraightened
from sensorfit_kernels.regression.kept import Rows, Scales, samples_of
from sensorfit_kernels.regression.screening import (
    CAP,
    PLAIN_TOLERANCE,
    TOLERANCE,
)
from sensorfit_kernels.regression.seasons import Filter, expected_variances, sweep_means
from sensorfit_kernels.regression.sizes import capacity
from sensorfit_kernels.regression.state import (
    FLEET,
    HIGH,
    INVERSE_SPREAD,
    LOW,
    NODE,
    ROW_LINE,
    ROW_NODE,
    ROW_SERIAL,
    ROW_SWEEP,
    ROW_WEIGHT,
    ROW_X,
    Screening,
)

SURPRISES = 32
"""Among the kept rows, this many bring on a refit at once, or two for each node of a larger fleet."""
RECENT = 24
"""Sweeps within which a node counts as having labels."""
USUAL = 6.0
"""A distance from the centre, in spreads."""
NOISY = 100.0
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
        for name in ("evidence", "doubted", "gathered", "misfit", "broken", "offset"):
            self.screening.nodes[name][node] = 0
        self.record["gathering"] = np.count_nonzero(self.screening.nodes["gathered"])
        self.record["blank"] = False
        self.arrays["seeded"][node], self.arrays["aged"][node] = True, lines
        return lines

    def track(self) -> None:
        record, curve = self.record, self.screening.curves[PRESENT]
        rows, record["tracked"] = self.screening.kept[int(record["tracked"]) : int(record["kept"])], record["kept"]
        if (seasons := self.filter) is None or not len(rows := rows.compress(rows[:, ROW_WEIGHT] > 0, axis=0)):
            return
        (node, x), columns, inverse = samples_of(rows), rows.T.copy(), curve[INVERSE, 1]
        line, d = columns[ROW_LINE], columns[-1]
        noise = np.maximum(self.screening.nodes["noise"][node], record["least_noise"]) * self.noise_scale(line)
        extend(curve, line, d, noise := noise * inverse**2)
        terms, residual = terms_of(curve, line, x), np.minimum(np.maximum((d - line) * inverse, -1e9), 1e9)
        weight = columns[ROW_WEIGHT] * self.trust(node)
        seasons.follow(sweep_means(terms, residual, noise, weight, columns[ROW_SWEEP], record["inflation"]))
        seasons.publish(curve)

    def trust(self, node: Indices) -> Floats:
        """How much these nodes count in the curve. What a poor sensor misses of the air must not bend the others."""
        usual = 2 * self.record["noise"] + self.record["least_noise"]
        return np.asarray((usual / np.maximum(self.screening.nodes["noise"][node], usual)).clip(1e-3) ** 4)

    def noise_scale(self, line: Floats, d: Floats | float = np.inf) -> Floats:
        """How many times its usual variance the noise has at each line's level, as far as a label bears that out."""
        centre, spread = self.record["centre"], self.record["spread"]
        above = (line - centre).clip(0, 2 * (np.maximum(d - centre, 0) + spread))
        return np.asarray(1 + np.fmin(self.record["growth"] * above**2, 1e30))

    def gathered(self) -> NDArray[np.bool_]:
        """Which of the kept rows wait for their node's review."""
        nodes, kept = self.screening.nodes, self.kept
        first = np.where(nodes["gathered"] > 0, nodes["gathered_from"], np.inf)
        return np.asarray(kept[:, ROW_SERIAL] >= first[kept[:, ROW_NODE].astype(np.int64)])

    def labelled(self) -> NDArray[np.bool_]:
        """The nodes that have labels now."""
        return np.asarray(self.screening.nodes["sweep"] > max(self.record["sweep"] - RECENT, 0))

    def mostly_doubted(self) -> bool:
        """Whether half of the nodes that have labels now are doubted, or about to be."""
        nodes = self.screening.nodes
        doubted = ((nodes["evidence"] > CAP) | (nodes["doubted"] > 0))[self.labelled()]
        return bool(2 * np.count_nonzero(doubted) >= len(doubted))

    def adopt(self, scales: Scales) -> None:
        self.scales, self.record["centre"], self.record["spread"] = scales, scales.centre[-1], scales.spread[-1]
        self.record["least_noise"] = max((1e-7 * scales.spread[-1]) ** 2, 1e-200)

    def cover(self, low: Floats, high: Floats) -> None:
        covered, (centre, spread) = self.screening.covered, self.scales
        covered[LOW, : len(low)], covered[HIGH, : len(low)] = low, high
        covered[INVERSE_SPREAD, : self.features] = 1 / np.where(spread > 0, spread, np.abs(centre) + 1)[:-1]

    def schedule(self, wait: float, stride: float) -> None:
        """The next refit comes after `wait` samples, of which one in `stride` is kept."""
        record = self.record
        record["due"] = record["refit_due"] = record["seen"] + wait
        least = min(self.features**2 / 4, wait)  # for a wide refit is dear
        record["soonest_refit"] = record["seen"] + max(min(wait / 16, record["seen"] / 32), least)
        surprises = max(SURPRISES, 2 * self.labelled().sum())
        record["hurry"], record["stride"], record["next_kept"] = wait / surprises, stride, 0
        record["next_audit"], record["audit_stride"] = record["sweep"], min(stride // 2 * 2 + 1, 17)
        # Errors that persist make any short stretch look like a new line, so a review then needs more samples.
        record["window"] = int((2 * self.features + 24) * min(record["inflation"], 8))
        record["most_gathering"] = max(_MOST_GATHERED_VALUES // (record["window"] * self.kept.shape[1]), 1)
        self.keep(self.kept)
