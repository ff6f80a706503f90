"""The files that `fit` writes."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from sensorfit.tables.account import Progress
from sensorfit.tables.recording import Recording
from sensorfit.tables.selection import FileError
from sensorfit.tables.spool import Rows
from sensorfit.tables.spreadsheet import as_text, csv_lines
from sensorfit_kernels.estimator import Arrays, Floats, Indices

Answer = Callable[[Indices, Floats], Arrays]
"""A fitted model's outputs for the nodes and the `x` of some rows."""

_EARLIEST_DATE_MS = 10**11
"""Ticks that all lie this near 1970 came from elapsed seconds, not from dates."""


def check_paths(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    """Refuse, before any work, what cannot be written or would overwrite another file of this run."""
    taken = {os.path.realpath(path) for path in inputs if path}
    for path in filter(None, outputs):
        if os.path.realpath(path) in taken:
            raise FileError(f"{path} is already an input or an output; choose another name")
        if os.path.isdir(path) or not os.access(path if os.path.exists(path) else path.parent, os.W_OK):
            raise FileError(f"{path} cannot be written; name a file in a folder that exists")
        taken.add(os.path.realpath(path))


@contextmanager
def created(path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("wb") as file:
            yield file
    except OSError as error:
        raise FileError(f"{path} cannot be written: {error.strerror or error}") from error


def write_rows(path: Path, rows: Iterable[Iterable[object]]) -> None:
    with created(path) as file:
        file.write(csv_lines(rows).encode())


def answered(recording: Recording, answer: Answer, progress: Progress) -> Iterator[tuple[Rows, Arrays]]:
    done = 0
    for rows in recording.windows():
        yield rows, answer(rows["node"], recording.features(rows))
        done += len(rows)
        progress("Writing", done, recording.spool.rows)


def write_predictions(path: Path, recording: Recording, predict: Answer, progress: Progress) -> None:
    header = ["d"] * len(recording.d) + ["value", "std"]
    parts = answered(recording, predict, progress)
    write_table(path, recording, header, ((rows, [*rows["d"].T, out["value"], out["std"]]) for rows, out in parts))


def write_table(
    path: Path, recording: Recording, header: Sequence[str], parts: Iterable[tuple[Rows, Iterable[Floats]]]
) -> None:
    """CSV with each row's time and node before the given columns of numbers."""
    nodes = pa.array(map(as_text, recording.nodes), pa.string())
    time_column = _time_column(recording)
    header = ["time" if recording.timed else "index", "node", *header]
    with created(path) as file:
        file.write(csv_lines([header]).encode().replace(b"\r\n", b"\n"))
        for rows, columns in parts:
            numbers = (pa.array(column, mask=~np.isfinite(column)) for column in columns)
            table = pa.table(list(chain([time_column(rows["tick"]), nodes.take(rows["node"])], numbers)), header)
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))


def _time_column(recording: Recording) -> Callable[[Indices], pa.Array]:
    if not recording.timed:
        return lambda ticks: pa.array(ticks)
    if max(map(abs, recording.spool.span())) < _EARLIEST_DATE_MS:
        return lambda ticks: pa.array(ticks / 1000)
    zone = "UTC" if True in recording.zoned else None
    if any((rows["tick"] % 1000).any() for rows in recording.windows()):
        return lambda ticks: pa.array(ticks, pa.timestamp("ms", zone))
    return lambda ticks: pa.array(ticks // 1000, pa.timestamp("s", zone))
