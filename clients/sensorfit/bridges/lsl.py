"""Lab Streaming Layer streams into an `iva` network, a node each, and the cleaned streams out again."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from typing import Any

import numpy as np
import pylsl

from sensorfit.client import AsyncNetwork
from sensorfit.protocol.errors import BadRequest, NotFound
from sensorfit.protocol.specs import IvaSpec
from sensorfit.stream import AsyncStream
from sensorfit_kernels.estimator import NO_TICK, Floats, Indices

OWN_SOURCE = "sensorfit:"
LISTEN_SECONDS = 1.0
PULL_SECONDS = 0.2
CHUNK_SAMPLES = 1024
GAP_SECONDS = 0.25
"""Stamps jitter as chunks arrive, so only a longer step means that samples are missing."""
STAMPS_SECONDS = 600
"""How long a sample's stamp waits for its output."""

logger = logging.getLogger("sensorfit")


class Ticks:
    """Numbers a stream's samples in periods since 1970, so that streams line up, and remembers their stamps."""

    def __init__(self, rate: float, clock_start: float) -> None:
        self._rate, self._clock_start = rate, clock_start
        self._last: tuple[int, float] | None = None
        self._ticks = np.full(int(STAMPS_SECONDS * rate) + CHUNK_SAMPLES, NO_TICK)
        self._stamps = np.empty(len(self._ticks))

    def of(self, stamps: Floats) -> Indices:
        tick, stamp = self._last or (round((self._clock_start + stamps[0]) * self._rate) - 1, stamps[0])
        seconds = np.diff(stamps, prepend=stamp)
        steps = np.where(seconds > GAP_SECONDS, np.maximum(np.rint(seconds * self._rate), 1), 1)
        ticks: Indices = tick + np.cumsum(steps.astype(np.int64))
        self._ticks[ticks % len(self._ticks)], self._stamps[ticks % len(self._ticks)] = ticks, stamps
        self._last = int(ticks[-1]), float(stamps[-1])
        return ticks

    def stamps(self, ticks: Indices) -> Floats:
        """NaN for a tick that this stream did not give."""
        places = ticks % len(self._ticks)
        return np.where(self._ticks[places] == ticks, self._stamps[places], np.nan)


class Source:
    """One stream, with its stamps corrected to this machine's clock."""

    def __init__(self, found: Any, seconds: float) -> None:
        self.name, self.kind, self.rate = found.name(), found.type(), found.nominal_srate()
        if not self.rate or found.channel_format() == pylsl.cf_string:
            raise BadRequest(f"stream {self.name!r} is not a signal: it must have numbers at a regular rate")
        self._inlet = pylsl.StreamInlet(found, processing_flags=pylsl.proc_clocksync, as_numpy=True)
        try:
            header = self._inlet.info(seconds)
        except RuntimeError as error:
            raise NotFound(f"stream {self.name!r} does not answer: {error}") from None
        labels, self._types, self._units = (
            ((column or []) + [None] * header.channel_count())[: header.channel_count()]
            for column in (header.get_channel_labels(), header.get_channel_types(), header.get_channel_units())
        )
        repeats = Counter(labels)
        self.channels = [name if name and repeats[name] == 1 else f"{name or 'x'}{i}" for i, name in enumerate(labels)]
        self.ticks = Ticks(self.rate, time.time() - pylsl.local_clock())

    def signal_channels(self) -> list[str]:
        """Those of the stream's own type, where the header tells them from counters and triggers."""
        own = [(kind or self.kind).casefold() == self.kind.casefold() for kind in self._types]
        return [name for name, is_own in zip(self.channels, own, strict=True) if is_own] or self.channels

    def columns(self, names: Sequence[str]) -> list[int]:
        if missing := [name for name in names if name not in self.channels]:
            raise BadRequest(f"stream {self.name!r} has no channel {missing[0]!r}; it has {', '.join(self.channels)}")
        return [self.channels.index(name) for name in names]

    def pull(self) -> tuple[Floats, Floats]:
        """Values and stamps, as soon as there is one sample."""
        try:
            values, stamps = self._inlet.pull_chunk(PULL_SECONDS, CHUNK_SAMPLES, min_samples=1)
        except RuntimeError as error:  # liblsl reconnects by itself to a stream that has a source id
            raise NotFound(f"stream {self.name!r} has ended: {error}") from None
        return np.where(np.isfinite(values), values, np.nan), stamps

    def cleaned_outlet(self, network: str, names: Sequence[str]) -> Any:
        identity = f"{OWN_SOURCE}{network}/{self.name}"
        header = pylsl.StreamInfo(f"{self.name}-cleaned", self.kind, len(names), self.rate, pylsl.cf_float32, identity)
        header.set_channel_labels(list(names))
        header.set_channel_types([self._types[i] or self.kind for i in self.columns(names)])
        header.set_channel_units([self._units[i] or "" for i in self.columns(names)])
        return pylsl.StreamOutlet(header)


def find_sources(names: Sequence[str], kind: str, seconds: float) -> list[Source]:
    """The streams of these names or, given none, all of this type that are not cleaned ones."""
    deadline = time.monotonic() + seconds
    while True:
        seen = [each for each in pylsl.resolve_streams(LISTEN_SECONDS) if not each.source_id().startswith(OWN_SOURCE)]
        found = [
            each for each in seen if (each.name() in names if names else each.type().casefold() == kind.casefold())
        ]
        counts = Counter(each.name() for each in found)
        if twins := [name for name, count in counts.items() if count > 1]:
            raise BadRequest(f"several streams are called {twins[0]!r}; give each its own name where it is sent")
        if found and set(names) <= set(counts):
            break
        if time.monotonic() > deadline:
            wanted = f"called {min(set(names) - set(counts))!r}" if names else f"of type {kind!r}"
            others = ", ".join(f"{each.name()!r} ({each.type()})" for each in seen) or "none"
            raise NotFound(f"no stream {wanted} appeared in {seconds:g} s; those in sight: {others}")
    sources = [Source(each, seconds) for each in sorted(found, key=lambda each: each.name())]
    if len({source.rate for source in sources}) > 1:
        rates = ", ".join(f"{source.name!r} has {source.rate:g} Hz" for source in sources)
        raise BadRequest(f"the streams of one network need one rate, but {rates}; run a bridge for each --stream")
    return sources


def spec_for(sources: Sequence[Source], channels: Sequence[str], references: Sequence[str]) -> dict[str, Any]:
    """A network for these streams. Given no reference, that of EEG looks for blinks."""
    own = {
        source.name: list(dict.fromkeys([*(channels or source.signal_channels()), *references])) for source in sources
    }
    for source in sources:
        source.columns(own[source.name])
    widest = max(own.values(), key=len)
    return {
        "kind": "iva",
        "nodes": list(own),
        "channels": widest,
        "node_channels": {node: names for node, names in own.items() if names != widest},
        "references": list(references) or 0,
        "sample_rate": sources[0].rate,
        "high_pass": min(1, sources[0].rate / 100),
        "blinks": not references and sources[0].kind.casefold() == "eeg",
    }


async def carry(network: AsyncNetwork, sources: Sequence[Source]) -> None:
    """Run until cancelled."""
    spec = network.spec
    if not isinstance(spec, IvaSpec) or spec.sample_rate not in (None, sources[0].rate):
        raise BadRequest(f"network {network.name!r} is not an iva network for {sources[0].rate:g} Hz")
    if strangers := [source.name for source in sources if source.name not in spec.nodes]:
        raise BadRequest(f"network {network.name!r} has no node {strangers[0]!r}; add it, or name another --network")
    async with network.outputs() as outputs, network.stream() as stream:
        outlets = {source: source.cleaned_outlet(network.name, spec.channels_of(source.name)) for source in sources}
        logger.info("cleaning %s", ", ".join(repr(source.name) for source in sources))
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(_publish(outputs, outlets))
                for source in sources:
                    tasks.create_task(_forward(source, spec, stream))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None


async def _forward(source: Source, spec: IvaSpec, stream: AsyncStream) -> None:
    channels, references = source.columns(spec.channels_of(source.name)), source.columns(spec.reference_names)
    while True:
        values, stamps = await asyncio.to_thread(source.pull)
        if len(stamps):
            d = values[:, references] if references else None
            await stream.send_rounds(d, values[:, None, channels], ticks=source.ticks.of(stamps), nodes=[source.name])


async def _publish(outputs: AsyncIterator[dict[str, Any]], outlets: dict[Source, Any]) -> None:
    async for message in outputs:
        if "gap" in message:
            logger.warning("the cleaned streams miss %s samples", message["gap"] or "some")
            continue
        for source, outlet in outlets.items():
            rows = [
                i for i, node in enumerate(message["node"]) if node == source.name and message["tick"][i] is not None
            ]
            stamps = source.ticks.stamps(np.array([message["tick"][i] for i in rows], np.int64))
            if (known := ~np.isnan(stamps)).any():
                cleaned = np.array([message["cleaned"][i][: outlet.channel_count] for i in rows], np.float32)
                outlet.push_chunk(cleaned[known], stamps[known].tolist())
