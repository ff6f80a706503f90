"""Which values are stuck: a run of equal values much longer than that column's runs have been, at this node alone."""

from sensorfit_kernels.jit.compiling import kernel
from sensorfit_kernels.jit.linear import INNER
from sensorfit_kernels.regression.health.fences import PEERS_ASKED
from sensorfit_kernels.regression.health.tables import Stream

SHORTEST_RUN = 16
AT_REST = 6
CHANGES_TO_KNOW = 32
"""Until a column has changed this often, nobody knows how long its runs are."""
LONGEST_RUN = 2**16 - 1


@kernel(**INNER, forceinline=True)
def count_run(stream: Stream, k: int, i: int, repeated: bool) -> bool:
    """Go on with a run or end it, and say whether it is too long."""
    column, counts, run = stream.columns[i], stream.counts[0], int(stream.runs[k, i])
    if not repeated and not run:
        return False
    samples = counts.samples + counts.lent_samples
    age = (column.run_ages + column.lent_ages) / samples
    limit = SHORTEST_RUN + age * (1 + age)  # the runs of a slow column have a long tail
    stream.runs[k, i] = min(run + 1, LONGEST_RUN) if repeated else 0
    column.repeats += repeated
    if not repeated:
        counted = min(run, 2 * limit)  # so that a fault teaches little, and a slow column is still learnt
        column.run_ages += counted * (counted + 1) / 2
    return repeated and run + 1 >= limit and samples - column.repeats - column.lent_repeats >= CHANGES_TO_KNOW


@kernel(**INNER, forceinline=True)
def peers_rest(stream: Stream, k: int, i: int) -> bool:
    """Whether a column is at rest in half of the other nodes too, as dust is in clean air."""
    nodes, asked, still = len(stream.sources), 0, 0
    for step in range(1, min(nodes, PEERS_ASKED)):
        asked += stream.sources[(k + step) % nodes].samples > 0
        still += stream.runs[(k + step) % nodes, i] >= AT_REST
    return 0 < asked <= 2 * still
