"""What each node's state says about it, in words."""

from typing import Any

import numpy as np

from sensorfit_kernels.diffusion.faults import ALWAYS_STABLE, SAFE, STUCK_INPUT
from sensorfit_kernels.diffusion.fleet import PANEL, quantile
from sensorfit_kernels.diffusion.guard import REPEATED_LABEL, STUCK_LABEL, WILD, WILD_INPUT, WILD_LABEL, WINDOW
from sensorfit_kernels.diffusion.state import Records, State


def statuses(state: State, nodes: Records) -> tuple[list[str], list[str | None]]:
    """A word for each node, and a sentence for those that are not "ok"."""
    typical = state.network[0]["noise"]
    diverging = nodes["diverging"] != 0
    if not state.settings[0]["auto"]:  # not blown up, but far worse than no filter at all
        useless = nodes["noise"] > 4 * (nodes["label_mean"] ** 2 + nodes["label_spread"])
        diverging |= useless & (nodes["count"] >= 8) & (nodes["step"] * nodes["power"] > ALWAYS_STABLE)
    faulty = (nodes["fault"] != 0) & (nodes["samples"] - nodes["fault_at"] < WINDOW)
    noisy = (nodes["noise"] > WILD * typical) & (nodes["noise"] > 1e-6 * nodes["label_spread"]) & (typical > 0)
    noisy &= nodes["count"] >= WINDOW
    if noisy.any():  # the last survey may be from before a change in all of them
        panel = state.nodes[:: 1 + len(state.nodes) // PANEL]
        noise = panel["noise"][panel["count"] > 1]
        typical = max(typical, quantile(noise, 0.5) if len(noise) else 0)
        noisy &= nodes["noise"] > WILD * typical
    unlabelled = nodes["samples"] == 0
    words = ["ok"] * len(nodes)
    details: list[str | None] = [None] * len(nodes)
    safe = SAFE / state.nodes["power"].max() if diverging.any() else 0.0
    for i in np.flatnonzero(diverging | faulty | noisy | unlabelled | (nodes["isolated"] != 0)).tolist():
        if unlabelled[i]:
            words[i], details[i] = "unlabelled", "it has had no label, and predicts from its neighbours or the fleet"
        elif faulty[i] and (detail := _fault(nodes[i])):
            words[i], details[i] = "faulty", detail
        elif diverging[i]:
            words[i] = "diverging"
            details[i] = f'step_size {nodes[i]["step"]:g} is too large for these inputs; use {safe:.2g} or "auto"'
        elif noisy[i]:
            words[i] = "noisy"
            details[i] = f"its errors are {(nodes[i]['noise'] / typical) ** 0.5:.3g} times those of a typical node"
        elif nodes[i]["isolated"]:
            words[i], details[i] = "isolated", "its readings changed abruptly; it learns alone until it fits in again"
    return words, details


def _fault(node: Any) -> str | None:
    feature = f"x[{node['culprit']}]"
    return {
        WILD_INPUT: f"{feature} was {node['culprit_value']:g}, far outside its usual range; the sample was set aside",
        WILD_LABEL: "a recent sample lay far outside the usual range, and was set aside",
        STUCK_INPUT: f"{feature} sticks at {node['culprit_value']:g}, far outside its usual range; check the sensor",
        STUCK_LABEL: "d sticks at a value far outside its usual range; check the reference",
        REPEATED_LABEL: "d has stopped changing while x goes on; check the reference",
    }.get(node["fault"])
