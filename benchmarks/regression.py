"""Both regression kinds with default settings at 1,000 nodes and 16 features, beside a padasip filter for each node."""

from collections.abc import Iterator

import numpy as np
import padasip
from threadpoolctl import threadpool_limits

from benchmarks import peers
from benchmarks.diffusion import curved
from benchmarks.field import KINDS, Maker
from benchmarks.measure import best_seconds, rate, table
from benchmarks.pooled import samples
from sensorfit_kernels.estimator import Floats

NODES, FEATURES, ROUNDS = 1000, 16, 2000


def padasip_predictions(x: Floats) -> float:
    filters = [padasip.filters.FilterLMS(FEATURES, mu=0.01) for _ in range(NODES)]

    def predict() -> None:
        for inputs in x:
            for each, row in zip(filters, inputs, strict=True):
                each.predict(row)

    return x[..., 0].size / best_seconds(predict, 2)


def rows(kind: str, make: Maker, d: Floats, x: Floats) -> Iterator[list[object]]:
    learning = peers.padasip_rls(d[:20], x[:20]) if kind == "pooled" else peers.padasip_lms(d, x)
    reading = padasip_predictions(x[:100])
    node, tick = np.tile(np.arange(NODES), 500), np.arange(500).repeat(NODES)
    for shape, labels in ("straight", d), ("curved", curved(d)):
        learnt = d.size / best_seconds(lambda: make(NODES, FEATURES).update(labels, x), 3)  # noqa: B023
        yield [kind, f"labels, {shape}", rate(learnt), rate(learning), learnt / learning]
        model = make(NODES, FEATURES)
        with threadpool_limits(1):  # or BLAS threads would still be spinning while the readings are timed
            model.update(labels[:400], x[:400])
        assert (model.estimates(node[:0]).network["curve"] is None) == (shape == "straight")
        later = [(node, part.reshape(-1, FEATURES), tick + 500 * i) for i, part in enumerate(np.split(x, 4))]
        read = len(node) / best_seconds(lambda: model.answer(*later.pop(0)), len(later))  # noqa: B023
        yield [kind, f"readings, {shape}", rate(read), rate(reading), read / reading]


def main() -> None:
    d, x = samples(NODES, FEATURES, ROUNDS)
    found = (row for kind, make in KINDS.items() for row in rows(kind, make, d, x))
    table("Samples per CPU-second", ["Kind", "Job", "Ours", "padasip", "Ratio"], found)


if __name__ == "__main__":
    main()
