"""Other libraries on the job of one linear filter per node. Each function gives samples per CPU-second.

All take d (rounds, nodes) and x (rounds, nodes, features), and use no more of them than a steady figure needs.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import padasip
import scipy.sparse
import vowpalwabbit
from river import linear_model, optim

from benchmarks.measure import best_seconds
from sensorfit_kernels.estimator import Floats, Links

STEP_SIZE = 0.001


def _first_samples(d: Floats, x: Floats, count: int) -> tuple[Floats, Floats]:
    return d.reshape(-1)[:count], x.reshape(-1, x.shape[-1])[:count]


def _padasip(make: type, d: Floats, x: Floats, count: int, mu: float) -> float:
    filters = [make(x.shape[-1], mu=mu, w="zeros") for _ in range(min(d.shape[1], count))]
    samples = list(zip(filters * len(d), *_first_samples(d, x, count), strict=False))

    def learn() -> None:
        for each, label, inputs in samples:
            each.adapt(label, inputs)

    return len(samples) / best_seconds(learn)


def padasip_lms(d: Floats, x: Floats) -> float:
    return _padasip(padasip.filters.FilterLMS, d, x, 20_000, STEP_SIZE)


def padasip_rls(d: Floats, x: Floats) -> float:
    return _padasip(padasip.filters.FilterRLS, d, x, 5_000, 0.999)


def river_regression(d: Floats, x: Floats) -> float:
    labels, inputs = _first_samples(d, x, 5_000)
    models = [linear_model.LinearRegression(optim.SGD(STEP_SIZE)) for _ in range(min(d.shape[1], len(labels)))]
    rows = [dict(enumerate(row)) for row in inputs.tolist()]
    samples = list(zip(models * len(d), rows, labels.tolist(), strict=False))

    def learn() -> None:
        for model, row, label in samples:
            model.learn_one(row, label)

    return len(samples) / best_seconds(learn, 3)


@contextmanager
def _one_core() -> Iterator[None]:
    """Across cores, the cost of handing examples between Vowpal Wabbit's two threads varies sixfold from run to run."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def vowpal_wabbit(d: Floats, x: Floats) -> float:
    """One model for all nodes, read from its binary cache: its fastest way. Its start-up is not counted."""
    labels, inputs = _first_samples(d, x, 320_000 // x.shape[-1])
    layout = "%g | " + " ".join(f"{j}:%g" for j in range(x.shape[-1]))
    with tempfile.TemporaryDirectory() as folder, _one_core():
        text = Path(folder, "samples.txt")
        np.savetxt(text, np.column_stack([labels, inputs]), layout)

        def run(passes: int) -> None:
            options = ["--sgd", "-l", str(STEP_SIZE), "--quiet", "--holdout_off", "--passes", str(passes)]
            vowpalwabbit.Workspace(arg_list=["-d", str(text), "--cache_file", f"{text}.cache", *options]).finish()

        run(2)  # writes the cache
        return 8 * len(labels) / (best_seconds(lambda: run(10), 2) - best_seconds(lambda: run(2), 2))


def numpy_atc(d: Floats, x: Floats, links: Links, shared: int) -> float:
    """Algorithm 1 for the first `shared` features, vectorised over nodes, with a sparse combine."""
    d, x = d[:2000], x[:2000]
    combination = scipy.sparse.csr_array((links.weight, (links.target, links.source)))

    def learn() -> None:
        w = np.zeros(x.shape[1:])
        for labels, inputs in zip(d, x, strict=True):
            w += (STEP_SIZE * (labels - np.einsum("ki,ki->k", w, inputs)))[:, None] * inputs
            w[:, :shared] = combination @ w[:, :shared]

    return d.size / best_seconds(learn, 3)


def reading(d: Floats, x: Floats) -> float:
    """Only summing x: about the most that any filter could do."""
    return d.size / best_seconds(x.sum)
