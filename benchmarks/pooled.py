"""How fast `Pooled` learns, beside one padasip filter per node. Every run starts from a new model."""

from collections.abc import Callable, Iterator

import numpy as np

from benchmarks import peers
from benchmarks.measure import best_seconds, rate, table
from sensorfit_kernels import Pooled
from sensorfit_kernels.estimator import NO_TICK, Floats, Rounds
from sensorfit_kernels.regression.dense import dense_parts

SHAPES = [
    (3, 2, 100_000),
    (12, 4, 40_000),
    (37, 11, 10_000),
    (1000, 16, 2000),
    (100, 64, 2000),
    (10, 200, 2000),
    (4, 256, 4000),
    (100_000, 8, 30),
]
"""Nodes, features and rounds."""


def samples(nodes: int, features: int, rounds: int) -> tuple[Floats, Floats]:
    """The nodes share three quarters of their weights."""
    random = np.random.default_rng(0)
    w = random.normal(size=features) + random.normal(size=(nodes, features)) * (np.arange(features) % 4 == 1)
    x = random.standard_normal((rounds, nodes, features))
    return np.einsum("rki,ki->rk", x, w) + random.normal(0, 0.5, (rounds, nodes)), x


def row(name: str, work: Callable[[], object], count: int, d: Floats, x: Floats) -> list[object]:
    few = slice(max(2_000_000 // (x[0].size * x.shape[2]), 5))  # RLS takes a millisecond a sample at 256 features
    ours, rls, lms = count / best_seconds(work, 2), peers.padasip_rls(d[few], x[few]), peers.padasip_lms(d, x)
    return [name, rate(ours), rate(rls), ours / rls, rate(lms), ours / lms]


def dense(nodes: int, features: int, rounds: int) -> list[object]:
    d, x = samples(nodes, features, rounds)
    name = f"{nodes:,} nodes, {features} features, {rounds:,} rounds"
    return row(name, lambda: Pooled(nodes, features).update(d, x), d.size, d, x)


def backlog(nodes: int = 10_000, features: int = 8, count: int = 200_000) -> list[object]:
    d, x = samples(1, features, count)
    model = Pooled(nodes, features)
    model.update(*samples(nodes, features, 20))
    rounds = Rounds(np.arange(count + 1), np.zeros(count, np.int64), x[:, 0], d, np.full(count, NO_TICK))
    return row(f"One node's backlog among {nodes:,}, {features} features", lambda: model.advance(rounds), count, d, x)


def small_networks(count: int = 500, nodes: int = 5, features: int = 3, rounds: int = 200) -> list[object]:
    d, x = samples(nodes, features, rounds)
    name = f"{count} networks of {nodes} nodes, {features} features, {rounds} rounds"
    return row(name, lambda: [Pooled(nodes, features).update(d, x) for _ in range(count)], count * d.size, d, x)


def small_calls(nodes: int, features: int, rounds: int = 10_000) -> list[object]:
    d, x = samples(nodes, features, rounds)
    singles = [part.part(r, r + 1) for part in dense_parts(d, x) for r in range(len(part.tick))]

    def learn() -> None:
        model = Pooled(nodes, features)
        for single in singles:
            model.advance(single)

    return row(f"{nodes} nodes, {features} features, a call for each round", learn, d.size, d, x)


def rows() -> Iterator[list[object]]:
    for shape in SHAPES:
        yield dense(*shape)
    yield backlog()
    yield small_networks()
    yield small_calls(3, 2)
    yield small_calls(12, 4)


def main() -> None:
    Pooled.warm_up()
    table("pooled: samples per CPU-second", ["Job", "Pooled", "padasip RLS", "Ratio", "padasip LMS", "Ratio"], rows())


if __name__ == "__main__":
    main()
