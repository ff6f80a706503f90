"""Samples of a given shape, and the messages that carry them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from sensorfit.protocol.frames import encode_frame
from sensorfit.protocol.samples import NO_TICK, Samples


@dataclass
class Workload:
    title: str
    nodes: int
    features: int
    samples: int
    spec: dict[str, Any] = field(default_factory=dict)
    networks: int = 1
    senders: str = "in turn"  # or "skewed", or "one"
    unlabelled: float = 0
    named: bool = False
    settled: bool = False
    """Whether each network has had its samples five times before the clock starts."""

    @property
    def kind(self) -> str:
        return self.spec.get("kind", "diffusion")

    @cached_property
    def data(self) -> Samples:
        rng, count = np.random.default_rng(0), self.samples // self.networks
        node, tick = np.arange(count) % self.nodes, np.full(count, NO_TICK)
        if self.senders != "in turn":
            share = 1 / np.arange(1, self.nodes + 1)
            node = rng.choice(self.nodes, count, p=share / share.sum()) * (self.senders == "skewed")
            tick = np.arange(count)
        x = rng.standard_normal((count, self.features))
        d = x @ rng.standard_normal((self.features, 1)) + 0.3 * rng.standard_normal((count, 1))
        d[rng.random(count) < self.unlabelled] = np.nan
        if self.kind == "iva":  # each source is shared by the nodes, with some of each node's own
            shape = count // self.nodes, self.nodes, self.features
            sources = rng.laplace(size=(shape[0], 1, shape[2])) + rng.laplace(size=shape)
            mixing = rng.standard_normal((self.nodes, self.features, self.features))
            x, d = np.einsum("kij,tkj->tki", mixing, sources).reshape(count, -1), np.empty((count, 0))
        return Samples([f"n{i}" for i in range(self.nodes)], node, x, d, tick)

    def full_spec(self) -> dict[str, Any]:
        columns = "channels" if self.kind == "iva" else "features"
        spec = {"kind": self.kind, "nodes": self.data.names, columns: self.features} | self.spec
        shared = [f"x{i}" for i in range(max(1, self.features * 3 // 4))]
        return spec | ({"shared": shared} if self.kind == "diffusion" else {})

    def frames(self, producer: str | None = "g") -> list[bytes]:
        size = max(1, 2**20 // (8 * self.features + 20))
        parts = enumerate(range(0, len(self.data), size), 1)
        return [encode_frame(self.data[at : at + size], producer, seq if producer else 0) for seq, at in parts]

    def rows(self, count: int) -> list[dict[str, Any]]:
        data, names = self.data[: max(1, count // self.networks)], [f"x{i}" for i in range(self.features)]
        return [
            {"node": data.names[node], "x": dict(zip(names, x, strict=True)) if self.named else x}
            | ({"d": d[0]} if d and not np.isnan(d[0]) else {})
            | ({} if tick == NO_TICK else {"tick": tick})
            for node, x, d, tick in zip(
                data.node.tolist(),
                data.x.round(6).tolist(),
                data.d.round(6).tolist(),
                data.tick.tolist(),
                strict=True,
            )
        ]

    def json(self, count: int, size: int) -> tuple[list[str], int]:
        """Messages of `size` samples for one network, and how many samples that makes over all networks."""
        rows = self.rows(count)
        batches = (
            {"producer": "g", "seq": at // size + 1, "samples": rows[at : at + size]}
            for at in range(0, len(rows), size)
        )
        return [msgspec.json.encode(batch).decode() for batch in batches], len(rows) * self.networks
