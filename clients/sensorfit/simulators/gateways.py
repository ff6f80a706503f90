"""Gateways that play a scene to a server, each over a socket of its own."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass

import numpy as np

from sensorfit.client import RETRY_SECONDS, AsyncNetwork
from sensorfit.protocol.errors import SensorfitError
from sensorfit.simulators.scenes import Scene
from sensorfit.transport import Backoff

_BURST_SECONDS = 0.1
_MAX_BURST_SAMPLES = 30_000


@dataclass(frozen=True)
class Schedule:
    rate: float
    """Rounds a second, or 0 for as many as the server takes."""
    rounds: int | None = None
    """When to stop."""
    change_every: int | None = None
    """Rounds between abrupt changes of the truth."""
    backlog: int = 0
    """Rounds that are due at the start."""


async def play(
    network: AsyncNetwork,
    scene: Scene,
    schedule: Schedule,
    gateways: int = 1,
    advanced: Callable[[int], None] = lambda rounds: None,
) -> None:
    """Send ticked bursts and keep the server's truth current. `advanced` hears how many rounds are acked so far."""
    names = scene.spec["nodes"]
    count = min(gateways, len(names))
    shares = [slice(gateway, None, count) for gateway in range(count)]
    largest = max(1, _MAX_BURST_SAMPLES // len(names))
    burst = int(np.clip(schedule.rate * _BURST_SECONDS, 1, largest)) if schedule.rate else largest

    async def tell_truth() -> None:
        await _persistently(lambda: network.set_truth(scene.truth()))

    async with AsyncExitStack() as stack:
        streams = [await stack.enter_async_context(network.stream()) for _ in shares]
        await tell_truth()
        done, due = 0, time.monotonic()
        while done != schedule.rounds:
            stop = done + (min(largest, schedule.backlog - done) if done < schedule.backlog else burst)
            if schedule.change_every:
                if done and done % schedule.change_every == 0:
                    scene.change()
                    await tell_truth()
                stop = min(stop, (done // schedule.change_every + 1) * schedule.change_every)
            stop = min(stop, schedule.rounds or stop)
            if (links := scene.live_links()) is not None:
                await _persistently(lambda: network.update(links=links))
            d, x = scene.take(stop - done)
            for stream, share in zip(streams, shares, strict=True):
                await stream.send_rounds(d[:, share], x[:, share], ticks=np.arange(done, stop), nodes=names[share])
            for stream in streams:
                await stream.wait()
            if scene.drifts:
                await tell_truth()
            advanced(stop)
            if schedule.rate and stop > schedule.backlog:
                # After an outage the pace resumes, and does not rush to make up for it.
                due = max(due + (stop - done) / schedule.rate, time.monotonic() - 1)
                await asyncio.sleep(due - time.monotonic())
            done = stop


async def _persistently(request: Callable[[], Awaitable[None]]) -> None:
    """Outlast a restart of the server, as the streams do."""
    backoff = Backoff(RETRY_SECONDS)
    while True:
        try:
            return await request()
        except SensorfitError as error:
            await backoff.after(error)
