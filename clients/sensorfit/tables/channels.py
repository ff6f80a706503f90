"""The formats of signal files, each opened by its own library, which is imported only then."""

import logging
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, time
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensorfit.protocol.samples import listed
from sensorfit.tables.npz import numeric_arrays
from sensorfit.tables.selection import FileError, Selection
from sensorfit.tables.source import Source, chosen_parts
from sensorfit_kernels.estimator import Indices

_EVENTS = re.compile(r"(status|trig(ger)?|markers?|events?|sti)\W*\d*", re.IGNORECASE)
_CUT_SHORT = "the file is cut short: it ends before its header says, and was read as far as it goes"


class Channel(NamedTuple):
    name: str
    samples: int
    rate: float | None
    unit: str = ""
    array: str = ""
    """In an NPZ file, the array that it is a column of."""
    usual: bool = True
    """Whether it is read when no channel is named."""


class Annotation(NamedTuple):
    onset: float
    duration: float | None
    text: str


@dataclass(frozen=True)
class Channels:
    """One node's signals."""

    channels: list[Channel]
    read: Callable[[Sequence[int], slice], NDArray[Any]]
    """Some samples of some channels of one rate, as samples × channels, in the file's own units."""
    named: bool = True
    """Whether the channels have names. Then one that serves as a reference stays a channel."""
    name: str = ""
    ticks: Indices | None = None
    """Where the samples have gaps, the place of each."""
    start_date: date | None = None
    start_time: time | None = None
    annotations: list[Annotation] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


Opener = Callable[[Source, Selection], Iterator[Channels]]


def signal_opener(source: Source) -> Opener | None:
    if source.signature.startswith(b"PK"):
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(source.stored) as archive:
            return _npz if any(name.endswith(".npy") for name in archive.namelist()) else None
    signatures: dict[bytes, Opener] = {
        rb"RIFF|RIFX|RF64": _wav,
        rb"0 {7}[^\r\n]{176}\d+ |\xffBIOSEMI": _edf,
        rb"(\xef\xbb\xbf)?Brain ?Vision [\w -]*Header": _brainvision,
        rb"XDF:": _xdf,
    }
    return next((opener for start, opener in signatures.items() if re.match(start, source.signature)), None)


def _channel(name: str, samples: int, rate: float, unit: str) -> Channel:
    return Channel(name, samples, rate, unit, usual=not _EVENTS.fullmatch(name))


def _wav(source: Source, _: Selection) -> Iterator[Channels]:
    from scipy.io import wavfile

    with warnings.catch_warnings(record=True, action="always") as complaints:  # most are about tags and cue points
        rate, data = wavfile.read(source.stored)
    data = data if data.ndim == 2 else data[:, None]
    full_scale = 1.0 if data.dtype.kind == "f" else 2.0 ** (8 * data.itemsize - 1)
    zero = full_scale if data.dtype.kind == "u" else 0.0
    yield Channels(
        [Channel(str(i + 1), len(data), float(rate) or None) for i in range(data.shape[1])],
        lambda columns, rows: (data[rows, columns].astype(np.float64) - zero) / full_scale,
        named=False,
        notes=[_CUT_SHORT] if any("EOF" in str(each.message) for each in complaints) else [],
    )


def _npz(source: Source, selection: Selection) -> Iterator[Channels]:
    arrays = numeric_arrays(source.resources.enter_context(zipfile.ZipFile(source.stored)))
    stated = float(arrays["fs"].rows(slice(0, 1)).item()) if "fs" in arrays and arrays["fs"].size == 1 else 0
    rate = stated if 0 < stated < np.inf else None
    if not (arrays := {name: array for name, array in arrays.items() if array.size > 1}):
        raise FileError("there is no array of numbers")
    main = "x" if "x" in arrays else next(iter(arrays)) if len(arrays) == 1 else ""
    if not selection.x and not main:
        raise FileError(f"there is no array 'x'; name one with --x: {listed(list(arrays))}")
    wanted = [name if name in arrays else name.rpartition(":")[0] or main for name in selection.values]
    channels: list[Channel] = []
    columns: list[tuple[str, int]] = []
    for name in sorted(arrays.keys() & {*wanted, *([] if selection.x else [main])}, key=lambda name: name != main):
        if len(shape := arrays[name].shape) != 2 or shape[0] < shape[1]:
            raise FileError(f"{name!r} has the shape {shape}; save it as samples × channels, with a file for each node")
        columns += [(name, i) for i in range(shape[1])]
        prefix = "" if name == main else f"{name}:"
        channels += [Channel(f"{prefix}{i + 1}", shape[0], rate, "", name, name == main) for i in range(shape[1])]
    if unknown := [name for name in selection.values if name not in arrays and not re.fullmatch(r"(.+:)?\d+", name)]:
        raise FileError(f"there is no array {unknown[0]!r}; the arrays are {listed(list(arrays))}")

    def read(chosen: Sequence[int], rows: slice) -> NDArray[Any]:
        blocks = {name: arrays[name].rows(rows) for name in {columns[i][0] for i in chosen}}
        return np.stack([blocks[columns[i][0]][:, columns[i][1]] for i in chosen], axis=1)

    yield Channels(
        channels,
        read,
        named=False,
        notes=["add --d d to use its references"] if "d" in arrays.keys() - {main, *wanted} else [],
    )


def _edf(source: Source, _: Selection) -> Iterator[Channels]:
    import edfio

    with warnings.catch_warnings(record=True, action="always") as complaints:
        read_file = edfio.read_edf if source.signature.startswith(b"0") else edfio.read_bdf
        file = read_file(source.stored, header_encoding="latin-1")
    notes = [_CUT_SHORT] if any(re.search(r"Incomplete|indicates \d", str(each.message)) for each in complaints) else []
    signals, start_time, start_date = file.signals, None, None
    with suppress(ValueError):  # anonymised
        start_time = file.starttime
        start_date = file.startdate

    def read(columns: Sequence[int], rows: slice) -> NDArray[Any]:
        rate = signals[columns[0]].sampling_frequency
        seconds = rows.start / rate, min(rows.stop / rate, file.duration)
        return np.stack([signals[i].get_data_slice(*seconds) for i in columns], axis=1)

    records = file.num_data_records
    yield Channels(
        [
            _channel(
                each.label, each.samples_per_data_record * records, each.sampling_frequency, each.physical_dimension
            )
            for each in signals
        ],
        read,
        start_date=start_date,
        start_time=start_time,
        annotations=[Annotation(*each) for each in file.annotations],
        notes=notes + ([] if file.is_continuous else ["the recording has pauses, and its parts were joined"]),
    )


def _brainvision(source: Source, _: Selection) -> Iterator[Channels]:
    from mne.io import read_raw_brainvision
    from mne.io.constants import FIFF

    raw = read_raw_brainvision(source.stored, verbose="error")
    described, start = raw.info["chs"], raw.info["meas_date"]
    to_volts = np.array([each["range"] for each in described])
    units = {1.0: "V", 1e-3: "mV", 1e-6: "uV", 1e-9: "nV"}
    yield Channels(
        [
            _channel(each["ch_name"], raw.n_times, raw.info["sfreq"], units.get(each["range"], "") if volts else "")
            for each in described
            for volts in [each["unit"] == FIFF.FIFF_UNIT_V]
        ],
        lambda columns, rows: raw.get_data(list(columns), rows.start, rows.stop, verbose="error").T / to_volts[columns],
        start_date=start and start.date(),
        start_time=start and start.time(),
        annotations=[Annotation(each["onset"], each["duration"], each["description"]) for each in raw.annotations],
    )


def _xdf(source: Source, selection: Selection) -> Iterator[Channels]:
    import pyxdf

    logging.getLogger("pyxdf").addHandler(logging.NullHandler())
    streams = [stream for stream in pyxdf.load_xdf(str(source.stored))[0] if len(stream["time_stamps"])]
    markers = [stream for stream in streams if _text(stream["info"], "channel_format") == "string"]
    regular = [each for each in streams if float(_text(each["info"], "nominal_srate"))]
    regular = [each for each in regular if _text(each["info"], "channel_format") != "string"]
    names = [_text(stream["info"], "name") for stream in regular]
    eeg = [i for i, stream in enumerate(regular) if _text(stream["info"], "type").upper() == "EEG"]
    chosen = chosen_parts("stream", names, eeg or range(len(names)), selection)
    origin = min(regular[i]["time_stamps"][0] for i in chosen)
    for i in chosen:
        yield _xdf_stream(regular[i], origin, markers, names[i] if len(chosen) > 1 else "")


def _xdf_stream(stream: dict[str, Any], origin: float, markers: list[dict[str, Any]], name: str) -> Channels:
    info, data, stamps = stream["info"], stream["time_series"], stream["time_stamps"]
    rate, ticks = float(_text(info, "nominal_srate")), np.arange(len(data))
    for first, _ in info["segments"]:
        ticks[first:] += max(0, round((stamps[first] - origin) * rate) - ticks[first])
    listing = ((info.get("desc") or [None])[0] or {}).get("channels", [None])[0] or {}
    described: list[Any] = [*listing.get("channel", []), *[None] * data.shape[1]][: data.shape[1]]
    labels = [_text(each, "label") for each in described]
    notes = [f"stream {_text(info, 'name')!r}"]
    if info["effective_srate"] and abs(info["effective_srate"] / rate - 1) > 0.01:
        notes.append(f"its header says {rate:g} Hz, but its time stamps show {info['effective_srate']:.4g} Hz")
    return Channels(
        [_channel(labels[i] or str(i + 1), len(data), rate, _text(each, "unit")) for i, each in enumerate(described)],
        lambda columns, rows: data[rows, columns],
        named=all(labels),
        name=name,
        ticks=ticks,
        annotations=[
            Annotation(float(onset), None, " ".join(words))
            for each in markers
            for onset, words in zip(
                np.interp(each["time_stamps"], stamps, ticks) / rate, each["time_series"], strict=True
            )
        ],
        notes=notes,
    )


def _text(element: dict[str, Any] | None, tag: str) -> str:
    return str(((element or {}).get(tag) or [""])[0] or "")
