"""The single writer of a network: admit, log, ack, apply, publish.

One task takes turns at messages, forced rounds and requests, so the engine needs no lock. Work on it runs in a
thread, so the event loop does little but move bytes.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from sensorfit.protocol.decoding import Payload
from sensorfit.protocol.errors import BadMessage, NetworkFailed, Overloaded, SensorfitError, Unavailable
from sensorfit.protocol.messages import Ack
from sensorfit_service.engine.admission import Answer
from sensorfit_service.engine.entries import Admitted, Changed, Entry, encode_entry
from sensorfit_service.engine.network import Engine
from sensorfit_service.engine.outputs import OutputsMessage
from sensorfit_service.runtime.budget import Budget
from sensorfit_service.runtime.fanout import Fanout
from sensorfit_service.runtime.inbox import Inbox, Reply
from sensorfit_service.runtime.instruments import count_group
from sensorfit_service.runtime.journal import Journal
from sensorfit_service.runtime.recovery import failure, last_snapshot
from sensorfit_service.store import Log

T = TypeVar("T")

MAX_REQUESTS = 4096
RETRY_SECONDS = 0.5
SMALL_GROUP_BYTES = 4096
"""Admitting so little takes less time than handing it to a thread."""

logger = logging.getLogger("sensorfit")


class _Group(NamedTuple):
    """Messages that were admitted together."""

    entry: Admitted | None
    record: bytes
    answers: list[Answer]


class Runner:
    def __init__(self, engine: Engine, log: Log, budget: Budget, failed: NetworkFailed | None = None) -> None:
        self.engine = engine
        """Only its name and spec may be read directly; the rest goes through `read`."""
        self.failed = failed
        self.inbox = Inbox()
        self.fanout = Fanout()
        self.accepted = self.rejected = 0
        """Samples since this runner started."""
        self._journal, self._budget = Journal(engine.name, log), budget
        self._requests: deque[tuple[Callable[[], Awaitable[Any]], asyncio.Future[Any]]] = deque()
        self._wake = asyncio.Event()
        self._closing: SensorfitError | None = None
        self._deleted = False
        self._claim_memory()
        engine.start_waits(time.monotonic())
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
            if not self.failed and (entry := await asyncio.to_thread(plan, self.engine)):
                record = await asyncio.to_thread(encode_entry, entry)
                await self._journal.append(record)
                await self._apply(entry, record)
            if self.failed:
                raise self.failed.with_traceback(None)

        await self._request(work)

    async def close(self, reason: SensorfitError, *, delete: bool = False) -> None:
        """Take nothing more and finish what was taken, then leave a snapshot or delete the network."""

        async def erase() -> None:
            await self._journal.log.delete()
            self._closing, self._deleted = reason, True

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
            while not self._stopped and (self.inbox.size or self._requests or not self._closing):
                if not self.inbox.size and not self._requests:
                    await self._sleep()
                now = time.monotonic()  # a wait does not run out on a sample that is already in the inbox
                await self._ingest()
                await self._force(now)
                await self._serve_requests()
                if self._journal.long:
                    await self._compact()
            await self._compact()
        except Exception as error:
            logger.exception("network %r stopped", self.engine.name)
            self._closing = Unavailable(f"network {self.engine.name!r} stopped ({error}); try again")
        finally:
            self._end(self._journal.fenced or self._closing or Unavailable("the server is stopping"))

    @property
    def _stopped(self) -> bool:
        return self._deleted or self._journal.fenced is not None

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
        """Admit, log, ack and apply groups of messages, for as long as nothing else needs the engine.

        Under load three groups are on their way at once: one in the kernel, one in the store, and one being admitted.
        """
        if not self.inbox.size:
            return
        group = await self._admit_group()
        storing = asyncio.create_task(self._store(group))
        applying: asyncio.Task[None] | None = None
        others_wait = False
        while True:
            ahead = None
            if group.entry and not others_wait and self.engine.admission.can_follow(group.entry):
                skip = 0 if storing.done() else len(group.answers)
                ahead = await self._admit_group(group.entry, skip) if len(self.inbox) > skip else None
            stored = await storing
            if stored and ahead:
                storing = asyncio.create_task(self._store(ahead))
            if applying:
                await applying
            if not stored or not group.entry or self.failed:
                await storing
                return
            others_wait = bool(self._requests or self._journal.long or self.engine.due(time.monotonic()))
            if not ahead and (others_wait or not self.inbox.size):
                return await self._apply(group.entry, group.record)
            admissible = asyncio.Event()
            applying = asyncio.create_task(self._apply(group.entry, group.record, admissible))
            await admissible.wait()
            if not ahead:
                ahead = await self._admit_group()
                storing = asyncio.create_task(self._store(ahead))
            group = ahead

    async def _admit_group(self, after: Admitted | None = None, skip: int = 0) -> _Group:
        payloads = self.inbox.group(skip)
        if self.failed:  # its snapshot cannot tell a resend from a gap
            return _Group(None, b"", [self.failed] * len(payloads))
        admit = partial(self._admit, payloads, after)
        return admit() if self.inbox.size <= SMALL_GROUP_BYTES else await asyncio.to_thread(admit)

    async def _store(self, group: _Group) -> bool:
        """Log a group and answer its messages. False if the store could not."""
        answers, stored = group.answers, True
        try:
            if group.entry:
                await self._journal.append(group.record)
        except Unavailable as error:
            answers, stored = [Unavailable(str(error), seq=a.seq) if isinstance(a, Ack) else a for a in answers], False
        self._count(answers)
        self.inbox.answer(answers)
        return stored

    def _count(self, answers: list[Answer]) -> None:
        acks = [answer for answer in answers if isinstance(answer, Ack)]
        new = [ack for ack in acks if not ack.duplicate]
        accepted, rejected = sum([ack.accepted for ack in new]), sum([len(ack.rejected) for ack in new])
        self.accepted += accepted
        self.rejected += rejected
        count_group(accepted, rejected, len(new), len(acks) - len(new), len(answers) - len(acks))

    def _admit(self, payloads: list[Payload], after: Admitted | None) -> _Group:
        try:
            entry, answers = self.engine.admit(payloads, self._most_nodes, after)
        except Exception as error:  # admitting changes nothing, so only the message at fault need suffer
            if len(payloads) > 1:
                return self._admit(payloads[: len(payloads) // 2], after)
            logger.exception("network %r could not admit a message", self.engine.name)
            return _Group(None, b"", [BadMessage(f"the message could not be admitted: {error!r}")])
        return _Group(entry, encode_entry(entry) if entry else b"", answers)

    async def _force(self, now: float) -> None:
        if not self.failed and not self._closing and not self._stopped and (forced := self.engine.due(now)):
            try:
                await self._journal.append(record := encode_entry(forced))
            except Unavailable:
                await asyncio.sleep(0 if self._stopped else RETRY_SECONDS)
            else:
                await self._apply(forced, record)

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

    async def _apply(self, entry: Entry, record: bytes, admissible: asyncio.Event | None = None) -> None:
        loop, nodes, wants_outputs = asyncio.get_running_loop(), len(self.engine.nodes), self.fanout.wants_outputs

        def advance() -> list[OutputsMessage]:
            started = time.thread_time()
            recorded = partial(loop.call_soon_threadsafe, admissible.set) if admissible else None
            results = self.engine.apply(entry, time.monotonic(), wants_outputs, recorded)
            self._journal.replay_seconds += time.thread_time() - started
            return [message for outputs in results for message in outputs.messages(self.engine.nodes)]

        try:
            self.fanout.publish(await asyncio.to_thread(advance))
        except Exception as error:
            self.failed = failure(self.engine.name, record, error)
            self.engine = await last_snapshot(self.engine.name, self._journal.log)
        finally:
            if admissible:
                admissible.set()
        if isinstance(entry, Changed) or len(self.engine.nodes) != nodes:
            self._claim_memory()

    async def _compact(self) -> None:
        if not self._deleted and not self.failed:  # a failed network keeps its log
            await self._journal.compact(self.engine.snapshot)

    def _claim_memory(self) -> None:
        self._budget.claim(self.engine.name, self.engine.spec, len(self.engine.nodes))

    def _most_nodes(self) -> int:
        return self._budget.most_nodes(self.engine.name, self.engine.spec)

    def _end(self, reason: SensorfitError) -> None:
        """Give the reason to everyone who still waits."""
        self._closing = reason
        while self.inbox.size:
            self.inbox.answer([reason] * len(self.inbox.group()))
        for _, done in self._requests:
            if not done.cancelled():
                done.set_exception(reason)
        self._budget.release(self.engine.name)
        self.fanout.close(reason)
