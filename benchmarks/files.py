"""`sensorfit fit` on a large file against `pandas.read_csv` just loading it, as whole processes.

python -m benchmarks.files [ROWS]
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import table

NODES = 50
SENSORFIT = [sys.executable, "-m", "sensorfit_service"]
COLUMNS = ["--time", "time", "--node", "node", "--d", "ref", "--x", "pm", "--x", "rh", "--x", "temp", "--json"]
PANDAS = """
import sys, time, pandas
start = time.perf_counter()
pandas.read_csv(sys.argv[1])
print(time.perf_counter() - start)
"""
WITHOUT_ARROW = "import sys; sys.modules['pyarrow'] = None"


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    output: str


def write_fleet(path: Path, rows: int) -> None:
    """Air sensors that report once a minute."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv

    random = np.random.default_rng(0)
    minute, node = np.divmod(np.arange(rows), NODES)
    pm, rh, temp = random.gamma(3, 5, rows), random.uniform(30, 90, rows), random.normal(20, 5, rows)
    columns = {
        "time": np.datetime64("2024-01-01T00:00:00") + 60 * minute,
        "node": pa.array([f"s{i:02}" for i in range(NODES)]).take(node),
        "ref": (0.5 * pm - 0.08 * rh + 5 + node / NODES + random.normal(size=rows)).round(2),
        "pm": pm.round(2),
        "rh": rh.round(1),
        "temp": temp.round(1),
    }
    pyarrow.csv.write_csv(pa.table(columns), path, pyarrow.csv.WriteOptions(quoting_style="none"))


def measure(command: list[str]) -> Run:
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode, seconds = os.waitstatus_to_exitcode(status), time.perf_counter() - start
        output.seek(0)
        if process.returncode:
            sys.exit(output.read())
        peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Run(seconds, usage.ru_utime + usage.ru_stime, peak_bytes / 1e6, output.read())


def quickest(command: list[str], repeats: int = 3) -> Run:
    return min(measure(command) for _ in range(repeats))


def main(rows: int = 5_000_000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        large, small = Path(folder, "large.csv"), Path(folder, "small.csv")
        # In another process, since a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as writer:
            list(writer.map(write_fleet, (large, small), (rows, 1000)))
        peer = quickest([sys.executable, "-c", PANDAS, str(large)])
        runs = {
            "pandas.read_csv": peer,
            "pandas.read_csv where pyarrow is not installed": quickest(
                [sys.executable, "-c", WITHOUT_ARROW + PANDAS, str(large)], 2
            ),
        }
        for kind in ("diffusion", "pooled"):
            fit = [*SENSORFIT, "fit", *COLUMNS, "--kind", kind]
            runs[f"sensorfit fit --kind {kind}, 1,000 rows"] = quickest([*fit, str(small)], 2)  # this also compiles
            runs[f"sensorfit fit --kind {kind}"] = quickest([*fit, str(large)])
        table(
            f"{rows:,} rows ({large.stat().st_size / 1e6:.0f} MB); pandas's call alone: {float(peer.output):.2f} s",
            ["Process", "Seconds", "CPU seconds", "Peak MB", "Time ÷ pandas's"],
            ([name, *run[:3], run.seconds / peer.seconds] for name, run in runs.items()),
        )
    table("Start", ["Command", "Seconds"], [["sensorfit --help", quickest([*SENSORFIT, "--help"], 5).seconds]])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
