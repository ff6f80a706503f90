"""The interpreter's settings for a command that imports large libraries, streams through files once, and ends."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def tuned_for_one_pass() -> Iterator[None]:
    thresholds, interval = gc.get_threshold(), sys.getswitchinterval()
    gc.set_threshold(500_000)  # imports make many objects and no garbage
    sys.setswitchinterval(0.0002)  # they also hold the GIL, which the reading threads need often and briefly
    bytes(30 * 2**20)  # once glibc has freed this much at once, it reuses blocks of text instead of mapping each anew
    try:
        yield
    finally:
        gc.freeze()  # spares a last pass over all objects at exit
        gc.set_threshold(*thresholds)
        sys.setswitchinterval(interval)
