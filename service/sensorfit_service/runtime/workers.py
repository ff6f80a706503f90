"""Where the networks' work runs: on the event loop if it is brief, and otherwise in a thread, by turns."""

import asyncio
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

CORES = os.cpu_count() or 1
SLICE_SECONDS = 0.01
STALL_SECONDS = 0.05
REST_PER_STALL = 100


class Threads:
    """Shared by all networks.

    Few jobs hold a turn at once, since more would spend a third of their time passing the GIL around. A turn lasts one
    slice. A longer job then goes on beside the next, and the operating system shares the cores between them.
    """

    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(CORES + 1)
        self._pool = ThreadPoolExecutor(8 * CORES + 8, thread_name_prefix="worker")

    async def run(self, work: Callable[[], T]) -> T:
        loop = asyncio.get_running_loop()
        async with self._turns:
            job, over = loop.run_in_executor(self._pool, work), asyncio.Event()
            job.add_done_callback(lambda _: over.set())
            timer = loop.call_later(SLICE_SECONDS, over.set)
            await over.wait()
            timer.cancel()
        return await job


class Worker:
    """If work that looked brief stalls the loop, as a refit may, this worker gives all to threads for a while."""

    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._rests_until = 0.0

    def stays(self, brief: bool) -> bool:
        """Whether such work would run on the loop, and so end before anything else begins."""
        return brief and time.monotonic() >= self._rests_until

    async def run(self, work: Callable[[], T], brief: bool = False) -> T:
        if not self.stays(brief):
            return await self._threads.run(work)
        started, result = time.thread_time(), work()
        if (seconds := time.thread_time() - started) > STALL_SECONDS:
            self._rests_until = time.monotonic() + REST_PER_STALL * seconds
        return result
