"""How fast `Diffusion` is as a library, on one core, beside its peers. Every run starts from a new model."""

import tracemalloc
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks import peers
from benchmarks.measure import best_seconds, rate, table
from sensorfit_kernels import Diffusion
from sensorfit_kernels.diffusion.algorithm1 import run_round
from sensorfit_kernels.diffusion.options import Options, graph_of
from sensorfit_kernels.estimator import NO_TICK, Floats, Indices, Rounds
from sensorfit_kernels.graph import rule_weights
from sensorfit_kernels.jit.vectors import aligned_zeros

SHAPES = [(1000, 16), (3, 2), (12, 4), (37, 11), (100, 64), (20, 200), (100_000, 8)]
FIXED = {"step_size": peers.STEP_SIZE, "combination": "uniform", "intercept": False}


def stream(rounds: int, nodes: int, features: int) -> tuple[Floats, Floats]:
    random = np.random.default_rng(0)
    x = random.standard_normal((rounds, nodes, features))
    return x @ random.standard_normal(features) + 0.3 * random.standard_normal((rounds, nodes)), x


def curved(d: Floats) -> Floats:
    """Labels that rise faster at high levels."""
    return np.asarray(d + np.maximum(d, 0) ** 2 / (3 * d.std()))


def five_neighbours(nodes: int) -> Indices:
    """A ring with random chords."""
    ring = np.column_stack([np.arange(nodes), np.roll(np.arange(nodes), 1)])
    return np.vstack([ring, np.random.default_rng(0).integers(nodes, size=(3 * nodes // 2, 2))])


def shared_count(features: int) -> int:
    return 3 * features // 4


def new_model(nodes: int, features: int, **options: Any) -> Diffusion:
    return Diffusion(nodes, features, range(shared_count(features)), **options)


def speed(d: Floats, x: Floats, **options: Any) -> float:
    models = [new_model(*x.shape[1:], **options) for _ in range(3)]
    return d.size / best_seconds(lambda: models.pop().update(d, x), len(models))


def bare_speed(d: Floats, x: Floats, links: Indices) -> float:
    """Algorithm 1 with no screening, health or figures, as experiments run it."""
    nodes, features = x.shape[1:]
    plan = Options(features, range(shared_count(features)), links, peers.STEP_SIZE, "uniform").plan(nodes)
    graph, steps, masks = graph_of(plan.links, nodes), np.resize(plan.steps, nodes), aligned_zeros(1, features)
    masks[0, : shared_count(features)] = 1

    def learn() -> None:
        w, new = aligned_zeros(nodes, features), aligned_zeros(nodes, features)
        for labels, inputs in zip(d, x, strict=True):
            run_round(w, new, graph, masks, steps, inputs, labels)
            w, new = new, w

    return d.size / best_seconds(learn, 4)


def measure(nodes: int, features: int) -> dict[str, float]:
    d, x = stream(max(min(2_000_000, 24_000_000 // features) // nodes, 40), nodes, features)
    links = five_neighbours(nodes)
    return {
        "bare, links": bare_speed(d, x, links),
        "fixed": speed(d, x, **FIXED),
        "fixed, links": speed(d, x, links=links, **FIXED),
        "auto": speed(d, x, combination="uniform"),
        "defaults": speed(d, x),
        "defaults, curved": speed(curved(d), x),
        "defaults, links": speed(d, x, links=links),
        "padasip": peers.padasip_lms(d, x),
        "river": peers.river_regression(d, x),
        "Vowpal Wabbit": peers.vowpal_wabbit(d, x),
        "NumPy ATC": peers.numpy_atc(d, x, rule_weights("uniform", nodes, links), shared_count(features)),
        "reading x": peers.reading(d, x),
    }


def as_rounds(d: Floats, x: Floats) -> Rounds:
    """The first nodes of a network that may have more."""
    count, nodes = d.shape
    starts, node = np.arange(count + 1) * nodes, np.tile(np.arange(nodes), count)
    return Rounds(starts, node, x.reshape(d.size, -1), d.reshape(-1, 1), np.full(count, NO_TICK))


def other_jobs() -> Iterator[list[object]]:
    small, backlog = stream(1000, 4, 3), stream(500_000, 1, 16)
    whole, model = as_rounds(*small), new_model(4, 3)
    single, lone = [whole.part(r, r + 1) for r in range(1000)], as_rounds(*backlog)
    jobs = {
        "100 new networks of 4 × 3, with 1,000 rounds each": (
            small,
            100,
            lambda: [new_model(4, 3).update(*small) for _ in range(100)],
        ),
        "4 × 3, a round for each `advance`": (small, 1, lambda: [model.advance(each) for each in single]),
        "One node's backlog in 10,000 × 16": (backlog, 1, lambda: new_model(10_000, 16).advance(lone)),
        "The same with a fixed step": (backlog, 1, lambda: new_model(10_000, 16, **FIXED).advance(lone)),
    }
    for name, ((d, x), times, work) in jobs.items():
        ours, peer = times * d.size / best_seconds(work, 3), peers.padasip_lms(d, x)
        yield [name, rate(ours), rate(peer), ours / peer]


def growth() -> Iterator[list[object]]:
    for nodes in (10_000, 100_000, 1_000_000):
        d, x = stream(8, nodes, 4)
        tracemalloc.start()
        model = new_model(nodes, 4)
        seconds = best_seconds(partial(model.update, d, x), 1)
        held, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        later = best_seconds(partial(model.update, d, x), 2)
        yield [f"{nodes:,}", rate(d.size / seconds), rate(d.size / later), held // nodes, peak // nodes]


def main() -> None:
    Diffusion.warm_up()
    results = {f"{nodes:,} × {features}": measure(nodes, features) for nodes, features in SHAPES}
    first = next(iter(results.values()))
    rows = ([name, *(rate(each[name]) for each in results.values())] for name in first)
    table("Diffusion and its peers, in samples per CPU-second (nodes × features)", ["", *results], rows)

    pairs = [
        (name, peer)
        for name in ("bare, links", "fixed", "fixed, links")
        for peer in ("padasip", "NumPy ATC", "reading x")
    ]
    pairs += [(name, "padasip") for name in first if name.startswith(("auto", "defaults"))]
    pairs += [(name, "Vowpal Wabbit") for name in first if name.startswith("defaults")]
    rows = ([f"{name} over {peer}", *(each[name] / each[peer] for each in results.values())] for name, peer in pairs)
    table("Ratios", ["", *results], rows)
    table("Other jobs, with default settings", ["Job", "Samples/s", "padasip", "Ratio"], other_jobs())
    header = ["Nodes", "Samples/s in the first 8 rounds", "Later", "Bytes a node", "At the peak"]
    table("Growth with the network, at 4 features", header, growth())


if __name__ == "__main__":
    main()
