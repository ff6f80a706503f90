"""The memory that a server's networks may take together, checked before anything is allocated."""

from bisect import bisect_right

from sensorfit.protocol.errors import OverBudget
from sensorfit.protocol.limits import MAX_NODES
from sensorfit.protocol.specs import BaseSpec

NETWORK_BYTES = 2**18
NODE_BYTES = 256
"""What the engine itself keeps for a network and for a node."""


def _cost(spec: BaseSpec, nodes: int) -> int:
    return NETWORK_BYTES + NODE_BYTES * nodes + spec.state_bytes(nodes)


class Budget:
    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self.used_bytes = 0
        self._claims: dict[str, int] = {}

    def check(self, name: str, spec: BaseSpec, nodes: int) -> None:
        if nodes > MAX_NODES:
            raise OverBudget(f"a network has at most {MAX_NODES:,} nodes")
        if (cost := _cost(spec, nodes)) > (spare := self._spare(name)):
            raise OverBudget(
                f"this network needs about {cost / 2**20:,.0f} MiB, and {spare / 2**20:,.0f} MiB of the server's "
                "memory budget is free; use fewer nodes or features, or raise --memory-mib"
            )

    def most_nodes(self, name: str, spec: BaseSpec) -> int:
        """How large this network may grow."""
        return bisect_right(range(MAX_NODES + 1), self._spare(name), key=lambda nodes: _cost(spec, nodes)) - 1

    def claim(self, name: str, spec: BaseSpec, nodes: int) -> None:
        self.release(name)
        self._claims[name] = _cost(spec, nodes)
        self.used_bytes += self._claims[name]

    def release(self, name: str) -> None:
        self.used_bytes -= self._claims.pop(name, 0)

    def _spare(self, name: str) -> int:
        return max(0, self.limit_bytes - self.used_bytes + self._claims.get(name, 0))
