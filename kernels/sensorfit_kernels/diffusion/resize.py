"""Carrying what was learnt over to other nodes and other options."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.diffusion.state import (
    ALL_SAMPLED,
    ALONE,
    COMMON,
    FLEET_CENTRE,
    FLEET_W,
    NODE,
    Graph,
    State,
    new_nodes,
)
from sensorfit_kernels.estimator import Arrays, Indices
from sensorfit_kernels.jit.vectors import aligned_zeros


def _zeros_like(array: NDArray[Any], rows: int) -> NDArray[Any]:
    if array.ndim == 2:
        return aligned_zeros(rows, array.shape[1])
    return new_nodes(rows) if array.dtype == NODE else np.zeros(rows, array.dtype)


class Room:
    """Spare rows behind a state's arrays, so that nodes which join one by one cost constant time each."""

    def __init__(self) -> None:
        self._arrays: Arrays = {}

    def _append(self, name: str, array: NDArray[Any], count: int, values: Any = None) -> NDArray[Any]:
        size = len(array) + count
        if name not in self._arrays or len(self._arrays[name]) < size:
            self._arrays[name] = _zeros_like(array, size + size // 2)
            self._arrays[name][: len(array)] = array
        if values is not None:
            self._arrays[name][len(array) : size] = values
        return self._arrays[name][:size]

    def _append_loners(self, name: str, graph: Graph, joined: Indices, weight: float) -> Graph:
        count = len(joined)
        if not len(graph.starts):
            return graph
        return Graph(
            self._append(f"{name}.starts", graph.starts, count, graph.starts[-1] + 1 + np.arange(count)),
            self._append(f"{name}.node", graph.node, count, joined),
            self._append(f"{name}.weight", graph.weight, count, weight),
        )

    def add_nodes(self, state: State, count: int, step: float) -> State:
        settings, joined = state.settings[0], len(state.nodes) + np.arange(count)
        names = ["nodes", "free", "w", "spare"] + ["centre"] * settings["auto"]
        names += ["solo", "smooth"] * (not settings["literal"])
        grown: dict[str, Any] = {name: self._append(name, getattr(state, name), count) for name in names}
        grown["nodes"]["step"][joined] = step
        grown["nodes"]["group"][joined] = ALONE  # until the next review
        grown["links"] = self._append_loners("links", state.links, joined, 1.0)
        grown["loans"] = self._append_loners("loans", state.loans, joined, 0.0)
        if not settings["everyone"]:
            grown["rule_weight"] = self._append("rule_weight", state.rule_weight, count, 1.0)
        if not state.network[0]["lazy"]:
            grown["w"][joined] = state.vectors[FLEET_W]
        return state._replace(**grown)


def same_options(old: State, new: State) -> bool:
    """Whether two states with one basis would treat samples alike."""
    pairs: list[tuple[Any, Any]] = [(old.settings, new.settings), (old.rule_weight, new.rule_weight)]
    pairs += [*zip(old.links[:2] + old.loans, new.links[:2] + new.loans, strict=True)]
    if not new.settings[0]["auto"]:
        pairs.append((old.nodes["step"], new.nodes["step"]))
    return all(np.array_equal(*pair) for pair in pairs)


def carry_over(old: State, new: State, rows: Indices, same_basis: bool) -> None:
    """Fill a new state from an old one. New row i continues old row `rows[i]`, or starts afresh where that is -1."""
    was, now = old.settings[0], new.settings[0]
    kept = np.flatnonzero(rows >= 0)
    source, steps = rows[kept], new.nodes["step"].copy()
    new.network[:] = old.network
    new.nodes[kept] = old.nodes[source]
    new.vectors[[FLEET_W, FLEET_CENTRE]] = old.vectors[[FLEET_W, FLEET_CENTRE]]
    # A fresh node must not drag its neighbours' shared part to zero.
    new.vectors[FLEET_W] += old.vectors[COMMON]
    new.w[:] = new.vectors[FLEET_W]
    new.w[kept] = old.w[source] + old.vectors[COMMON]
    nodes, network = new.nodes, new.network[0]
    network["lazy"] = network["review_due"] = network["combine_due"] = 0

    if not now["everyone"]:
        nodes["voice"] = -1  # so that the review weighs the links again
    if (nodes["diverging"] * (nodes["step"] != steps)).any():
        network["scored"] = 0  # the errors of a step that was too large say nothing of the new one
    if not now["auto"]:
        nodes["diverging"] *= nodes["step"] == steps
        nodes["step"] = steps
    if was["literal"] and not now["literal"]:
        new.solo[:] = new.smooth[:] = new.w
        nodes["solo_level"], nodes["solo_noise"] = nodes["level"], nodes["noise"]
        nodes["age"], network["solo_mse"] = nodes["samples"] - nodes["skipped"], network["mse"]
    elif not now["literal"]:
        new.solo[kept], new.smooth[kept] = old.solo[source], old.smooth[source]

    if was["auto"] and now["auto"]:
        new.centre[kept] = old.centre[source]
        for name in ("thin", "gain", "inverse_gain", "scatter", *(("projector", "metric") if same_basis else ())):
            getattr(new, name)[:] = getattr(old, name)
    elif was["auto"]:
        _drop_centres(old, new, kept, source)
    elif now["auto"]:
        # A filter whose step was too large, or that explains nothing yet, has no slopes worth a small step.
        nodes["age"] *= (nodes["noise"] < nodes["label_spread"]) & (nodes["diverging"] == 0)
        nodes["centred"] = nodes["diverging"] = 0
        nodes["level_age"], network["sampling"] = nodes["age"], ALL_SAMPLED
        nodes["power"] = network["power"] = 2 * now["features"]
        network["whitened_since"] = network["seen"]
    if was["auto"] != now["auto"] or not same_basis:
        network["survey_due"] = 0


def _drop_centres(old: State, new: State, kept: Indices, source: Indices) -> None:
    """From "auto" to a numeric step: levels become intercepts, and powers are no longer whitened."""
    centre, nodes, network, features = old.centre[source], new.nodes, new.network[0], new.settings[0]["features"]
    nodes["level"][kept] -= (old.w[source] * centre).sum(axis=1)
    nodes["solo_level"][kept] -= (old.solo[source] * centre).sum(axis=1)
    network["fleet_level"] -= new.vectors[FLEET_W] @ new.vectors[FLEET_CENTRE]
    new.vectors[FLEET_CENTRE] = network["factors"] = network["banded"] = 0
    spread = (new.gain * old.inverse_gain)[:features].sum() + new.settings[0]["intercept"]
    nodes["power"][kept] = (centre[:, :features] @ new.gain[:features] * centre).sum(axis=1) + spread
    network["power"] = nodes["power"].max(initial=0)
