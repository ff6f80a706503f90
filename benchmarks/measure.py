"""Timing and tables, shared by the benchmarks."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from threadpoolctl import threadpool_limits


def best_seconds(work: Callable[[], object], repeats: int = 5, clock: Callable[[], float] = time.process_time) -> float:
    """The least time of several runs: CPU time, unless another clock is given."""
    times = []
    with threadpool_limits(1):  # idle BLAS threads spin, which would count as CPU time
        for _ in range(repeats):
            start = clock()
            work()
            times.append(clock() - start)
    return min(times)


def rate(per_second: float) -> str:
    if per_second >= 1e6:
        return f"{per_second / 1e6:.3g}M" if per_second < 999.5e6 else f"{per_second / 1e9:.3g}G"
    return f"{per_second / 1e3:.0f}k" if per_second >= 1e4 else f"{per_second:,.0f}"


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is measured."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        cells = (
            f"{cell:.3g}"
            if isinstance(cell, float) and abs(cell) < 999.5
            else f"{cell:,.0f}"
            if isinstance(cell, float)
            else str(cell)
            for cell in row
        )
        print(f"| {' | '.join(cells)} |", flush=True)


def public_data() -> Path | None:
    """The folder of public recordings, where the environment names one."""
    folder = os.environ.get("SENSORFIT_TEST_DATA")
    return Path(folder) if folder else None
