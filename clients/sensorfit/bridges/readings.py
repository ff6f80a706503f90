"""From a message's topic and payload to readings, by the user's mapping."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from re import Match
from typing import Any, NamedTuple

from sensorfit.bridges.payloads import Unusable, as_number, documents, find
from sensorfit.bridges.tally import Tally
from sensorfit.bridges.topics import Pattern
from sensorfit.protocol.errors import BadRequest
from sensorfit.protocol.limits import MAX_NAME_LENGTH
from sensorfit.protocol.samples import listed
from sensorfit.protocol.specs.base import Layout
from sensorfit.protocol.specs.defaults import regression_spec
from sensorfit.protocol.times import parse_time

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

    def new_spec(self, kind: str | None) -> dict[str, Any]:
        return regression_spec(list(_by_name(self.x)), {"kind": kind})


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
        self._least_d, self._greatest_d = float(layout.low[-1]), float(layout.high[-1])

    def read(self, topic: str, payload: bytes, arrived: int, partial: bool) -> Iterator[Reading]:
        """The readings in a message, which may be mere parts if `partial`. What is unusable goes to the tally."""
        for reading in self._attempts(topic, payload, arrived, partial):
            if isinstance(reading, Unusable):
                self._tally.trouble(f"skipped a message because {reading}", (topic, payload[:400]))
            else:
                yield reading

    def misfit(
        self, topic: str, payload: bytes, partial: bool, whole: bool, nodes: Collection[str] | None
    ) -> str | None:
        """Why a message does not show the mapping to be right, or None for a `whole` reading of a known node.

        A reference shows nothing about the sensors' messages, so its cause is empty.
        """
        cause = "its topic matches no pattern"
        for reading in self._attempts(topic, payload, 0, partial):
            if isinstance(reading, Unusable):
                cause = str(reading)
            elif not reading.x:
                cause = ""
            elif whole and (lacking := self._lacking(reading.node, reading.x)):
                cause = lacking
            elif nodes is not None and reading.node not in nodes:
                cause = f"the network has no node {reading.node!r}"
            else:
                return None
        return cause

    def _attempts(self, topic: str, payload: bytes, arrived: int, partial: bool) -> Iterator[Reading | Unusable]:
        for match, source in self._topics:
            if named := match(topic):
                try:
                    if len(payload) > MAX_PAYLOAD_BYTES:
                        raise Unusable(f"it is larger than {MAX_PAYLOAD_BYTES:,} bytes")
                    readings = documents(payload)
                except Unusable as reason:
                    yield reason
                    return
                for document in readings:
                    try:
                        yield self._reading(source, named, document, arrived, partial)
                    except Unusable as reason:
                        yield reason
                return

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
        x = [self._value(fields, self._x.get(name, name)) for name in names]
        d_paths = self._d if is_reference or not self._mapping.reference.topics else []
        d = [self._value(fields, path) for path in d_paths]
        if self._layout.labelled and d and not self._least_d <= d[0] <= self._greatest_d:
            d[0] = math.nan  # the server would reject the reading with it
        if is_reference and math.isnan(d[0]):
            raise Unusable(f"the reference has no valid number at {self._d[0]!r}")
        if partial and all(map(math.isnan, x + d)):
            raise Unusable("it has no valid number for any --x or --d")
        if not partial and math.isnan(sum(x)) and (lacking := self._lacking(node, x)):
            if not self._layout.labelled or all(map(math.isnan, x)):
                raise Unusable(lacking)
            self._tally.trouble(f"a reading is imputed and not learnt from because {lacking}", node)
        return Reading(node, self._tick(document, source.time) if source.time else arrived, x, d)

    def _lacking(self, node: str, x: list[float]) -> str | None:
        for name, value in zip(self._layout.node_x.get(node, self._layout.x), x, strict=False):
            if math.isnan(value):
                return f"it has no valid number at {self._x.get(name, name)!r}"
        return None

    def _value(self, fields: Any, path: str) -> float:
        value = as_number(find(fields, path))
        return math.nan if value in self._mapping.missing else value

    def _tick(self, document: Any, path: str) -> int:
        try:
            tick, assumed = parse_time(find(document, path), self._mapping.zone)
        except ValueError:
            raise Unusable("its time is missing, or neither ISO 8601 nor a count since 1970") from None
        if assumed:
            self._tally.once("times that state no zone are taken as UTC", "if they are local, give --timezone")
        return tick


def _is_name(node: Any) -> bool:
    return type(node) is str and 0 < len(node) <= MAX_NAME_LENGTH and "\0" not in node
