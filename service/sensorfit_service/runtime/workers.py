"""Where the networks' work runs: on the event loop if it is brief, and otherwise in a thread, by turns."""

import asyncio
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

T = TypeVar("T")

CORES = os.cpu_count() or 1
SLICE_SECONDS = 0.01
STALL_SECONDS = 0.05
"""More than this is too long to hold the loop, or to keep other jobs waiting."""
REST_PER_STALL = 100


class Threads:
    """Shared by all networks.

    Short jobs are mostly Python, and side by side would spend two thirds of their time passing the GIL around, so they
    go in single file. Long ones are mostly kernels, and several begin at once. When its turn is over a job goes on
    beside the next, and the operating system shares the cores between them.
    """

    def __init__(self) -> None:
        self._short, self._long = (asyncio.Semaphore(1), STALL_SECONDS), (asyncio.Semaphore(CORES + 1), SLICE_SECONDS)
        self._pool = ThreadPoolExecutor(8 * CORES + 8, thread_name_prefix="worker")

    async def run(self, work: Callable[[], T], long: bool = False) -> T:
        loop, (turns, seconds) = asyncio.get_running_loop(), self._long if long else self._short
        async with turns:
            job, over = loop.run_in_executor(self._pool, work), asyncio.Event()
            job.add_done_callback(lambda _: over.set())
            timer = loop.call_later(seconds, over.set)
            await over.wait()
            timer.cancel()
        return await job


class Worker:
    """It expects a job to take as long as its last.

    If work that looked brief stalls the loop, as a refit may, it gives all to threads for a while.
    """

    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._rests_until = 0.0
        self.seconds = 0.0
        """The CPU time of the last job."""

    def stays(self, brief: bool) -> bool:
        """Whether such work would run on the loop, and so end before anything else begins."""
        return brief and time.monotonic() >= self._rests_until

    async def run(self, work: Callable[[], T], brief: bool = False) -> T:
        if not self.stays(brief):
            result, self.seconds = await self._threads.run(partial(_timed, work), long=self.seconds > STALL_SECONDS)
            return result
        result, self.seconds = _timed(work)
        if self.seconds > STALL_SECONDS:
            self._rests_until = time.monotonic() + REST_PER_STALL * self.seconds
        return result


def _timed(work: Callable[[], T]) -> tuple[T, float]:
    started = time.thread_time()
    return work(), time.thread_time() - started
