"""The short programs that do the work of `sensorfit fit` with other libraries. Each imports only what it uses.

python -m benchmarks.file_peers KIND READING FILE...
"""

import json
import sys
import time
from typing import Any


def load_only(paths: list[str], with_arrow: bool) -> None:
    if not with_arrow:
        sys.modules["pyarrow"] = None  # type: ignore[assignment]
    import pandas as pd

    start = time.perf_counter()
    pd.read_csv(paths[0])
    print(time.perf_counter() - start)


def filter_each_node(kind: str, reading: dict[str, Any], paths: list[str]) -> None:
    """Unlike `fit`, it is told the separator and the time format, and its nodes learn nothing from each other."""
    import numpy as np
    import padasip
    import pandas as pd

    tables = [pd.read_csv(path, sep=reading["separator"], decimal=reading["decimal"]) for path in paths]
    table = pd.concat(tables).dropna()
    table["time"] = pd.to_datetime(table["time"], format=reading["time_format"])
    table = table.sort_values("time", kind="stable")
    d, x = table["ref"].to_numpy(), np.column_stack([table.iloc[:, 3:], np.ones(len(table))])
    make, mu = (padasip.filters.FilterRLS, 0.999) if kind == "pooled" else (padasip.filters.FilterLMS, 1e-6)
    for rows in table.groupby("node").indices.values():
        make(x.shape[1], mu=mu, w="zeros").run(d[rows], x[rows])


def evaluate(paths: list[str]) -> None:
    """A regression for each node on the first 70% of the rows, scored beside the raw value on the rest."""
    import numpy as np
    import pandas as pd
    from sklearn.linear_model import LinearRegression
    from sklearn.metrics import mean_absolute_error, root_mean_squared_error

    table = pd.read_csv(paths[0], parse_dates=["time"]).dropna().sort_values("time", kind="stable")
    features, split = list(table.columns[3:]), table["time"].iloc[int(0.7 * len(table))]
    scored = []
    for _, rows in table.groupby("node"):
        early, later = rows[rows["time"] < split], rows[rows["time"] >= split]
        scored.append(
            later.assign(value=LinearRegression().fit(early[features], early["ref"]).predict(later[features]))
        )
    for rows in [*scored, pd.concat(scored)]:
        for values in (rows["value"], rows[features[0]]):
            errors = root_mean_squared_error(rows["ref"], values), mean_absolute_error(rows["ref"], values)
            print(*errors, values.corr(rows["ref"]) ** 2, *np.polyfit(rows["ref"], values, 1))


def separate(paths: list[str]) -> None:
    import numpy as np
    from sklearn.decomposition import FastICA

    FastICA(random_state=0).fit(np.load(paths[0])["x"])


if __name__ == "__main__":
    kind, reading, *paths = sys.argv[1:]
    if kind in ("load", "load-without-arrow"):
        load_only(paths, with_arrow=kind == "load")
    elif kind == "evaluate":
        evaluate(paths)
    elif kind == "iva":
        separate(paths)
    else:
        filter_each_node(kind, json.loads(reading), paths)
