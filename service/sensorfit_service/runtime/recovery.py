"""A network as its store has it: the snapshot, and then the log.

An entry that raises fails the network. One that takes the whole process down is found with the log's note: a
replay that did not finish is followed by one that notes each entry before applying it, and an entry that is noted
twice and never passed fails the network too. Either way the log is kept, until an admin skips the entry.
"""

import asyncio
import logging
from contextlib import suppress
from dataclasses import replace

import msgspec

from sensorfit.protocol.errors import NetworkFailed, Unavailable
from sensorfit_service.engine.entries import Admitted, decode_entry
from sensorfit_service.engine.network import Engine
from sensorfit_service.engine.records import DamagedRecord, record_id
from sensorfit_service.runtime.warming import warming
from sensorfit_service.store import Fenced, Log

ATTEMPTS = 2

logger = logging.getLogger("sensorfit")


class _Note(msgspec.Struct):
    skipped: list[str] = []
    replaying: bool = False
    suspect: str = ""
    attempts: int = 0


async def last_snapshot(name: str, log: Log) -> Engine:
    try:
        return await asyncio.to_thread(Engine.restore, name, await log.snapshot())
    except DamagedRecord as error:
        logger.error("the snapshot of network %r cannot be read: %s", name, error)
        raise NetworkFailed(
            f"the snapshot of network {name!r} cannot be read: {error}; delete the network and import a backup"
        ) from None


def failure(name: str, record: bytes, cause: Exception) -> NetworkFailed:
    logger.error("network %r failed on log entry %s, and refuses writes", name, record_id(record), exc_info=cause)
    return NetworkFailed(
        f"network {name!r} failed on an entry of its log ({cause}). It serves its last snapshot and refuses writes "
        f"until an admin skips the entry with POST /v1/networks/{name}/skip",
        entry=record_id(record),
    )


async def recover(name: str, log: Log, skip: str | None = None) -> tuple[Engine, NetworkFailed | None]:
    """The engine after the whole log or, if an entry cannot be applied, at the snapshot and with the reason."""
    engine = await last_snapshot(name, log)
    await asyncio.shield(asyncio.wrap_future(warming(engine.spec.kind)))
    stored = await log.note()
    before = msgspec.json.decode(stored, type=_Note) if stored else _Note()
    note = _Note([*before.skipped, skip] if skip else before.skipped, True, before.suspect, before.attempts)
    noting = before.replaying and not before.suspect  # entries before a suspect have been passed already
    replayed = 0
    async for record in log.entries():
        entry_id = record_id(record)
        attempts = before.attempts if entry_id == before.suspect and entry_id != skip else 0
        if attempts >= ATTEMPTS:
            return await last_snapshot(name, log), failure(name, record, RuntimeError("it ends the process"))
        if noting := noting or entry_id == before.suspect:
            note.suspect, note.attempts = entry_id, attempts + 1
        if noting or not replayed:
            await _keep(log, note)
        try:
            await asyncio.to_thread(_replay, engine, record, entry_id in note.skipped)
        except Exception as error:
            await _keep(log, _Note(note.skipped))
            return await last_snapshot(name, log), failure(name, record, error)
        if noting:  # a replay that is cut short from outside must not count against an entry that has passed
            note.suspect, note.attempts = "", 0
            await _keep(log, note)
        replayed += 1
    if replayed:
        logger.info("network %r: replayed %d log entries", name, replayed)
        try:
            await log.compact(await asyncio.to_thread(engine.snapshot))
        except Fenced:
            raise
        except Unavailable:  # on a full disk, reads are still served
            await _keep(log, _Note(note.skipped))
            return engine, None
    if replayed or stored:
        await _keep(log, None)
    return engine, None


def _replay(engine: Engine, record: bytes, skipped: bool) -> None:
    if not skipped:
        engine.apply(decode_entry(record), 0)
        return
    with suppress(DamagedRecord):
        entry = decode_entry(record)
        if isinstance(entry, Admitted):  # later entries count on its new nodes and its sequence numbers
            empty = {column: getattr(entry, column)[:0] for column in ("ids", "message_ends", "node", "tick", "x", "d")}
            engine.apply(replace(entry, **empty), 0)


async def _keep(log: Log, note: _Note | None) -> None:
    with suppress(Unavailable):  # a full disk must not stop a recovery
        await log.set_note(msgspec.json.encode(note).decode() if note else "")
