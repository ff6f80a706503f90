"""Which samples and references a network can take, judged one by one."""

import numpy as np

from sensorfit.protocol.limits import MAX_NAME_LENGTH
from sensorfit.protocol.messages import Reference
from sensorfit.protocol.samples import Decoded
from sensorfit.protocol.specs.base import Layout
from sensorfit_kernels.estimator import LARGEST_VALUE, Indices

NO_NODES = "nodes is empty; leave it out to mean all"
NO_RECORD = (
    "the network keeps no record to learn from; that takes keep_days above 0, and keep_mib of 16 times its state"
)


def name_fault(name: str, is_open: bool) -> str | None:
    """Why a node of this name cannot join."""
    if not 0 < len(name) <= MAX_NAME_LENGTH or "\0" in name:
        return f"a node's name has 1 to {MAX_NAME_LENGTH} characters, none of them zero"
    return None if is_open else "it is not one of the network's nodes; PATCH it into `add_nodes`"


def value_fault(what: str, value: float, low: float, high: float) -> str:
    if abs(value) <= LARGEST_VALUE:
        return f"{what} is {value:g}, outside its valid range of {low:g} to {high:g}"
    return f"{what} is {value:g}; a value must be finite and at most {LARGEST_VALUE:g} in size"


def reject_values(decoded: Decoded, layout: Layout, rows: Indices) -> dict[int, int]:
    """Of rows with a value out of range, reject those that cannot do without it, and give each one's column.

    In a reading, what is no number of a size that a kernel can take becomes NaN: a missing feature.
    """
    samples, width = decoded.samples, len(layout.x)
    values = np.hstack([samples.x[rows], samples.d[rows]])
    bad = ~((values >= layout.low) & (values <= layout.high))
    x, unlabelled = values[:, :width], np.isnan(values[:, width:]).all(axis=1, keepdims=True)
    bad[:, width:] &= ~unlabelled
    missing = ~(np.abs(x) <= LARGEST_VALUE) & unlabelled if layout.labelled else np.isnan(x) & layout.gaps
    bad[:, :width] &= ~missing
    if not np.isnan(x[missing]).all():
        samples.x = samples.x.copy()  # it may be the caller's
        samples.x[rows] = np.where(missing, np.nan, x)
    if decoded.late_labels:  # their x is a placeholder
        bad[np.isin(rows, list(decoded.late_labels)), :width] = False

    columns = {}
    for at in np.flatnonzero(bad.any(axis=1)).tolist():
        if (row := int(rows[at])) not in decoded.rejected:
            columns[row] = column = int(bad[at].argmax())
            if column < width:
                what = f"x {layout.node_x.get(samples.names[samples.node[row]], layout.x)[column]!r}"
            else:
                what = "d" if layout.labelled else f"d {layout.d[column - width]!r}"
            decoded.rejected[row] = value_fault(what, values[at, column], layout.low[column], layout.high[column])
    return columns


def reference_fault(reference: Reference, layout: Layout, correctable: bool, first_tick: int) -> str | None:
    """`first_tick` is where the record begins, if it is `correctable`."""
    if not layout.labelled:
        return "only a regression network takes references over a span; a signal's references go in d"
    if not correctable:
        return NO_RECORD
    if reference.start >= reference.stop:
        return f"from is {reference.start} and to is {reference.stop}, so no tick lies between them"
    if reference.start < first_tick:
        return f"it starts at tick {reference.start}, and what came before {first_tick} is no longer kept"
    if reference.d is not None and not layout.low[-1] <= reference.d <= layout.high[-1]:
        return value_fault("d", reference.d, layout.low[-1], layout.high[-1])
    return NO_NODES if reference.nodes == [] else None


def explain(decoded: Decoded, row: int) -> str:
    """Why a row was rejected, and whose it is."""
    name = decoded.samples.names[decoded.samples.node[row]]
    return f"node {name[:MAX_NAME_LENGTH]!r}: {decoded.rejected[row]}" if name else decoded.rejected[row]
