"""The fields that `diffusion` adds to the estimates."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.diffusion.bank import Bank
from sensorfit_kernels.diffusion.options import with_own_weights
from sensorfit_kernels.diffusion.stability import DIVERGING, SAFE
from sensorfit_kernels.estimator import Estimates, Indices, Links


def solo_ratio(bank: Bank, sound: NDArray[np.bool_]) -> float:
    """The solo filters' squared error over the network's."""
    joint, solo = (float(bank.nodes[name] @ sound) for name in ("mse", "solo_mse"))
    return solo / joint if 0 < joint < math.inf and 0 < solo < 1e100 * joint and not bank.literal else math.nan


def describe(bank: Bank, node: Indices, sound: NDArray[np.bool_]) -> Estimates:
    ratio, nodes = solo_ratio(bank, sound), bank.nodes.take(node)
    network = {"cooperation_gain_db": 10 * math.log10(ratio) if ratio == ratio else None}
    fields: dict[str, Any] = {"status": ["ok"] * len(node), "detail": [None] * len(node)}
    if len(diverging := (nodes["blow_ups"] >= DIVERGING).nonzero()[0]):
        safe = SAFE / bank.nodes["power"].max()
        for i in diverging.tolist():
            fields["status"][i] = "diverging"
            fields["detail"][i] = (
                f'step_size {nodes["step"][i]:g} is too large for these inputs; use {safe:.2g} or "auto"'
            )
    if not bank.settings["everyone"]:
        return Estimates(network, fields, _links(bank, np.unique(node)))
    if bank.network["lazy"]:
        nodes["group"], nodes["weight"] = 0, 1 / max(len(bank.nodes), 1)
    groups = [int(group) if group >= 0 else None for group in nodes["group"].tolist()]
    return Estimates(network, fields | {"group": groups, "weight": nodes["weight"] * (nodes["group"] >= 0)})


def _links(bank: Bank, target: Indices) -> Links:
    spans, source, weight = bank.graphs.links
    first = spans["first"][target].astype(np.int64)
    sizes = spans["stop"][target] - first
    chosen = np.repeat(first - (sizes.cumsum() - sizes), sizes) + np.arange(sizes.sum())
    return with_own_weights(Links(np.repeat(target, sizes), source[chosen].astype(np.int64), weight[chosen]), target)
