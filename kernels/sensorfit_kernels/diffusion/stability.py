"""Keeping a numeric step finite: a stage before Algorithm 1, which leaves any step that is stable as it is."""

from typing import Any

from sensorfit_kernels.jit.rows import inline, inner

ALWAYS_STABLE = 2 / 3
"""LMS on Gaussian inputs is mean-square stable while μ E[zᵀz] is below this. Only longer steps are looked at."""
SAFE = 0.5
DIVERGING = 3
"""So many blow-ups between two reviews show that the step is too large. Fewer are more likely wild samples."""

_HARMFUL = 25.0  # μ zᵀz
_BLOWN_UP = 1e4  # e² over d²


@inner
def stable_step(node: Any, power: float, square: float, label: float, network: Any) -> tuple[float, bool]:
    """The step for a sample whose μ zᵀz is over ALWAYS_STABLE, or 0, and whether the node must first start from zero.

    `power`, `square` and `label` are its zᵀz, e² and d².
    """
    label_power = network.label_centre**2 + network.label_spread**2
    blown_up = not square <= _BLOWN_UP * max(label, label_power) and label_power > 0
    node.overshoots += 1
    if node.blow_ups < DIVERGING:
        if not (blown_up or node.step * power > _HARMFUL):
            return node.step, False
        node.blow_ups += 1
        if node.blow_ups < DIVERGING:
            return 0.0, False
        blown_up = True
    node.power += (power - node.power) / (32 if node.power else 1)
    return SAFE / power, blown_up


@inline
def forgive(node: Any) -> None:
    """At a review: a node goes on with shorter steps only while it needs them."""
    node.blow_ups *= node.blow_ups >= DIVERGING and node.overshoots > 0
    node.overshoots = 0.0
