"""A network as its store has it: the snapshot, and then the log."""

import asyncio
import logging

from sensorfit.protocol.errors import NetworkFailed
from sensorfit_service.engine.entries import decode_entry
from sensorfit_service.engine.network import Engine
from sensorfit_service.engine.records import DamagedRecord
from sensorfit_service.store import Log, StoreError

logger = logging.getLogger("sensorfit")


async def last_snapshot(name: str, log: Log) -> Engine:
    try:
        return await asyncio.to_thread(Engine.restore, name, await log.snapshot())
    except DamagedRecord as error:
        raise StoreError(f"the snapshot of network {name!r} cannot be read: {error}") from None


def failure(name: str, error: Exception) -> NetworkFailed:
    logger.error("network %r failed, and refuses writes", name, exc_info=error)
    return NetworkFailed(f"network {name!r} failed on an entry of its log ({error!r}), and serves its last snapshot")


async def recover(name: str, log: Log) -> tuple[Engine, NetworkFailed | None]:
    """The engine after the whole log or, if an entry cannot be applied, at the snapshot and with the reason."""
    engine = await last_snapshot(name, log)
    replayed = 0
    async for record in log.entries():
        try:
            await asyncio.to_thread(engine.apply, decode_entry(record), 0)
        except Exception as error:
            return await last_snapshot(name, log), failure(name, error)
        replayed += 1
    if replayed:
        logger.info("network %r: replayed %d log entries", name, replayed)
        await log.compact(await asyncio.to_thread(engine.snapshot))
    return engine, None
