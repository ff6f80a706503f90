"""Reads what the first release's `send --reference` noted: a mean for each node and interval, not the readings."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from sensorfit.tables.fingerprints import Prints, mixed
from sensorfit.tables.intervals import Intervals
from sensorfit.tables.ledger import Ledger
from sensorfit.tables.spool import Rows


def sent_as_means(
    rows: Rows, nodes: Prints, intervals: Intervals, ledger: Ledger, last_seqs: Mapping[str, int]
) -> NDArray[np.bool_]:
    """The readings whose interval the network has learnt already."""
    found = intervals.find(rows["node"], rows["tick"])
    ticks = intervals.ticks[found]
    span = int(rows["tick"][0]) - intervals.length, int(rows["tick"][-1]) + intervals.length
    return (found >= 0) & ledger.sent(span, mixed(nodes[rows["node"]], (ticks, intervals.values[found])), last_seqs)
