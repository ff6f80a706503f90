"""What `FleetRegressor.fit` adds to the kernel's time, on a DataFrame with named nodes."""

import numpy as np
import pandas as pd

from benchmarks.measure import best_seconds, table
from sensorfit.sklearn import FleetRegressor
from sensorfit_kernels import Diffusion, Pooled

NODES, ROUNDS = 1000, 2000


def compare(kind: str, features: int) -> list[object]:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROUNDS, NODES, features))
    d = x @ rng.normal(size=features) + 0.1 * rng.normal(size=(ROUNDS, NODES))
    rows = pd.DataFrame(x.reshape(-1, features), columns=[f"f{i}" for i in range(features)])
    rows["node"] = np.tile([f"sensor-{k}" for k in range(NODES)], ROUNDS)

    def bare() -> None:
        (Pooled(NODES, features) if kind == "pooled" else Diffusion(NODES, features, "all")).update(d, x)

    kernel, front = best_seconds(bare, 3), best_seconds(lambda: FleetRegressor(kind).fit(rows, d.ravel()), 3)
    return [kind, features, kernel, front, f"{front / kernel - 1:+.0%}"]


def main() -> None:
    results = (compare(kind, features) for kind in ("pooled", "diffusion") for features in (3, 16))
    table(f"CPU seconds for {NODES * ROUNDS:,} rows", ["Kind", "Features", "Kernel", "`fit`", "Added"], results)


if __name__ == "__main__":
    main()
