"""Reading small files in tests."""

from contextlib import ExitStack
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np

from sensorfit.tables.recording import read_recording
from sensorfit.tables.selection import Selection


def collected(recording):
    rows = np.concatenate(list(recording.windows()))
    return SimpleNamespace(
        node=[recording.nodes[i] for i in rows["node"]],
        tick=rows["tick"].tolist(),
        x=rows["x"].tolist(),
        d=[[None if np.isnan(value) else value for value in row] for row in rows["d"].tolist()],
        account=recording.accounts[-1],
        recording=recording,
        rows=rows,
    )


def read(*paths, **options):
    """Options that take several columns are given as one text, with | between them."""
    for name in {"x", "d", "time", "missing", "parts"} & options.keys():
        options[name] = tuple(options[name].split("|"))
    with ExitStack() as resources:
        return collected(read_recording(paths, Selection(**options), resources))


def saved(folder, content, name="log.csv"):
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def utc(*parts):
    return round(datetime(*parts, tzinfo=UTC).timestamp() * 1000)
