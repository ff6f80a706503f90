"""Loading the kernels from the cache ahead of the first sample, once a child process has compiled them.

Code that was just compiled may round differently from the same code out of the cache, which would spoil a replay.
A child also leaves the GIL to the server, and lets kinds compile side by side.
"""

import os
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache

import numpy as np

from sensorfit.protocol.errors import SensorfitError
from sensorfit.protocol.specs import KINDS
from sensorfit_kernels.jit.caching import NotCached, only_cached, remove_unused
from sensorfit_service.engine.queues import Queues
from sensorfit_service.engine.screening import screen

_LOCKS = {kind: threading.Lock() for kind in KINDS}
_THREADS = ThreadPoolExecutor(len(KINDS), thread_name_prefix="warming")


class NotCompiled(SensorfitError):
    code, status = "not_compiled", 500


@cache
def _load(kind: str) -> None:
    ends, node, values, limit = np.array([1]), np.zeros(1, np.int64), np.zeros((1, 1)), np.zeros(2)
    screen(ends, np.zeros(1, np.uint64), node, values, values, limit, limit, node.copy(), node.copy())
    Queues(np.ones(1, bool), 1, 1).force(0, False)
    KINDS[kind].estimator_class().warm_up()


def warm(kind: str) -> None:
    """Make one kind of network ready to run. The first time on a machine this takes a while."""
    with _LOCKS[kind]:
        try:
            with suppress(NotCached), only_cached():
                return _load(kind)
            remove_unused()
            command = [sys.executable, "-P", "-m", __name__, kind]
            with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
                child.wait()
            _load(kind)  # compiles here after all, if the child failed or no cache is writable
        except Exception as error:
            raise NotCompiled(f"the kernels of {kind!r} cannot be compiled: {type(error).__name__}: {error}") from error


@cache
def warming(kind: str) -> Future[None]:
    """`warm`, once, in a thread of its own, so that those who wait for it hold no worker thread."""
    return _THREADS.submit(warm, kind)


def warm_all(at_once: int) -> None:
    with ThreadPoolExecutor(at_once) as threads:
        list(threads.map(warm, KINDS))


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _load(sys.argv[1])
