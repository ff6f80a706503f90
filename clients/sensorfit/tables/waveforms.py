"""Separated or cleaned signals as a CSV, NPZ, WAV, EDF or BDF file."""

import shutil
import zipfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from sensorfit.tables.account import Progress
from sensorfit.tables.outputs import Answer, answered, created, write_table
from sensorfit.tables.recording import Recording
from sensorfit.tables.selection import FileError
from sensorfit.tables.spool import Rows
from sensorfit_kernels.estimator import Floats, Indices

Parts = Iterable[tuple[Rows, Floats]]

_ONE_NODE = (".wav", ".edf", ".bdf")
_LONGEST_GAPS = 10**8
"""Values that the gaps in an EDF file may be filled with."""


def check_format(path: Path, recording: Recording) -> None:
    ending = path.suffix.lower()
    if ending in _ONE_NODE and (len(recording.nodes) > 1 or not 1 <= (recording.sample_rate or 0) < 2**20):
        raise FileError(f"{path}: a {ending} file holds one node at a known sample rate; write .npz or .csv instead")


def write_signals(
    path: Path, recording: Recording, separate: Answer, output: str, names: list[str], progress: Progress
) -> None:
    """Write one `output` of `separate`, whose columns have these `names`, in the format that the path's ending says."""
    parts = ((rows, columns[output]) for rows, columns in answered(recording, separate, progress))
    ending = path.suffix.lower()
    if ending == ".npz":
        _write_npz(path, recording, output, names, parts)
    elif ending == ".wav":
        _write_wav(path, recording, output, parts)
    elif ending in _ONE_NODE:
        _write_edf(path, recording, names, parts)
    else:
        write_table(path, recording, names, ((rows, _own_columns(recording, rows, values).T) for rows, values in parts))


def _own_columns(recording: Recording, rows: Rows, values: Floats) -> Floats:
    """NaN in the columns that a node with fewer channels does not have."""
    return np.where(np.arange(values.shape[1]) < recording.widths[rows["node"], None], values, np.nan)


def _write_npz(path: Path, recording: Recording, output: str, names: list[str], parts: Parts) -> None:
    """An archive takes one array after another, so each waits in a temporary file."""
    with ExitStack() as resources:
        waiting: dict[str, tuple[IO[bytes], NDArray[Any]]] = {}
        for rows, values in parts:
            for node, width in enumerate(recording.widths):
                own, ending = rows["node"] == node, f"_{node}" if len(recording.nodes) > 1 else ""
                for name, array in ((output + ending, values[own, :width]), (f"tick{ending}", rows["tick"][own])):
                    if name not in waiting:
                        waiting[name] = resources.enter_context(TemporaryFile(prefix="sensorfit-")), array[:0].copy()
                    waiting[name][0].write(array.tobytes())
        small: dict[str, Any] = {"nodes": recording.nodes, "channels": names, "fs": recording.sample_rate}
        with created(path) as file, zipfile.ZipFile(file, "w") as archive:
            for name in filter(small.get, small):
                with archive.open(f"{name}.npy", "w") as member:
                    np.save(member, small[name])
            for name, (data, empty) in waiting.items():
                shape = (data.tell() // (empty.itemsize * int(np.prod(empty.shape[1:]))), *empty.shape[1:])
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    header = {"descr": empty.dtype.str, "fortran_order": False, "shape": shape}
                    np.lib.format.write_array_header_1_0(member, header)
                    data.seek(0)
                    shutil.copyfileobj(data, member)


def _write_wav(path: Path, recording: Recording, output: str, parts: Parts) -> None:
    from scipy.io import wavfile

    signals = np.concatenate([np.nan_to_num(values).astype(np.float32) for _, values in parts])
    peak = np.maximum(signals.max(axis=0), -signals.min(axis=0))
    # Sources have no units, so each is made as loud as fits. Channels keep theirs unless they would clip.
    signals /= np.where(peak > 0, peak, 1) if output == "sources" else max(peak.max(), 1)
    with created(path) as file:
        wavfile.write(file, round(recording.sample_rate or 1), signals)


def _write_edf(path: Path, recording: Recording, names: list[str], parts: Parts) -> None:
    """With the input's units, start and annotations. Gaps are bridged by straight lines, and marked as MNE does."""
    import edfio

    pieces = [(rows["tick"].copy(), values) for rows, values in parts]
    ticks, rate = np.concatenate([tick for tick, _ in pieces]), recording.sample_rate or 1.0
    places = _places(ticks, rate / 1000) if recording.timed else ticks
    if (places[-1] - len(places)) * len(names) > _LONGEST_GAPS:
        raise FileError(f"{path}: the recording's gaps are too long to fill; write .npz or .csv instead")
    per_record, seconds = _record(int(places[-1]) + 1, rate)
    length, rate = -(-(int(places[-1]) + 1) // per_record) * per_record, per_record / seconds
    units = recording.signals.units if recording.signals else {}
    make_file, make_signal = (
        (edfio.Bdf, edfio.BdfSignal) if path.suffix.lower() == ".bdf" else (edfio.Edf, edfio.EdfSignal)
    )
    signals = []
    for i, name in enumerate(names):
        values = np.concatenate([values[:, i] for _, values in pieces])
        known = ~np.isnan(values)
        values = np.interp(np.arange(length), places[known], values[known]) if known.any() else np.zeros(length)
        signals.append(
            make_signal(values, rate, label=_ascii(name, 16), physical_dimension=_ascii(units.get(name, ""), 8))
        )
    edges = np.concatenate([[-1], places, [length]])
    notes = [
        ((edges[i] + 1) / rate, (edges[i + 1] - edges[i] - 1) / rate, "BAD_ACQ_SKIP")
        for i in np.flatnonzero(np.diff(edges) > 1)
    ]
    day = start = None
    if recording.signals:
        source = recording.signals.file
        notes, day, start = [*notes, *source.annotations], source.start_date, source.start_time
    try:
        edf = make_file(
            signals,  # type: ignore[arg-type]
            recording=edfio.Recording(startdate=day if day and 1985 <= day.year <= 2084 else None),  # as EDF can
            starttime=start,
            data_record_duration=seconds,
            annotations=[edfio.EdfAnnotation(*each) for each in notes],
        )
    except ValueError as error:
        raise FileError(f"{path} cannot be written ({error}); write .npz or .csv instead") from error
    with created(path) as file:
        edf.write(file)  # type: ignore[arg-type]


def _places(ticks: Indices, samples_per_tick: float) -> Indices:
    """The number of each sample, counting those in gaps. Stamps jitter, so a step of up to 2.5 samples is one."""
    steps = np.rint(np.diff(ticks) * samples_per_tick).astype(np.int64)
    return np.concatenate([[0], np.where(steps > max(2, samples_per_tick + 1), steps, 1).cumsum()])


def _record(samples: int, rate: float) -> tuple[int, float]:
    """The samples and seconds of an EDF record, whose duration has 8 characters. Whole records need no padding."""
    exact = (k for k in range(round(rate), int(rate / 10), -1) if samples % k == 0 and round(k / rate, 6) == k / rate)
    count = next(exact, round(rate))
    return count, round(count / rate, 6)


def _ascii(text: str, length: int) -> str:
    return "".join(letter if " " <= letter <= "~" else "u" if letter in "µμ" else "_" for letter in text)[:length]
