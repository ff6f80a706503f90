"""From a message's topic and payload to readings, by the user's mapping."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from re import Match
from typing import Any, NamedTuple

from sensorfit.bridges.payloads import Unusable, as_number, as_tick, documents, find
from sensorfit.bridges.tally import Tally
from sensorfit.bridges.topics import Pattern
from sensorfit.protocol.errors import BadRequest
from sensorfit.protocol.limits import MAX_NAME_LENGTH
from sensorfit.protocol.samples import listed
from sensorfit.protocol.specs.base import Layout

MAX_PAYLOAD_BYTES = 2**20
EVERY_NODE = ""
"""The node of a reference whose topic names none."""


class Reading(NamedTuple):
    node: str
    tick: int
    x: list[float]
    d: list[float]
    """Both hold NaN where the message gave no value. A reference has no `x`."""


@dataclass(frozen=True)
class Source:
    """Where the sensors publish, or the reference."""

    topics: Sequence[Pattern]
    node: str | None
    time: str | None


@dataclass(frozen=True)
class Mapping:
    sensors: Source
    reference: Source
    x: Sequence[str]
    """Each is `PATH` or `NAME=PATH`."""
    d: Sequence[str]
    missing: frozenset[float] = frozenset()
    zone: tzinfo | None = None

    def new_spec(self, kind: str) -> dict[str, Any]:
        return {"kind": kind, "features": list(_by_name(self.x))} | ({"shared": "all"} if kind == "diffusion" else {})


def _by_name(fields: Sequence[str]) -> dict[str, str]:
    paths = {field.partition("=")[0]: field.partition("=")[2] or field for field in fields}
    if len(paths) < len(fields):
        raise BadRequest(f"a name is given twice in {listed(fields)}")
    return paths


def _paths(option: str, fields: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """The path of each of the network's columns. One that the option leaves out is looked for under its own name."""
    given = _by_name(fields)
    if given.keys() <= set(names):
        return {name: given.get(name, name) for name in names}
    if len(given) == len(names) == 1:
        return dict(zip(names, given.values(), strict=True))
    unknown = next(name for name in given if name not in names)
    raise BadRequest(f"the network takes {listed(names) or 'none'}, not {unknown!r}; write {option} NAME=PATH")


class Reader:
    def __init__(self, mapping: Mapping, layout: Layout, tally: Tally) -> None:
        if mapping.reference.topics and not layout.labelled:
            raise BadRequest("--reference-topic averages readings to calibrate them; for iva, name signals with --d")
        self._mapping, self._layout, self._tally = mapping, layout, tally
        self._x = _paths("--x", mapping.x, layout.x)
        self._d = list(_paths("--d", mapping.d, layout.d).values())
        sources = (mapping.reference, mapping.sensors)  # the reference's topic may match the sensors' too
        self._topics = [(topic.match, source) for source in sources for topic in source.topics]
        self._ranges = list(zip(layout.low.tolist(), layout.high.tolist(), strict=True))

    def read(self, topic: str, payload: bytes, arrived: int, partial: bool) -> Iterator[Reading]:
        """The readings in a message, which may lack some of `x` if `partial`. What is unusable goes to the tally."""
        for match, source in self._topics:
            if named := match(topic):
                try:
                    if len(payload) > MAX_PAYLOAD_BYTES:
                        raise Unusable(f"it is larger than {MAX_PAYLOAD_BYTES:,} bytes")
                    readings = documents(payload)
                except Unusable as reason:
                    self._skip(reason, topic, payload)
                    return
                for document in readings:
                    try:
                        yield self._reading(source, named, document, arrived, partial)
                    except Unusable as reason:
                        self._skip(reason, topic, payload)
                return

    def _skip(self, reason: Unusable, topic: str, payload: bytes) -> None:
        self._tally.trouble(f"skipped a message because {reason}", (topic, payload[:400]))

    def _reading(self, source: Source, named: Match[str], document: Any, arrived: int, partial: bool) -> Reading:
        levels, is_reference = named.groupdict(), source is self._mapping.reference
        if "field" in levels:
            fields = {levels["field"]: document}
        else:
            fields = document if type(document) in (dict, list) else {"value": document}
        node = levels.get("node", EVERY_NODE if is_reference else named.string)
        if source.node:
            node = find(document, source.node)
            node = str(node) if type(node) is int else node
        if (source.node or "node" in levels or not is_reference) and not _is_name(node):
            raise Unusable(f"it does not name a node, in 1 to {MAX_NAME_LENGTH} characters")

        names = () if is_reference else self._layout.node_x.get(node, self._layout.x)
        x = [self._value(fields, self._x.get(name, name), column) for column, name in enumerate(names)]
        d_paths = self._d if is_reference or not self._mapping.reference.topics else []
        d = [self._value(fields, path, column) for column, path in enumerate(d_paths, len(self._layout.x))]
        if is_reference and math.isnan(d[0]):
            raise Unusable(f"the reference has no valid number at {self._d[0]!r}")
        if partial and all(map(math.isnan, x + d)):
            raise Unusable("it has no valid number for any --x or --d")
        if not partial and math.isnan(sum(x)):
            name = names[list(map(math.isnan, x)).index(True)]
            raise Unusable(f"it has no valid number at {self._x.get(name, name)!r}")
        return Reading(node, self._tick(document, source.time) if source.time else arrived, x, d)

    def _value(self, fields: Any, path: str, column: int) -> float:
        """The network's ranges are applied here too, since the server cannot see into a mean."""
        value, (low, high) = as_number(find(fields, path)), self._ranges[column]
        return value if low <= value <= high and value not in self._mapping.missing else math.nan

    def _tick(self, document: Any, path: str) -> int:
        tick, assumed = as_tick(find(document, path), self._mapping.zone)
        if assumed:
            self._tally.once("times that state no zone are taken as UTC", "if they are local, give --timezone")
        return tick


def _is_name(node: Any) -> bool:
    return type(node) is str and 0 < len(node) <= MAX_NAME_LENGTH and "\0" not in node
