"""Simulated networks of every kind, behind the one interface that gateways play."""

from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from sensorfit.simulators.air import AIR_CONDITIONS, air_fleet
from sensorfit.simulators.mixtures import Waveforms
from sensorfit.simulators.paper import CASE_2_SPREAD, STEP_SIZES, paper_fleet
from sensorfit.simulators.stream import IDEAL, FleetStream
from sensorfit_kernels.estimator import Floats

_CHANGE_SIZE = 0.25


class Scene(Protocol):
    spec: dict[str, Any]
    """It names its nodes."""
    rate: float
    """The rounds a second at which it is good to watch."""
    drifts: bool
    """Whether the truth moves between changes."""

    def take(self, rounds: int) -> tuple[Floats, Floats]:
        """`d` and `x` of the next rounds, each with the rounds and then the nodes as its first axes."""

    def truth(self) -> dict[str, dict[str, Any]]:
        """By node, as it is now."""

    def change(self) -> None:
        """Change the truth abruptly."""

    def live_links(self) -> list[list[str]] | None:
        """Draw which links are up, or None where they never fail."""


class FleetScene:
    def __init__(self, stream: FleetStream, spec: dict[str, Any], rate: float) -> None:
        self._stream, self.spec, self.rate = stream, spec, rate
        self.drifts = stream.conditions.drift > 0

    def take(self, rounds: int) -> tuple[Floats, Floats]:
        d, x, _ = self._stream.take(rounds)
        return d, x

    def truth(self) -> dict[str, dict[str, Any]]:
        return dict(self._stream.fleet.truth(self._stream.weights)["nodes"])

    def change(self) -> None:
        self._stream.jump(_CHANGE_SIZE * np.sqrt(np.mean(self._stream.fleet.weights**2)))

    def live_links(self) -> list[list[str]] | None:
        return self._stream.fleet.named(self._stream.live_links()) if self._stream.conditions.link_loss else None


class SignalScene:
    """Nodes that each hear another mixture of a heartbeat and three other waves."""

    drifts = False

    def __init__(self, nodes: int = 3, seed: int = 0, **fields: Any) -> None:
        self._waveforms = Waveforms(nodes, seed=seed)
        self.rate = self._waveforms.sample_rate
        names = [f"patch-{k + 1}" for k in range(nodes)]
        self.spec: dict[str, Any] = {
            "kind": "iva",
            "nodes": names,
            "channels": len(Waveforms.SOURCES),
            "references": ["pulse"],
        } | fields

    def take(self, rounds: int) -> tuple[Floats, Floats]:
        d, x = self._waveforms.take(rounds)
        return d[:, None].repeat(x.shape[1], axis=1), x

    def truth(self) -> dict[str, dict[str, Any]]:
        mixings = self._waveforms.mixing.tolist()
        return {name: {"mixing": mixing} for name, mixing in zip(self.spec["nodes"], mixings, strict=True)}

    def change(self) -> None:
        self._waveforms.switch()

    def live_links(self) -> None:
        return None


def fleet_scene(
    name: str,
    kind: str = "diffusion",
    *,
    nodes: int | None = None,
    seed: int = 0,
    conditions: dict[str, float] | None = None,
    **fields: Any,
) -> FleetScene:
    """`case1` or `case2` with the paper's algorithm, or `air` with the server's defaults, and these spec fields.

    `conditions` are changes to those that the fleet usually works in.
    """
    if name == "air":
        fleet, usual, rate = air_fleet(nodes=nodes or 24, seed=seed), AIR_CONDITIONS, 20.0
        algorithm: dict[str, Any] = {"shared": ["rh", "temp"]}
    else:
        spread = {"case1": 0.0, "case2": CASE_2_SPREAD}[name]
        fleet, usual, rate = paper_fleet(spread, nodes=nodes or 12, seed=seed), IDEAL, 100.0
        algorithm = {"step_size": STEP_SIZES[0], "combination": "uniform"}
    stream = FleetStream(fleet, replace(usual, **conditions or {}), seed=(seed, 1))
    if stream.conditions.link_loss and kind != "diffusion":
        raise ValueError(f"a {kind} network has no links to lose")
    # Gateways on a busy machine can fall behind each other by more than the usual wait.
    return FleetScene(
        stream, fleet.spec(kind, max_wait=1.0, **(algorithm if kind == "diffusion" else {}) | fields), rate
    )
