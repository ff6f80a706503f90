"""What the MSD probe needs to know of a diffusion filter."""

import numpy as np

from sensorfit_kernels.diffusion.state import ALONE, Graph, State
from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.jit.compiling import kernel
from sensorfit_kernels.regression.probe import Response

_COUNTED = 32  # nodes; where there are more, how well they mix is measured


@kernel(_nrt=False)
def _count_heard(links: Graph, chosen: Indices, heard: Indices, out: Floats) -> None:
    """How many nodes' samples reach each chosen node, its own included, up to the length of `heard`."""
    for place in range(len(chosen)):
        heard[0], count, visited = chosen[place], 1, 0
        while visited < count < len(heard):
            for link in range(links.starts[heard[visited]], links.starts[heard[visited] + 1]):
                new = links.weight[link] > 0
                for i in range(count):
                    new &= heard[i] != links.node[link]
                if new:
                    heard[count] = links.node[link]
                    count += 1
                    if count == len(heard):
                        break
            visited += 1
        out[place] = count


def _disagreement(state: State, basis: Floats, node: Indices) -> Floats:
    """How far the shared part of each w lies from a usual one, squared, over what it would alone. NaN if not known."""
    features, records = len(basis), state.nodes[node]
    with np.errstate(all="ignore"):
        shared = state.w[node, :features] @ basis
        apart = np.square(shared - np.sort(shared, axis=0)[len(node) // 2]).sum(axis=1)
        gain = np.vdot(basis, state.gain[:features, :features] @ basis)
        return np.asarray(apart / (records["noise"] * records["step"] * gain / 2))


def response(state: State, basis: Floats, node: Indices) -> Response:
    """Nodes that hear one another share their samples about equally. Alone, LMS settles at an MSD of σ² μ tr(G) / 2."""
    own = np.ones(len(node))  # the share of its own samples
    if not state.settings[0]["everyone"]:
        heard = np.empty(len(node))
        _count_heard(state.links, node, np.empty(_COUNTED, np.int64), heard)
        own /= heard
    elif not state.settings[0]["alone"]:
        own = np.where(state.nodes["group"][node] == ALONE, own, state.nodes["voice"][node])
    if len(state.nodes) > _COUNTED and basis.size:
        own = np.fmin(own, 1 / len(state.nodes) + _disagreement(state, basis, node))
    return Response(basis, 1 - own, state.nodes["step"][node] * (state.gain.trace() / 2))
