"""The files that `fit` and `apply` write."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from sensorfit.protocol.times import is_date
from sensorfit.tables.account import Progress
from sensorfit.tables.ahead import THREADS, map_ahead
from sensorfit.tables.arrays import from_numpy, text_array
from sensorfit.tables.recording import Recording
from sensorfit.tables.selection import FileError
from sensorfit.tables.spool import Rows
from sensorfit.tables.spreadsheet import as_text, csv_lines
from sensorfit_kernels.estimator import QUALITIES, Arrays, Floats, Indices

Answer = Callable[[Indices, Floats, Indices], Arrays]
"""A fitted model's outputs for the nodes, the `x` and the ticks of some rows."""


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
    """A file takes the path's place only once it is whole, so that a failure keeps the old one."""
    try:
        if path.is_symlink() or (path.exists() and not path.is_file()):  # as /dev/stdout is
            with path.open("wb") as file:
                yield file
            return
        with TemporaryDirectory(prefix=".sensorfit-", dir=path.parent) as folder:
            with (draft := Path(folder, "draft")).open("wb") as file:
                yield file
            if path.exists():
                shutil.copymode(path, draft)
            draft.replace(path)
    except OSError as error:
        raise FileError(f"{path} cannot be written: {error.strerror or error}") from error


def write_rows(path: Path, rows: Iterable[Iterable[object]]) -> None:
    with created(path) as file:
        file.write(csv_lines(rows).encode())


def answered(
    recording: Recording, answer: Answer, progress: Progress, stage: str = "Writing"
) -> Iterator[tuple[Rows, Arrays]]:
    done = 0
    for rows in recording.windows():
        yield rows, answer(rows["node"], recording.features(rows), rows["tick"].copy())
        done += len(rows)
        progress(stage, done, recording.spool.rows)


def write_predictions(path: Path, recording: Recording, answer: Answer, progress: Progress) -> None:
    header, words = ["d"] * len(recording.d) + ["value", "std", "quality"], text_array(QUALITIES)
    parts = (
        (rows, [*rows["d"].T, out["value"], out["std"], words.take(from_numpy(out["quality"]))])
        for rows, out in answered(recording, answer, progress)
    )
    write_table(path, recording, header, parts)


def write_table(
    path: Path, recording: Recording, header: Sequence[str], parts: Iterable[tuple[Rows, Iterable[Floats | pa.Array]]]
) -> None:
    """CSV with each row's time and node before the given columns."""
    nodes = text_array(map(as_text, recording.nodes))
    plain = all(re.fullmatch(r"[\w.:/-]+", node) for node in recording.nodes)
    style = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none" if plain else "needed")
    time_column = _time_column(recording)
    header = ["time" if recording.timed else "index", "node", *header]

    def lines(part: tuple[Rows, Iterable[Floats | pa.Array]]) -> pa.Buffer:
        rows, columns = part
        cells = [time_column(rows["tick"]), nodes.take(from_numpy(rows["node"]))]
        cells += [from_numpy(column) if isinstance(column, np.ndarray) else column for column in columns]
        text = pa.BufferOutputStream()
        pyarrow.csv.write_csv(pa.Table.from_arrays(cells, header), text, style)
        return text.getvalue()

    with created(path) as file:
        file.write(csv_lines([header]).encode().replace(b"\r\n", b"\n"))
        file.writelines(map_ahead(lines, parts, THREADS))


def _time_column(recording: Recording) -> Callable[[Indices], pa.Array]:
    if not recording.timed:
        return from_numpy
    if not any(map(is_date, recording.spool.span())):
        return lambda ticks: from_numpy(ticks / 1000)
    fine = any((rows["tick"] % 1000).any() for rows in recording.windows())
    kind = pa.timestamp("ms" if fine else "s", "UTC" if True in recording.zoned else None)

    def written(ticks: Indices) -> pa.Array:
        times, which = np.unique(ticks if fine else ticks // 1000, return_inverse=True)
        return from_numpy(times).view(kind).cast(pa.string()).take(from_numpy(which))

    return written
