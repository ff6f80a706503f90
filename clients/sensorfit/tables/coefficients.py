"""A user's existing coefficients, from a table such as `fit --csv` prints."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from sensorfit.tables.columns import is_position
from sensorfit.tables.recording import read_recording
from sensorfit.tables.selection import FileError, Selection


def read_coefficients(
    path: Path, features: Sequence[str], nodes: Sequence[str], node_column: str | None
) -> dict[str, dict[str, Any]]:
    """`w` and `intercept` by node. A table with no column `node` or `node_column` has one row, for all `nodes`."""

    def read(prefix: str) -> dict[str, dict[str, Any]]:
        columns = (*(prefix + name for name in features), "intercept")
        with ExitStack() as resources:
            for node in ["node", *([node_column] if node_column and not is_position(node_column) else [])]:
                selection = Selection(columns, node=node, node_optional=True, missing=("none",))
                if (table := read_recording([path], selection, resources)).node_column:
                    break
            rows = np.concatenate(list(table.windows()))
        if faults := [line for line in table.accounts[0].reasons() if "every feature" not in line]:
            raise FileError(f"{path}: {faults[0]}")
        if len(rows) > len(table.nodes):
            raise FileError(f"{path}: give one row for each name in a column 'node', or a single row for all")
        lines = {table.nodes[node]: x for node, x in zip(rows["node"], np.nan_to_num(rows["x"]).tolist(), strict=True)}
        lines = lines if table.node_column else dict.fromkeys(nodes, *lines.values())
        return {name: {"w": line[:-1], "intercept": line[-1]} for name, line in lines.items()}

    try:
        return read("w_")
    except FileError as error:
        if "there is no column 'w_" not in str(error):
            raise
    return read("")
