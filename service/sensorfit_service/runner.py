"""The single writer of a network: admit, log, ack, apply, publish.

One task takes turns at messages, forced rounds and requests, so the engine needs no lock. All work on it runs in
a thread, and the event loop only moves bytes.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from sensorfit.protocol.decoding import Payload
from sensorfit.protocol.errors import NetworkFailed, Overloaded, SensorfitError, Unavailable
from sensorfit.protocol.messages import Ack
from sensorfit_service.budget import Budget
from sensorfit_service.engine.admission import Answer
from sensorfit_service.engine.entries import Changed, Entry, encode_entry
from sensorfit_service.engine.network import Engine
from sensorfit_service.engine.reports import render_outputs
from sensorfit_service.fanout import Fanout
from sensorfit_service.inbox import Inbox, Reply
from sensorfit_service.instruments import COMMIT_SECONDS, STORE_FAILURES, count_group
from sensorfit_service.recovery import failure, last_snapshot
from sensorfit_service.store import Fenced, Log

T = TypeVar("T")

MAX_REQUESTS = 4096
LOG_BYTES = 32 * 2**20
REPLAY_SECONDS = 1.0
"""A snapshot replaces the log when that is this large, or would take this long to replay."""
LOG_PER_SNAPSHOT = 8
"""A large network waits until its log is this many times its snapshot, so that those stay a small part of its work."""
RETRY_SECONDS = 0.5

logger = logging.getLogger("sensorfit")


class Runner:
    def __init__(self, engine: Engine, log: Log, budget: Budget, failed: NetworkFailed | None = None) -> None:
        self.engine = engine
        """Only its name and spec may be read directly; the rest goes through `read`."""
        self.failed = failed
        self.inbox = Inbox()
        self.fanout = Fanout()
        self.accepted = self.rejected = 0
        """Samples since this runner started."""
        self._log, self._budget = log, budget
        self._requests: deque[tuple[Callable[[], Awaitable[Any]], asyncio.Future[Any]]] = deque()
        self._wake = asyncio.Event()
        self._closing: SensorfitError | None = None
        self._log_bytes, self._replay_seconds, self._snapshot_bytes, self._snapshot_seconds = 0, 0.0, 0, 0.0
        self._claim_memory()
        engine.time_waits(time.monotonic())
        self.task = asyncio.create_task(self._run(), name=f"network {engine.name}")

    def submit(self, payload: Payload, reply: Reply) -> None:
        """Queue a message, whose answer is given to `reply` in its turn. The caller heeds `inbox.full`."""
        if self._closing:
            raise self._closing.with_traceback(None)
        self.inbox.put(payload, reply)
        self._wake.set()

    async def read(self, look: Callable[[Engine], T]) -> T:
        """Run `look` on the engine once all that was acked is applied."""
        return await self._request(lambda: asyncio.to_thread(look, self.engine))

    async def write(self, plan: Callable[[Engine], Entry | None]) -> None:
        """Log and apply the entry that `plan` makes of the engine."""

        async def work() -> None:
            if entry := await asyncio.to_thread(plan, self.engine):
                record = await asyncio.to_thread(encode_entry, entry)
                await self._append(record)
                await self._apply(entry, record)

        await self._request(work)

    async def close(self, reason: SensorfitError, *, delete: bool = False) -> None:
        """Take nothing more and finish what was taken, then leave a snapshot or delete the network."""

        async def erase() -> None:
            await self._log.delete()
            self._stop(reason)

        if delete:
            await self._request(erase)
        self._closing = self._closing or reason
        self._wake.set()
        await asyncio.shield(self.task)

    async def _request(self, work: Callable[[], Awaitable[T]]) -> T:
        if self._closing:
            raise self._closing.with_traceback(None)
        if len(self._requests) >= MAX_REQUESTS:
            raise Overloaded(f"{MAX_REQUESTS} requests wait for network {self.engine.name!r}; try again shortly")
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._requests.append((work, done))
        self._wake.set()
        return await done

    async def _run(self) -> None:
        try:
            while self.inbox.size or self._requests or not self._closing:
                if not self.inbox.size and not self._requests:
                    await self._sleep()
                now = time.monotonic()  # a wait does not run out on a sample that is already in the inbox
                await self._ingest()
                await self._force(now)
                await self._serve_requests()
                large = self._log_bytes > max(LOG_BYTES, LOG_PER_SNAPSHOT * self._snapshot_bytes)
                if large or self._replay_seconds > max(REPLAY_SECONDS, LOG_PER_SNAPSHOT * self._snapshot_seconds):
                    await self._compact()
            await self._compact()
        except Fenced as error:
            logger.warning("network %r: %s", self.engine.name, error)
            self._stop(error)
        except Exception as error:
            logger.exception("network %r stopped", self.engine.name)
            self._stop(Unavailable(f"network {self.engine.name!r} stopped ({error}); try again"))
        finally:
            self._budget.release(self.engine.name)
            self.fanout.close(self._closing or Unavailable("the server is stopping"))

    async def _sleep(self) -> None:
        self._wake.clear()
        deadline = None if self.failed else self.engine.deadline()
        loop = asyncio.get_running_loop()
        # uvloop's timers count whole milliseconds, and may fire up to one early.
        timer = loop.call_later(deadline - time.monotonic() + 0.001, self._wake.set) if deadline is not None else None
        await self._wake.wait()
        if timer:
            timer.cancel()

    async def _ingest(self) -> None:
        if not self.inbox.size:
            return
        if self.failed:  # its snapshot cannot tell a resend from a gap
            self.inbox.answer([self.failed] * len(self.inbox.group()))
            return
        entry, record, answers = await asyncio.to_thread(self._admit, self.inbox.group())
        try:
            if entry:
                await self._append(record)
        except SensorfitError as error:
            entry = None
            answers = [type(error)(str(error), seq=a.seq) if isinstance(a, Ack) else a for a in answers]
        self._count(answers)
        self.inbox.answer(answers)
        if isinstance(self._closing, Fenced):
            self._stop(self._closing)
        elif entry:
            with suppress(NetworkFailed):
                await self._apply(entry, record)

    def _count(self, answers: list[Answer]) -> None:
        acks = [answer for answer in answers if isinstance(answer, Ack)]
        new = [ack for ack in acks if not ack.duplicate]
        accepted, rejected = sum([ack.accepted for ack in new]), sum([len(ack.rejected) for ack in new])
        self.accepted += accepted
        self.rejected += rejected
        count_group(accepted, rejected, len(new), len(acks) - len(new), len(answers) - len(acks))

    def _admit(self, payloads: list[Payload]) -> tuple[Entry | None, bytes, list[Answer]]:
        entry, answers = self.engine.admit(payloads, self._most_nodes)
        return entry, encode_entry(entry) if entry else b"", answers

    async def _force(self, now: float) -> None:
        if not self.failed and not self._closing and (forced := self.engine.due(now)):
            try:
                await self._append(record := encode_entry(forced))
                await self._apply(forced, record)
            except SensorfitError:
                await asyncio.sleep(RETRY_SECONDS)

    async def _serve_requests(self) -> None:
        for _ in range(len(self._requests)):
            if isinstance(self._closing, Fenced):
                self._stop(self._closing)
            if not self._requests:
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

    async def _append(self, record: bytes) -> None:
        if self.failed:
            raise self.failed.with_traceback(None)
        try:
            with COMMIT_SECONDS.time():
                await self._log.append(record)
        except Unavailable as error:
            STORE_FAILURES.inc()
            logger.warning("network %r: %s", self.engine.name, error)
            if isinstance(error, Fenced):
                self._closing, self._log_bytes = error, 0
            raise
        self._log_bytes += len(record)

    async def _apply(self, entry: Entry, record: bytes) -> None:
        def advance(wants_outputs: bool) -> list[tuple[int, str]]:
            started = time.thread_time()
            results = self.engine.apply(entry, time.monotonic(), wants_outputs)
            self._replay_seconds += time.thread_time() - started + 2e-4  # and reading an entry back
            return [message for outputs in results for message in render_outputs(self.engine.nodes, *outputs)]

        nodes = len(self.engine.nodes)
        try:
            messages = await asyncio.to_thread(advance, self.fanout.wants_outputs)
        except Exception as error:
            self.failed, self._log_bytes = failure(self.engine.name, record, error), 0
            self.engine = await last_snapshot(self.engine.name, self._log)
            raise self.failed from None
        if isinstance(entry, Changed) or len(self.engine.nodes) != nodes:
            self._claim_memory()
        self.fanout.publish(messages)

    async def _compact(self) -> None:
        if self._log_bytes:
            started = time.monotonic()
            snapshot = await asyncio.to_thread(self.engine.snapshot)
            try:
                await self._log.compact(snapshot)
            except Fenced:
                raise
            except Unavailable as error:
                logger.warning("network %r keeps its log: %s", self.engine.name, error)
            self._snapshot_bytes, self._snapshot_seconds = len(snapshot), time.monotonic() - started
        self._log_bytes, self._replay_seconds = 0, 0.0

    def _claim_memory(self) -> None:
        self._budget.claim(self.engine.name, self.engine.spec, len(self.engine.nodes))

    def _most_nodes(self) -> int:
        return self._budget.most_nodes(self.engine.name, self.engine.spec)

    def _stop(self, reason: SensorfitError) -> None:
        """End without another write, and give everyone who waits the reason."""
        self._closing, self._log_bytes = reason, 0
        while self.inbox.size:
            self.inbox.answer([reason] * len(self.inbox.group()))
        while self._requests:
            if not (done := self._requests.popleft()[1]).cancelled():
                done.set_exception(reason)
