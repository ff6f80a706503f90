"""The server's disk budget. Each network bounds its own record; past the budget, the largest records give way."""

import asyncio
import logging
from collections.abc import Collection, Mapping
from contextlib import suppress

from sensorfit.protocol.errors import SensorfitError, Unavailable
from sensorfit_service.runtime.runner import Runner
from sensorfit_service.store import Store

CHECK_SECONDS = 0.25
KEPT_SHARE = 0.9
"""Of what is allowed, so that the next trim is not due at once."""
READINGS = "readings-"
"""The pages whose loss is a gap in the answers, and nothing worse."""

logger = logging.getLogger("sensorfit")


def fair_share(sizes: Collection[int], total: float) -> int:
    """The largest bound on each size under which they add up to no more than `total` (max-min fairness)."""
    for count, size in zip(range(len(sizes), 0, -1), sorted(sizes), strict=True):
        if size * count > total:
            return max(0, int(total / count))
        total -= size
    return max(sizes, default=0)


async def keep_within(budget_bytes: int, store: Store, runners: Mapping[str, Runner]) -> None:
    """Runs until it is cancelled."""
    warned = None
    while True:
        await asyncio.sleep(CHECK_SECONDS)
        with suppress(Unavailable):
            if (cause := await _make_room(budget_bytes, store, runners)) and cause != warned:
                logger.warning("%s, so the largest records lose their oldest part", warned := cause)


async def _make_room(budget_bytes: int, store: Store, runners: Mapping[str, Runner]) -> str | None:
    """Why records had to give way, if they did."""
    sizes = {runner: runner.engine.record.size for runner in runners.values() if runner.journal.stored}
    if not (used := sum(sizes.values())) or used <= (allowed := min(budget_bytes, used + await store.room())):
        return None
    share = fair_share(sizes.values(), KEPT_SHARE * allowed)
    for runner, size in sizes.items():
        if size > share:
            await _trim(runner, share, store)
    return "--disk-mib is reached" if allowed == budget_bytes else "the disk is nearly full"


async def _trim(runner: Runner, most_bytes: int, store: Store) -> None:
    with suppress(SensorfitError):
        if await runner.trim(most_bytes):
            return
    if await store.room() < 0:  # too full even to log that pages go
        readings = [key for key in runner.journal.stored if key.startswith(READINGS)]
        readings.sort(key=lambda key: (len(key), key))
        await runner.journal.drop_pages(set(readings[: len(readings) // 4 + 1]))
