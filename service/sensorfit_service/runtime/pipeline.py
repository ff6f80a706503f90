"""A message's way through its network: admit, store, apply.

    inbox ─▶ admit ─▶ store ─▶ apply ─▶ subscribers
                        └─▶ ack

Whatever waits in the inbox goes as one group. Under load each stage has a group of its own at the same time. A small
group takes the same way without leaving the event loop, or the writer's task.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from sensorfit.protocol.decoding import Payload
from sensorfit.protocol.errors import BadMessage, NetworkFailed, OverBudget, Unavailable
from sensorfit.protocol.messages import Ack
from sensorfit_service.engine.admission import Answer
from sensorfit_service.engine.entries import Admitted, Changed, Clocked, Entry, Forced, encode_entry
from sensorfit_service.engine.network import Engine
from sensorfit_service.engine.outputs import OutputsMessage
from sensorfit_service.runtime.budget import Budget, size_after
from sensorfit_service.runtime.fanout import Fanout
from sensorfit_service.runtime.inbox import Inbox
from sensorfit_service.runtime.instruments import Counts
from sensorfit_service.runtime.journal import Journal
from sensorfit_service.runtime.recovery import failure
from sensorfit_service.runtime.stretch import Stretch
from sensorfit_service.runtime.workers import Threads, Worker

BRIEF_BYTES = 2**15
BRIEF_VALUES = 2**13
BRIEF_STATE_BYTES = 2**26
"""Up to these sizes of messages, of samples and of the network, the work takes less time than handing it over."""
GROUP_SECONDS = 0.2
LEAST_GROUP_BYTES = 2**17
"""A slow kernel gets smaller groups, so that reads and a stop do not wait long behind those that are on their way."""

logger = logging.getLogger("sensorfit")


class _Group(NamedTuple):
    entry: Admitted | None
    record: bytes
    answers: list[Answer]


class Pipeline:
    def __init__(self, engine: Engine, journal: Journal, budget: Budget, threads: Threads) -> None:
        self.engine = engine
        self.failed: NetworkFailed | None = None
        self.broken: Unavailable | None = None
        """Why an entry was applied only in part, through no fault of its own. The network has to be loaded afresh."""
        self.inbox, self.fanout, self.counts = Inbox(), Fanout(), Counts()
        self.stretch = None if engine.admission.layout.labelled else Stretch()
        self.stirred = asyncio.Event()
        """Set when a message arrives, a group has been applied, or the runner is needed."""
        self._journal, self._budget = journal, budget
        self._worker, self._queueing, self._learning = (Worker(threads) for _ in range(3))
        self._applying: asyncio.Task[None] | None = None
        self._group_bytes: float = LEAST_GROUP_BYTES

    async def ingest(self, others_wait: Callable[[], bool]) -> None:
        """Take groups until the inbox is empty or others wait for the engine. It returns with every stage idle."""
        group, taking = None, True
        while group or taking:
            if not (group := group or await self._admit()):
                if not self._applying or self._applying.done():
                    break
                self.stirred.clear()
                await self.stirred.wait()
                continue
            if taking and len(self.inbox) > len(group.answers):
                storing = asyncio.create_task(self._store(group))
                following, stored = await self._admit(group), await storing
            else:
                following, stored = None, await self._store(group)
            await self._applied()
            if not stored or self.failed or self.broken:
                return  # `following` counted on this one, so its messages are admitted afresh
            taking = not others_wait()
            if group.entry:
                await self._begin_applying(group.entry, group.record)
            group = following
        await self._applied()

    async def commit(self, entry: Entry) -> None:
        """Store and apply an entry that no message made. The stages must be idle."""
        record = await self._worker.run(partial(encode_entry, entry), isinstance(entry, Forced | Clocked))
        if size := size_after(self.engine, entry):
            self._budget.claim(self.engine.name, *size)
        layout, recorded = self.engine.admission.layout, self.engine.record.size
        try:
            await self._journal.append(record)
            await self._begin_applying(entry, record)
            await self._applied()
        finally:
            if size:
                self._budget.settle(self.engine.name, self.engine.spec, len(self.engine.nodes))
        now = self.engine.admission.layout
        if self.stretch and (layout.x, layout.node_x) != (now.x, now.node_x):
            self.stretch.clear()  # or old columns would show under new names
        if self.engine.record.size < recorded and self._journal.stored and not isinstance(entry, Forced):
            self._journal.hasten()
        if self.broken:
            raise self.broken

    def is_brief(self, rows: int) -> bool:
        """Whether the engine is quick about so many samples or nodes."""
        values = rows * len(self.engine.admission.layout.x)
        return values <= BRIEF_VALUES and self._budget.claimed(self.engine.name) <= BRIEF_STATE_BYTES

    async def _admit(self, ahead: _Group | None = None) -> _Group | None:
        """The next group, if there is one that need not wait for the one `ahead` of it to be stored."""
        after, unanswered = (ahead.entry, len(ahead.answers)) if ahead else (None, 0)
        payloads = self.inbox.group(unanswered, self._group_bytes)
        if not payloads or self.broken or (after and not self.engine.admission.can_follow(after)):
            return None
        if self.failed:  # its snapshot cannot tell a resend from a gap
            return _Group(None, b"", [self.failed] * len(payloads))
        engine, brief = self.engine, sum(map(len, payloads)) <= BRIEF_BYTES
        while True:
            group = await self._worker.run(partial(self._check, payloads, after), brief)
            try:
                if group.entry and (size := size_after(engine, group.entry)):
                    self._budget.claim(engine.name, *size)
            except OverBudget:  # another network has taken the room meanwhile
                continue
            return group

    def _check(self, payloads: list[Payload], after: Admitted | None) -> _Group:
        engine = self.engine
        try:
            entry, answers = engine.admit(payloads, partial(self._budget.most_nodes, engine.name, engine.spec), after)
        except Exception as error:  # admitting changes nothing, so only the message at fault need suffer
            if len(payloads) > 1:
                return self._check(payloads[: len(payloads) // 2], after)
            logger.exception("network %r could not admit a message", engine.name)
            return _Group(None, b"", [BadMessage(f"the message could not be admitted: {error!r}")])
        return _Group(entry, encode_entry(entry) if entry else b"", answers)

    async def _store(self, group: _Group) -> bool:
        """Log a group and answer its messages. False if the store could not."""
        answers, stored = group.answers, True
        try:
            if group.entry:
                await self._journal.keep_up(self.engine)
                await self._journal.append(group.record)
        except Unavailable as error:
            answers, stored = [Unavailable(str(error), seq=a.seq) if isinstance(a, Ack) else a for a in answers], False
        self.counts.add(answers)
        self.inbox.answer(answers)
        return stored

    async def _begin_applying(self, entry: Entry, record: bytes) -> None:
        """Returns once admission knows of the entry, so that the next group can be admitted beside the kernel."""
        engine = self.engine
        try:
            if isinstance(entry, Admitted) and engine.admission.can_follow(entry):
                engine.enrol(entry)
            else:
                brief = not isinstance(entry, Changed) and len(record) <= BRIEF_BYTES
                await self._worker.run(partial(engine.enrol, entry), brief)
        except Exception as error:
            return await self._fail(record, error)
        rows, worker = len(entry.node) if isinstance(entry, Admitted) else 0, self._queueing
        if not isinstance(entry, Admitted) or entry.references or engine.queues.may_close(rows):
            rows, worker = rows + engine.queues.waiting, self._learning
        if worker.stays(self.is_brief(rows) and not engine.may_fetch(entry)):
            await asyncio.sleep(0)  # the acks go first
            await self._apply(entry, record, worker, brief=True)
        else:
            self._applying = asyncio.create_task(self._apply(entry, record, worker, brief=False))

    async def _apply(self, entry: Entry, record: bytes, worker: Worker, brief: bool) -> None:
        engine, stretch, subscribed = self.engine, self.stretch, self.fanout.wants_outputs

        def advance() -> list[OutputsMessage]:
            results = engine.advance(entry, time.monotonic(), subscribed or stretch is not None)
            if stretch:
                for outputs in results:
                    stretch.add(outputs, engine.nodes)
            return [message for outputs in results if subscribed for message in outputs.messages(engine.nodes)]

        try:
            self.fanout.publish(await worker.run(advance, brief))
            self._journal.replay_seconds += worker.seconds
            if isinstance(entry, Admitted):
                self._group_bytes = max(LEAST_GROUP_BYTES, len(record) * GROUP_SECONDS / max(worker.seconds, 1e-6))
            self._journal.save_pages(engine)
        except Exception as error:
            await self._fail(record, error)
        finally:
            self.stirred.set()

    async def _applied(self) -> None:
        applying, self._applying = self._applying, None
        if applying:
            await applying

    async def _fail(self, record: bytes, error: Exception) -> None:
        try:
            if isinstance(error, Unavailable):  # it could not read a page
                raise error
            self.failed = failure(self.engine.name, record, error)
            await self._journal.close()
            self.engine = await self._journal.last_snapshot()
        except Exception as cause:
            self.broken = Unavailable(f"network {self.engine.name!r} stopped ({cause}); try again")
