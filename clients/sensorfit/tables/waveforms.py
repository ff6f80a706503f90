"""Separated or cleaned signals as a CSV, NPZ or WAV file."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from sensorfit.tables.account import Progress
from sensorfit.tables.outputs import Answer, answered, created, write_table
from sensorfit.tables.recording import Recording
from sensorfit.tables.selection import FileError
from sensorfit.tables.spool import Rows
from sensorfit_kernels.estimator import Floats, Indices


def check_format(path: Path, recording: Recording) -> None:
    if path.suffix.lower() == ".wav" and (len(recording.nodes) > 1 or not 1 <= (recording.sample_rate or 0) < 2**20):
        raise FileError(f"{path}: a WAV file holds one node at a known sample rate; write .npz or .csv instead")


def write_signals(
    path: Path, recording: Recording, separate: Answer, output: str, names: list[str], progress: Progress
) -> None:
    """Write one `output` of `separate`, whose columns have these `names`, in the format that the path's ending says."""
    parts = ((rows, columns[output]) for rows, columns in answered(recording, separate, progress))
    if path.suffix.lower() not in (".wav", ".npz"):
        write_table(path, recording, names, ((rows, _own_columns(recording, rows, values).T) for rows, values in parts))
        return
    ticks, signals = _by_node(recording, parts)
    with created(path) as file:
        if path.suffix.lower() == ".wav":
            from scipy.io import wavfile

            peak = np.abs(signals[0]).max(axis=0 if output == "sources" else None)
            # Sources have no units, so each is made as loud as fits. Channels keep theirs unless they would clip.
            scale = np.where(peak > 0, peak, 1) if output == "sources" else max(peak, 1)
            wavfile.write(file, round(recording.sample_rate or 1), (signals[0] / scale).astype(np.float32))
            return
        arrays: dict[str, Any] = {"nodes": recording.nodes}
        for i in range(len(signals)):
            ending = f"_{i}" if len(signals) > 1 else ""
            arrays |= {f"{output}{ending}": signals[i], f"tick{ending}": ticks[i]}
        if recording.sample_rate:
            arrays["fs"] = recording.sample_rate
        np.savez(file, **arrays)


def _own_columns(recording: Recording, rows: Rows, values: Floats) -> Floats:
    """NaN in the columns that a node with fewer channels does not have."""
    return np.where(np.arange(values.shape[1]) < recording.widths[rows["node"], None], values, np.nan)


def _by_node(recording: Recording, parts: Iterable[tuple[Rows, Floats]]) -> tuple[list[Indices], list[Floats]]:
    ticks: list[list[Indices]] = [[] for _ in recording.nodes]
    signals: list[list[Floats]] = [[] for _ in recording.nodes]
    for rows, values in parts:
        for node, width in enumerate(recording.widths):
            own = rows["node"] == node
            ticks[node].append(rows["tick"][own])
            signals[node].append(values[own, :width])
    return [np.concatenate(pieces) for pieces in ticks], [np.concatenate(pieces) for pieces in signals]
