"""The memory that a server's networks may take together, claimed before anything is allocated."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sensorfit.protocol.errors import OverBudget
from sensorfit.protocol.limits import MAX_NODES
from sensorfit.protocol.specs import BaseSpec, parse_spec
from sensorfit_service.engine.entries import Admitted, Changed, Entry
from sensorfit_service.engine.network import Engine

NETWORK_BYTES = 2**18
NODE_BYTES = 256
"""What the engine itself keeps for a network and for a node."""


def _cost(spec: BaseSpec, nodes: int) -> int:
    return NETWORK_BYTES + NODE_BYTES * nodes + spec.state_bytes(nodes)


def size_of(fields: dict[str, Any]) -> tuple[BaseSpec, int]:
    """The spec and the number of nodes in a snapshot or a change."""
    return parse_spec(fields["spec"]), len(fields["nodes"])


def size_after(engine: Engine, entry: Entry) -> tuple[BaseSpec, int] | None:
    """The same after an entry, if it changes them."""
    if isinstance(entry, Admitted) and entry.joined:
        return engine.spec, len(engine.nodes) + len(entry.joined)
    return size_of(vars(entry)) if isinstance(entry, Changed) else None


def _in_units(count: int) -> str:
    return f"{count / 2**20:,.1f} MiB" if count >= 2**20 else f"{count / 2**10:,.0f} KiB"


class Budget:
    """Only `check` and `most_nodes` may be called from another thread than the event loop's."""

    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self.used_bytes = 0
        self._claims: dict[str, int] = {}

    def check(self, name: str, spec: BaseSpec, nodes: int) -> None:
        if nodes > MAX_NODES:
            raise OverBudget(f"a network has at most {MAX_NODES:,} nodes")
        if (cost := _cost(spec, nodes)) > (spare := self._spare(name)):
            raise OverBudget(
                f"this network would need {_in_units(cost)}, and the others leave it {_in_units(spare)} of the "
                f"server's {_in_units(self.limit_bytes)}; use fewer nodes or features, let idle nodes go with "
                "`expire_after`, or raise --memory-mib"
            )

    def most_nodes(self, name: str, spec: BaseSpec) -> int:
        """How large this network may grow."""
        return bisect_right(range(MAX_NODES + 1), self._spare(name), key=lambda nodes: _cost(spec, nodes)) - 1

    def claim(self, name: str, spec: BaseSpec, nodes: int) -> None:
        self.check(name, spec, nodes)
        self.settle(name, spec, nodes)

    def settle(self, name: str, spec: BaseSpec, nodes: int) -> None:
        """Count what a network has, whether or not it fits."""
        self.release(name)
        self._claims[name] = _cost(spec, nodes)
        self.used_bytes += self._claims[name]

    def claimed(self, name: str) -> int:
        return self._claims.get(name, 0)

    @contextmanager
    def doubled(self, name: str) -> Iterator[None]:
        """Count a second estimator of a network meanwhile."""
        extra = self.claimed(name)
        self.used_bytes += extra
        try:
            yield
        finally:
            self.used_bytes -= extra

    def release(self, name: str) -> None:
        self.used_bytes -= self._claims.pop(name, 0)

    def _spare(self, name: str) -> int:
        """A network may always keep what it has."""
        return self.claimed(name) + max(0, self.limit_bytes - self.used_bytes)
