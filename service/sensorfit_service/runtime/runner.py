"""The single writer of a network.

One task takes turns at messages, at what the clock makes due, and at requests, so the engine needs no lock.
"""

import asyncio
import gc
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from sensorfit.protocol.decoding import Payload
from sensorfit.protocol.errors import NetworkFailed, Overloaded, SensorfitError, Unavailable
from sensorfit_service.engine.entries import Entry, Trimmed
from sensorfit_service.engine.network import Engine
from sensorfit_service.runtime.budget import Budget
from sensorfit_service.runtime.inbox import Reply
from sensorfit_service.runtime.journal import Journal
from sensorfit_service.runtime.pipeline import Pipeline
from sensorfit_service.runtime.workers import Threads, Worker

T = TypeVar("T")

MAX_REQUESTS = 4096
RETRY_SECONDS = 0.5
REST_SECONDS = 0.2
REST_PER_RELEARNING = 2
"""Corrections gather for the longer of these, and are then learnt together."""
COLLECT_BYTES = 2**25
"""A network this large gives its memory back when it ends, and not when Python next looks for cycles."""

logger = logging.getLogger("sensorfit")


class Runner:
    def __init__(
        self, engine: Engine, journal: Journal, budget: Budget, threads: Threads, failed: NetworkFailed | None = None
    ) -> None:
        self.journal, self._budget, self._worker = journal, budget, Worker(threads)
        self._pipeline = pipeline = Pipeline(engine, journal, budget, threads)
        pipeline.failed = failed
        self.inbox, self.fanout, self.stretch = pipeline.inbox, pipeline.fanout, pipeline.stretch
        self._requests: deque[tuple[Callable[[], Awaitable[Any]], asyncio.Future[Any]]] = deque()
        self._closing: SensorfitError | None = None
        self._deleted = self._asleep = False
        self._relearning = asyncio.Lock()
        self._resting: asyncio.Task[None] | None = None
        self._rest_seconds = REST_SECONDS
        budget.settle(engine.name, engine.spec, len(engine.nodes))
        engine.start_waits(time.monotonic())
        self.task = asyncio.create_task(self._run(), name=f"network {engine.name}")

    @property
    def engine(self) -> Engine:
        """Only its name and spec may be read directly; the rest goes through `read`."""
        return self._pipeline.engine

    @property
    def failed(self) -> NetworkFailed | None:
        return self._pipeline.failed

    @property
    def accepted(self) -> int:
        return self._pipeline.counts.accepted

    @property
    def rejected(self) -> int:
        return self._pipeline.counts.rejected

    def submit(self, payload: Payload, reply: Reply) -> None:
        """Queue a message, whose answer is given to `reply` in its turn. The caller heeds `inbox.full`."""
        if self._closing:
            raise self._closing.with_traceback(None)
        self.inbox.put(payload, reply)
        self._pipeline.stirred.set()

    async def read(self, look: Callable[[Engine], T], brief: bool = False) -> T:
        """Run `look` once all that was acked is applied. It is `brief` if it does a little for each node, at most."""

        def is_brief() -> bool:
            return brief and self._pipeline.is_brief(16 * len(self.engine.nodes))

        if self._asleep and not self._closing and self._worker.stays(is_brief()):
            return await self._worker.run(partial(look, self.engine), brief=True)
        return await self._request(lambda: self._worker.run(partial(look, self.engine), is_brief()))

    async def write(self, plan: Callable[[Engine], Entry | None]) -> None:
        """Log and apply the entry that `plan` makes of the engine."""

        async def work() -> None:
            if not self.failed and (entry := await self._worker.run(partial(plan, self.engine))):
                await self._pipeline.commit(entry)
            if self.failed:
                raise self.failed.with_traceback(None)

        await self._request(work)

    async def relearn(self) -> None:
        """Return once every correction that was acked is learnt. Ingest goes on meanwhile."""
        async with self._relearning:
            with self.journal.reading_pages():
                if not self.failed and (job := await self.read(Engine.relearning, brief=True)):
                    started = time.monotonic()
                    with self._budget.doubled(self.engine.name):
                        entry = await self._worker.run(job.run)
                        await self.write(lambda _: entry)
                    self._rest_seconds = max(REST_SECONDS, REST_PER_RELEARNING * (time.monotonic() - started))

    async def trim(self, most_bytes: int) -> bool:
        """Give up the oldest of the record. False if the store cannot give back its room."""
        await self.write(lambda _: Trimmed(most_bytes))
        return await self._request(lambda: self.journal.compact(self.engine, urgent=True))

    async def close(self, reason: SensorfitError, *, delete: bool = False) -> None:
        """Take nothing more and finish what was taken, then leave a snapshot or delete the network."""

        async def erase() -> None:
            await self.journal.close()
            await self.journal.log.delete()
            self._closing, self._deleted = reason, True

        if delete:
            await self._request(erase)
        self._closing = self._closing or reason
        self._pipeline.stirred.set()
        await asyncio.shield(self.task)

    async def _request(self, work: Callable[[], Awaitable[T]]) -> T:
        if self._closing:
            raise self._closing.with_traceback(None)
        if len(self._requests) >= MAX_REQUESTS:
            raise Overloaded(f"{MAX_REQUESTS} requests wait for network {self.engine.name!r}; try again shortly")
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._requests.append((work, done))
        self._pipeline.stirred.set()
        return await done

    async def _run(self) -> None:
        try:
            while not self._stopped and (self.inbox.size or self._requests or not self._closing):
                self._notice_corrections()
                if not self.inbox.size and not self._requests:
                    await self._sleep()
                now = time.monotonic()  # a wait does not run out on a sample that is already in the inbox
                await self._pipeline.ingest(self._others_wait)
                await self._keep_time(now if self.inbox.size else time.monotonic())
                await self._serve_requests()
                if self.journal.long:
                    await self._compact(wait=False)
            await self._compact(wait=True)
        except Exception as error:
            logger.exception("network %r stopped", self.engine.name)
            self._closing = Unavailable(f"network {self.engine.name!r} stopped ({error}); try again")
        finally:
            reason = self.journal.fenced or self._pipeline.broken or self._closing
            self._end(reason or Unavailable("the server is stopping"))

    @property
    def _stopped(self) -> bool:
        return self._deleted or self.journal.fenced is not None or self._pipeline.broken is not None

    def _others_wait(self) -> bool:
        self._notice_corrections()
        return bool(self._requests or self.journal.long or self.engine.due(time.monotonic()))

    async def _sleep(self) -> None:
        stirred, deadline = self._pipeline.stirred, None if self.failed else self.engine.deadline()
        stirred.clear()
        loop = asyncio.get_running_loop()
        # uvloop's timers count whole milliseconds, and may fire up to one early.
        timer = loop.call_later(deadline - time.monotonic() + 0.001, stirred.set) if deadline is not None else None
        self._asleep = True
        await stirred.wait()
        self._asleep = False
        if timer:
            timer.cancel()

    async def _keep_time(self, now: float) -> None:
        if not self.failed and not self._closing and not self._stopped and (due := self.engine.due(now)):
            try:
                await self._pipeline.commit(due)
            except Unavailable:
                await asyncio.sleep(0 if self._stopped else RETRY_SECONDS)

    async def _serve_requests(self) -> None:
        for _ in range(len(self._requests)):
            if self._stopped:
                return
            work, done = self._requests.popleft()
            try:
                result = None if done.cancelled() else await work()
            except Exception as error:
                if not done.cancelled():
                    done.set_exception(error)
            else:
                if not done.cancelled():
                    done.set_result(result)

    def _notice_corrections(self) -> None:
        if not self._resting and not self.failed and self.engine.record.stale:
            self._resting = asyncio.create_task(self._relearn_after_a_rest())

    async def _relearn_after_a_rest(self) -> None:
        await asyncio.sleep(self._rest_seconds)
        try:
            with suppress(Unavailable):
                await self.relearn()
        except Exception:
            logger.exception("network %r could not learn its corrections", self.engine.name)
            self._rest_seconds *= 4
        self._resting = None
        self._pipeline.stirred.set()

    async def _compact(self, wait: bool) -> None:
        if not self._stopped and not self.failed:  # a failed network keeps its log
            await self.journal.compact(self.engine, wait=wait)
        elif wait:
            await self.journal.close()

    def _end(self, reason: SensorfitError) -> None:
        """Give the reason to everyone who still waits."""
        self._closing = reason
        if self._resting:
            self._resting.cancel()
        while self.inbox.size:
            self.inbox.answer([reason] * len(self.inbox.group()))
        for _, done in self._requests:
            if not done.cancelled():
                done.set_exception(reason)
        if self._budget.claimed(self.engine.name) > COLLECT_BYTES:
            asyncio.get_running_loop().call_later(0.01, gc.collect)  # once it is no longer listed
        self._budget.release(self.engine.name)
        self.fanout.close(reason)
