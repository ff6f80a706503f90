"""Algorithm 1 of Chen, Richard, Hero and Sayed (2014). From w = 0, each round does

    ψₖ = wₖ + μ S xₖ (dₖ − wₖᵀxₖ)          (21)
    wₖ = (I − P) ψₖ + Σₗ aₗₖ P ψₗ          (22)

The kernels work in the basis [Θ⊥ | Θ], in which S is the identity and P keeps the `shared` coordinates.
"""

from sensorfit_kernels.diffusion.state import SHARED, Graph
from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.jit.rows import add, dot, entry, fetch_ahead, inline, natural
from sensorfit_kernels.jit.vectors import LANES, keep_loops_rolled, load, splat, store


@inline
def adapt(w: Floats, k: int, step: float, x: Floats, row: int, error: float) -> None:
    """(21) for node k's sample x[row], whose error is d − wᵀx. ψ takes the place of w."""
    add(w, k, step * error, x, row)


@inline
def combine(w: Floats, psi: Floats, links: Graph, masks: Floats) -> None:
    """(22), as wₖ = ψₖ + P Σₗ aₗₖ (ψₗ − ψₖ), since the weights sum to one. Each pass takes two vectors of a row."""
    keep_loops_rolled()
    for left in range(0, w.shape[1], 2 * LANES):
        right = min(left + LANES, w.shape[1] - LANES)
        for k in range(len(w)):
            own_left, own_right = load(psi, (k, left)), load(psi, (k, right))
            pull_left = pull_right = splat(0.0)
            for link in range(links.spans[k].first, links.spans[k].stop):
                a, other = links.weight[natural(link)], links.node[natural(link)]
                pull_left += a * (load(psi, (other, left)) - own_left)
                pull_right += a * (load(psi, (other, right)) - own_right)
            store(w, (k, left), own_left + load(masks, (SHARED, left)) * pull_left)
            store(w, (k, right), own_right + load(masks, (SHARED, right)) * pull_right)


@entry
def run_round(w: Floats, new: Floats, links: Graph, masks: Floats, steps: Floats, x: Floats, d: Floats) -> None:
    """The algorithm bare: from `w`, which is used up, to `new`. A node whose d is NaN has no sample."""
    keep_loops_rolled()
    for k in range(len(w)):
        fetch_ahead(x, k)
        if d[k] == d[k]:
            adapt(w, k, steps[k], x, k, d[k] - dot(w, k, x, k))
    combine(new, w, links, masks)
