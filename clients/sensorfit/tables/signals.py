"""Signals in WAV and NPZ files."""

import struct
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensorfit.protocol.samples import listed
from sensorfit.tables.account import Account, counted
from sensorfit.tables.columns import is_position
from sensorfit.tables.selection import FileError, Selection
from sensorfit.tables.source import Source
from sensorfit.tables.spool import WINDOW_BYTES, Part, empty_rows
from sensorfit_kernels.estimator import LARGEST_VALUE

_WAV = (b"RIFF", b"RIFX", b"RF64")


def holds_signals(source: Source) -> bool:
    if source.signature.startswith(b"PK"):
        with source.errors(), suppress(zipfile.BadZipFile), zipfile.ZipFile(source.stored) as archive:
            return any(name.endswith(".npy") for name in archive.namelist())
    return source.signature.startswith(_WAV)


class Signals:
    """Arrays of samples × channels. A channel is chosen by number, an array by name, and its column as `name:2`."""

    def __init__(self, source: Source, selection: Selection) -> None:
        if selection.node or selection.time:
            raise FileError("a signal file is one node, and its samples are evenly spaced; leave out --node and --time")
        self.source = source
        self.rate: float | None = None
        """Samples a second, where the file says."""
        self._zero, self._full_scale = 0.0, 1.0
        try:
            self._arrays = self._load_wav() if source.signature.startswith(_WAV) else self._load_npz()
        except (ValueError, struct.error, zipfile.BadZipFile, UnboundLocalError) as error:
            raise FileError(f"the file is damaged or of a kind that cannot be read ({error})") from error
        self._main = "x" if "x" in self._arrays else next(iter(self._arrays)) if len(self._arrays) == 1 else None
        if not selection.x and self._main is None:
            raise FileError(f"there is no array 'x'; name one with --x: {listed(list(self._arrays))}")
        references = [column for name in selection.d for column in self._find(name)]
        channels = [column for name in selection.x for column in self._find(name)]
        channels = channels or [column for column in self._find(str(self._main)) if column not in references]
        self._columns = [*channels, *references]
        self.x, self.d = (tuple(map(self._name, columns)) for columns in (channels, references))
        lengths = {name: len(self._arrays[name]) for name, _ in self._columns}
        if len(set(lengths.values())) > 1:
            raise FileError(f"the arrays differ in length: {', '.join(f'{k!r} has {n:,}' for k, n in lengths.items())}")
        form = [counted(len(channels), "channel")] + ([f"{self.rate:g} Hz"] if self.rate else [])
        form += ["add --d d to use its references"] if "d" in self._arrays.keys() - lengths else []
        self.account = Account(source.label, ", ".join(form), rows=max(lengths.values()))

    def parts(self) -> Iterator[Part]:
        step = max(1, WINDOW_BYTES // (8 * len(self._columns)))
        for first in range(0, self.account.rows, step):
            values = np.stack([self._arrays[name][first : first + step, i] for name, i in self._columns], axis=1)
            values = (values.astype(np.float64) - self._zero) / self._full_scale
            rows = empty_rows(len(values), len(self.x), len(self.d))
            rows["tick"], rows["node"] = np.arange(first, first + len(rows)), 0
            rows["x"], rows["d"] = np.hsplit(values, [len(self.x)])
            usable = (np.abs(rows["x"]) <= LARGEST_VALUE).all(axis=1) & ~(np.abs(rows["d"]) > LARGEST_VALUE).any(axis=1)
            self.account.skip("a value is not a finite number", int((~usable).sum()))
            yield Part(rows[usable], None, self.source.size * (first + len(rows)) // self.account.rows)

    def _load_wav(self) -> dict[str, NDArray[Any]]:
        from scipy.io import wavfile

        with warnings.catch_warnings():
            warnings.simplefilter("ignore", wavfile.WavFileWarning)  # about tags and cue points
            rate, data = wavfile.read(self.source.stored)
        self.rate = float(rate) or None
        if data.dtype.kind != "f":
            self._full_scale = 2.0 ** (8 * data.itemsize - 1)
            self._zero = self._full_scale if data.dtype.kind == "u" else 0.0
        return {"x": data if data.ndim == 2 else data[:, None]}

    def _load_npz(self) -> dict[str, NDArray[Any]]:
        with np.load(self.source.stored, allow_pickle=False) as archive:
            arrays = {name: array for name in archive.files if (array := np.asarray(archive[name])).dtype.kind in "iuf"}
        if "fs" in arrays and arrays["fs"].size == 1 and 0 < arrays["fs"].item() < np.inf:
            self.rate = float(arrays["fs"].item())
        return {name: array[:, None] if array.ndim == 1 else array for name, array in arrays.items() if array.size > 1}

    def _find(self, wanted: str) -> list[tuple[str, int]]:
        name, _, number = (wanted, "", "") if wanted in self._arrays else wanted.rpartition(":")
        name = name or (self._main if is_position(number) and self._main else wanted)
        if name not in self._arrays:
            raise FileError(f"there is no array {name!r}; the arrays are {listed(list(self._arrays))}")
        shape = self._arrays[name].shape
        if len(shape) != 2 or 0 < shape[0] < shape[1]:
            raise FileError(f"{name!r} has the shape {shape}; save it as samples × channels, with a file for each node")
        if number and not (is_position(number) and 1 <= int(number) <= shape[1]):
            raise FileError(f"there is no channel {wanted!r}; they go by number, from 1 to {shape[1]}")
        return [(name, int(number) - 1)] if number else [(name, i) for i in range(shape[1])]

    def _name(self, column: tuple[str, int]) -> str:
        name, i = column
        return str(i + 1) if name == self._main else f"{name}:{i + 1}"
