"""What takes several messages: values that are published apart, and the spans that a reference's values cover."""

import math
from typing import Any

from sensorfit.bridges.readings import EVERY_NODE, Reading
from sensorfit.bridges.state import State
from sensorfit.bridges.tally import Tally
from sensorfit.protocol.specs.base import Layout
from sensorfit.tables.selection import Stamp

MAX_PARTS = 1_000_000
"""A waiting value goes when this many newer ones have come."""


def fields_of(layout: Layout, node: str) -> list[str]:
    return [*(f"x {name}" for name in layout.node_x.get(node, layout.x)), *(f"d {name}" for name in layout.d)]


class Merger:
    """Collects a node's values until it has one of each. `d` is among them only if it is `needed`."""

    def __init__(self, state: State, seconds: float, d_needed: bool, tally: Tally) -> None:
        self._db, self._span, self._d_needed, self._tally = state.db, round(seconds * 1000), d_needed, tally

    def add(self, part: Reading, layout: Layout) -> Reading | None:
        node, tick = part.node, part.tick
        stale = self._db.execute("DELETE FROM parts WHERE node = ? AND abs(tick - ?) > ?", [node, tick, self._span])
        if stale.rowcount:
            self._tally.trouble("dropped values whose node did not publish the others within --merge", node)
        values = dict(zip(fields_of(layout, node), part.x + part.d, strict=False))
        given = [(node, field, tick, value) for field, value in values.items() if not math.isnan(value)]
        self._db.executemany("REPLACE INTO parts VALUES (?, ?, ?, ?)", given)
        known = dict(self._db.execute("SELECT field, value FROM parts WHERE node = ?", [node]))
        whole = [known.get(field, math.nan) for field in values]
        x, d = whole[: len(part.x)], whole[len(part.x) :]
        if any(map(math.isnan, whole if self._d_needed else x)):
            return None
        self._db.execute("DELETE FROM parts WHERE node = ?", [node])
        return Reading(node, tick, x, d)

    def trim(self) -> None:
        self._db.execute("DELETE FROM parts WHERE rowid <= (SELECT max(rowid) FROM parts) - ?", [MAX_PARTS])


class Spans:
    """Makes the server's references of an instrument's values.

    A value without a time ends its span by arriving, and starts no earlier than the one before it ended. A backlog
    arrives all at once, so `after_references` keeps its order in the ticks.
    """

    def __init__(self, state: State, seconds: float, stamp: Stamp, timed: bool) -> None:
        self._state, self._length, self._timed = state, max(1, round(seconds * 1000)), timed
        self._lead = {"start": 0, "middle": self._length // 2, "end": self._length - 1}[stamp]
        self._stops: dict[str, int] = state.get("stops", {})
        self._latest = max(self._stops.values(), default=0)

    def after_references(self, arrived: int) -> int:
        return max(arrived, self._latest)

    def reference(self, value: Reading) -> dict[str, Any]:
        node, tick, _, (d,) = value
        start = tick - self._lead
        stop = start + self._length
        if not self._timed:
            start = max(start, self._stops.get(node, 0), self._stops.get(EVERY_NODE, 0))
            self._stops[node] = self._latest = stop = max(stop, self._latest + 1)
            self._state.put("stops", self._stops)
        return reference(node, start, stop, d)


def reference(node: str, start: int, stop: int, d: float) -> dict[str, Any]:
    return {"from": start, "to": stop, "d": d} | ({} if node == EVERY_NODE else {"nodes": [node]})
