"""Rows kept in a temporary file and read back in time order, so that memory does not grow with the input."""

from collections.abc import Iterator
from io import BufferedRandom
from itertools import pairwise
from tempfile import gettempdir
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensorfit.tables.selection import FileError
from sensorfit_kernels.estimator import Indices

Rows = NDArray[Any]
"""Records of `tick`, `node`, `x` and `d`."""

WINDOW_BYTES = 3 * 2**20
RUN_BYTES = 16 * 2**20
"""Rows that come out of order are sorted in runs of this size, since each window reads from every run."""
_STRIDE = 64


def empty_rows(count: int, width: int, targets: int) -> Rows:
    return np.empty(count, [("tick", "i8"), ("node", "i8"), ("x", "f8", (width,)), ("d", "f8", (targets,))])


def _is_sorted(rows: Rows) -> bool:
    return bool((rows["tick"][1:] >= rows["tick"][:-1]).all())


def in_time_order(rows: Rows) -> Rows:
    return rows if _is_sorted(rows) else rows.take(np.argsort(rows["tick"], kind="stable"))


class Part(NamedTuple):
    """Some of a file's rows."""

    rows: Rows
    names: list[str]
    """What `node` counts in."""
    position: int
    """Bytes of the file that have been read."""
    unfinished: int = 0
    """How many rows at its end may still change as the file grows."""


class _Run(NamedTuple):
    """Rows that are in order among themselves."""

    offset: int
    rows: int
    marks: Indices  # every _STRIDE-th tick
    last: int


class Spool:
    def __init__(self, file: BufferedRandom, width: int, targets: int) -> None:
        self.width, self.targets = width, targets
        self.rows = 0
        self._file = file
        self._runs: list[_Run] = []
        self._unsorted: list[Rows] = []
        self._written = 0
        self._row_bytes = self.empty(0).itemsize

    def empty(self, count: int) -> Rows:
        return empty_rows(count, self.width, self.targets)

    def append(self, rows: Rows) -> None:
        if not len(rows):
            return
        follows = not self._unsorted and _is_sorted(rows) and (not self._runs or self._runs[-1].last <= rows["tick"][0])
        self._unsorted.append(rows)
        self.rows += len(rows)
        if follows or (self.rows - self._written) * self._row_bytes >= RUN_BYTES:
            self._write_run()

    def _write_run(self) -> None:
        if not self._unsorted:
            return
        pieces, self._unsorted = [np.ascontiguousarray(rows).view(np.uint8) for rows in self._unsorted], []
        rows = (pieces.pop() if len(pieces) == 1 else np.concatenate(pieces)).view(self.empty(0).dtype)
        pieces.clear()
        rows = in_time_order(rows)
        try:
            offset = self._file.seek(self._written * self._row_bytes)
            self._file.write(rows.view(np.uint8).data)
            self._file.flush()
        except OSError as error:
            raise FileError(
                f"the rows cannot be kept in {gettempdir()} ({error.strerror}); set TMPDIR to a larger folder"
            ) from error
        self._runs.append(_Run(offset, len(rows), rows["tick"][::_STRIDE].copy(), int(rows["tick"][-1])))
        self._written += len(rows)

    def span(self) -> tuple[int, int]:
        """The first and the last tick."""
        self._write_run()
        return min(int(run.marks[0]) for run in self._runs), max(run.last for run in self._runs)

    def windows(self, first: int = -(2**63), end: int = 2**63 - 1) -> Iterator[Rows]:
        """The rows with `first` ≤ tick < `end`, by tick and then by arrival. No tick is split between windows."""
        self._write_run()
        if not self._runs:
            return
        firsts, lasts = np.array([(run.marks[0], run.last) for run in self._runs]).T
        marks = np.sort(np.concatenate([run.marks for run in self._runs]))
        step = max(1, WINDOW_BYTES // (self._row_bytes * _STRIDE))
        edges = [*np.unique(marks[::step]).tolist(), int(lasts.max()) + 1]
        for start, stop in pairwise(sorted({min(max(edge, first), end) for edge in edges})):
            runs = [self._runs[i] for i in np.flatnonzero((firsts < stop) & (lasts >= start))]
            if len(rows := self._read(runs, start, stop)):
                yield rows

    def _read(self, runs: list[_Run], start: int, stop: int) -> Rows:
        extents = [
            (
                max(int(run.marks.searchsorted(start)) - 1, 0) * _STRIDE,
                min(int(run.marks.searchsorted(stop)) * _STRIDE, run.rows),
            )
            for run in runs
        ]
        rows = self.empty(sum(last - first for first, last in extents))
        filled = 0
        for run, (first, last) in zip(runs, extents, strict=True):
            self._file.seek(run.offset + first * self._row_bytes)
            self._file.readinto(rows[filled : filled + last - first].view(np.uint8).data)
            filled += last - first
        rows = in_time_order(rows)
        first, last = rows["tick"].searchsorted([start, stop])
        return rows[first:last]
