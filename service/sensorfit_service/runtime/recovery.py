"""A network as its store has it: the snapshot, and then the log.

An entry that raises fails the network. One that takes the whole process down is found with the log's note: a replay
that crashed is followed by one that notes each entry before applying it, and an entry that is noted twice and never
passed fails the network too. Either way the log is kept, until an admin has the entry tried again or skipped.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from typing import TypeVar

import msgspec

from sensorfit.protocol.errors import NetworkFailed, OverBudget, Unavailable
from sensorfit.protocol.specs import BaseSpec
from sensorfit_service.engine.entries import decode_entry
from sensorfit_service.engine.network import Engine
from sensorfit_service.engine.records import DamagedRecord, record_id
from sensorfit_service.runtime.budget import size_after, size_of
from sensorfit_service.runtime.journal import Journal
from sensorfit_service.runtime.warming import warming
from sensorfit_service.store import Log

T = TypeVar("T")
Claim = Callable[[BaseSpec, int], None]

ATTEMPTS = 2
REPLAYS_AT_ONCE = 8

logger = logging.getLogger("sensorfit")


class _Note(msgspec.Struct):
    skipped: list[str] = []
    replaying: bool = False
    suspect: str = ""
    attempts: int = 0


def failure(name: str, record: bytes, cause: Exception) -> NetworkFailed:
    logger.error("network %r failed on log entry %s, and refuses writes", name, record_id(record), exc_info=cause)
    return NetworkFailed(
        f"network {name!r} failed on an entry of its log ({cause}). It serves its last snapshot and refuses writes "
        f"until an admin has the entry tried again with POST /v1/networks/{name}/retry, or given up with /skip",
        entry=record_id(record),
    )


async def pardon(log: Log, skip: str | None) -> None:
    """Forget the crashes that count against an entry, and perhaps give it up."""
    note = await _note(log)
    await log.set_note(msgspec.json.encode(_Note([*note.skipped, *filter(None, [skip])], replaying=True)).decode())


class Recovery:
    def __init__(self) -> None:
        self.stopping = asyncio.Event()
        """Once it is set, what waits here raises `Unavailable` at once."""
        self.interrupted = False
        """Whether it has left a thread running."""
        self._replays = asyncio.Semaphore(REPLAYS_AT_ONCE)
        self._alone = asyncio.Lock()

    async def kernels(self, kind: str) -> None:
        compiled = warming(kind)
        if not compiled.done():
            await self._unless_stopping(asyncio.wait([asyncio.wrap_future(compiled)]))
        if error := compiled.exception():
            raise NetworkFailed(f"the kernels of {kind!r} cannot be compiled: {error}")

    async def recover(self, journal: Journal, claim: Claim | None) -> tuple[Engine, NetworkFailed | None]:
        """The engine after the whole log or, if an entry cannot be applied, at the snapshot and with the reason."""
        engine = await journal.last_snapshot(claim and (lambda fields, _: claim(*size_of(fields))))
        await self.kernels(engine.spec.kind)
        journal.stored = await journal.log.pages.keys()
        before = await _note(journal.log)
        # After a crash, networks replay one at a time, so that another crash counts only against its cause.
        async with self._alone if before.replaying else nullcontext(), self._replays:
            failed = await self._replay(engine, journal, before, claim)
        if failed:
            del engine
            return await journal.last_snapshot(), failed
        return engine, None

    async def _replay(
        self, engine: Engine, journal: Journal, before: _Note, claim: Claim | None
    ) -> NetworkFailed | None:
        log, passed, replayed = journal.log, _Note(before.skipped), 0
        noting = before.replaying and not before.suspect  # entries before a suspect have been passed already
        async for record in log.entries():
            entry_id = record_id(record)
            attempts = before.attempts if entry_id == before.suspect else 0
            if attempts >= ATTEMPTS:
                return failure(engine.name, record, RuntimeError("it ends the process"))
            if noting := noting or entry_id == before.suspect:
                await _keep(log, _Note(before.skipped, True, entry_id, attempts + 1))
            elif not replayed:
                await _keep(log, _Note(before.skipped, True, before.suspect, before.attempts))
            try:
                if entry_id in before.skipped:
                    with suppress(DamagedRecord):
                        await asyncio.to_thread(engine.give_up, decode_entry(record))
                else:
                    entry = decode_entry(record)
                    if claim and (size := size_after(engine, entry)):
                        claim(*size)
                    await self._unless_stopping(asyncio.to_thread(engine.apply, entry, 0))
            except (Unavailable, OverBudget):  # a stop, the store or the budget: none counts against the entry
                await _keep(log, before)
                raise
            except Exception as error:
                await _keep(log, passed)
                return failure(engine.name, record, error)
            if noting:
                await _keep(log, before := _Note(before.skipped, True))
            journal.count(record)
            journal.save_pages(engine)
            with suppress(Unavailable):
                await journal.keep_up(engine)
            replayed += 1
        if replayed:
            logger.info("network %r: replayed %d log entries", engine.name, replayed)
        compacted = await journal.compact(engine)  # if not, as on a full disk, reads are still served
        if journal.fenced:
            raise journal.fenced
        if replayed or before != _Note():
            await _keep(log, _Note() if compacted else passed)
        return None

    async def _unless_stopping(self, work: Awaitable[T]) -> T:
        job, stop = asyncio.ensure_future(work), asyncio.ensure_future(self.stopping.wait())
        try:
            await asyncio.wait([job, stop], return_when=asyncio.FIRST_COMPLETED)
        finally:
            stop.cancel()
        if self.stopping.is_set():
            self.interrupted = True
            raise Unavailable("the server is stopping")
        return job.result()


async def _note(log: Log) -> _Note:
    return msgspec.json.decode(await log.note() or "{}", type=_Note)


async def _keep(log: Log, note: _Note) -> None:
    with suppress(Unavailable):  # a full disk must not stop a recovery
        await log.set_note(msgspec.json.encode(note).decode())
