"""Air sensors that leave a reference station for the field, where one sticks and one goes silent."""

import asyncio
import itertools
import time
from typing import Any

import numpy as np

from sensorfit.client import AsyncNetwork
from sensorfit_kernels.estimator import Floats

HOUR_MS = 3_600_000
STATION_HOURS = 14 * 24
REFERENCE_HOURS = 2
"""A reference is the mean over so long."""

NODES = ("bakery", "bridge", "depot", "harbour", "library", "market", "park", "ring-road", "school", "town-hall")
SPEC: dict[str, Any] = {"kind": "pooled", "nodes": list(NODES), "features": ["pm", "rh", "temp"], "unit": "µg/m³"}

CYCLE_HOURS = 380
STUCK, STUCK_HOURS = "depot", range(110, 270)
SILENT, SILENT_HOURS = "park", range(170, 330)
"""In each cycle, these nodes fail for these hours, and are then mended."""


class Town:
    """Hourly air that all sensors breathe. Each reads it with its own gain and offset, and too high in the damp."""

    def __init__(self, seed: int = 0) -> None:
        self._random = np.random.default_rng(seed)
        self._gain, self._offset = self._random.normal([[1.9], [3.0]], [[0.2], [0.6]], (2, len(NODES)))
        self._weather = np.zeros(3)
        self._hour = 0

    def next_hour(self) -> tuple[float, Floats]:
        """The true PM2.5, and each node's pm, rh and temp."""
        self._hour += 1
        self._weather = 0.96 * self._weather + 0.28 * self._random.standard_normal(3)
        smog, damp, warmth = self._weather
        day = np.sin(2 * np.pi * self._hour / 24)
        pm, rh, temp = 12 * np.exp(0.4 * smog + 0.12 * day), 60 + 7 * damp - 8 * day, 15 + 3 * warmth + 4 * day
        read = [self._gain * pm + self._offset + 0.12 * (rh - 60), np.full(len(NODES), rh), np.full(len(NODES), temp)]
        return float(pm + self._random.normal(0, 0.6)), self._random.normal(np.transpose(read), [0.8, 1.0, 0.3])


async def play_field(network: AsyncNetwork, hours_per_second: float) -> None:
    """Two weeks of labelled samples, and then readings and references for ever, at pace from the first fault."""
    town = Town()
    first = (time.time_ns() // 10**6 // HOUR_MS - 365 * 24) * HOUR_MS
    async with network.stream() as stream:
        d, x = map(np.array, zip(*(town.next_hour() for _ in range(STATION_HOURS)), strict=True))
        await stream.send_rounds(np.tile(d[:, None], len(NODES)), x, ticks=first + HOUR_MS * np.arange(STATION_HOURS))
        stuck, recent, pm = NODES.index(STUCK), [], 0.0
        for hour in itertools.count():
            tick = first + (STATION_HOURS + hour) * HOUR_MS
            reference, readings = town.next_hour()
            pm = readings[stuck, 0] = pm if hour % CYCLE_HOURS in STUCK_HOURS else readings[stuck, 0]
            heard = [k for k, node in enumerate(NODES) if node != SILENT or hour % CYCLE_HOURS not in SILENT_HOURS]
            await stream.send_rounds(None, readings[None, heard], ticks=[tick], nodes=[NODES[k] for k in heard])
            recent.append(reference)
            if len(recent) == REFERENCE_HOURS:
                await stream.send_reference(tick - (len(recent) - 1) * HOUR_MS, tick + HOUR_MS, float(np.mean(recent)))
                recent.clear()
            await stream.wait()
            await asyncio.sleep(1 / hours_per_second if hour >= STUCK_HOURS.start else 0)
