"""Compiling the kernels, or loading them from the cache, ahead of the first sample."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache

import numpy as np

from sensorfit.protocol.specs import KINDS, BaseSpec
from sensorfit_service.engine.queues import Queues
from sensorfit_service.engine.screening import screen

_LOCKS = {spec: threading.Lock() for spec in KINDS.values()}
_THREADS = ThreadPoolExecutor(len(KINDS), thread_name_prefix="warming")


@cache
def _warm_engine() -> None:
    ends, node, values, limit = np.array([1]), np.zeros(1, np.int64), np.zeros((1, 1)), np.zeros(2)
    screen(ends, np.zeros(1, np.uint64), node, values, values, limit, limit, node.copy(), node.copy())
    Queues(np.ones(1, bool), 1, 1).force(0, False)


@cache
def _warm_estimator(spec: type[BaseSpec]) -> None:
    spec.estimator_class().warm_up()


def warm(spec: type[BaseSpec]) -> None:
    """Make one kind of network ready to run. The first time on a machine this takes a while."""
    with _LOCKS[spec]:
        _warm_engine()
        _warm_estimator(spec)


@cache
def warming(spec: type[BaseSpec]) -> Future[None]:
    """`warm`, once, in a thread of its own, so that those who wait for it hold no worker thread."""
    return _THREADS.submit(warm, spec)


def warm_all() -> None:
    for spec in KINDS.values():
        warm(spec)
