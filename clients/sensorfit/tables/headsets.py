"""Which columns of a table of signals are channels. Headsets' programs save counters, clocks and motion beside them."""

import re
from typing import NamedTuple

import numpy as np

from sensorfit.tables.arrays import text_array
from sensorfit.tables.layout import Layout
from sensorfit.tables.numbers import is_number, to_floats
from sensorfit.tables.selection import FileError, Selection

_STATED_RATE = re.compile(r'^"?%\s*Sample Rate\s*=\s*([0-9]+(?:\.[0-9]+)?)', re.IGNORECASE | re.MULTILINE)
_MUSE = ["TP9", "AF7", "AF8", "TP10"]
_MUSE_RATE = 256.0


class Headset(NamedTuple):
    name: str
    channels: tuple[str, ...]
    rate: float | None
    """Its times are those of the samples' arrival in bursts, so only this gives their spacing."""


def find_headset(layout: Layout) -> Headset | None:
    header = layout.header
    if stated := _STATED_RATE.search(layout.title):
        # Without a header, the columns are a counter, 4, 8 or 16 electrodes, three of motion and one or two times.
        electrodes = max((count for count in (4, 8, 16) if count + 4 <= layout.width), default=layout.width - 1)
        channels = [name for name in header if re.match("E[EX]G", name)] or map(str, range(2, 2 + electrodes))
        return Headset("OpenBCI", tuple(channels), float(stated[1]) or None)
    numeric = {name.upper(): i for i, name in enumerate(header) if any(map(is_number, layout.cells(i)))}
    if {name for name in numeric if not re.search("AUX|MARKER|^$", name)} == {"TIMESTAMPS", *_MUSE}:
        times = to_floats(text_array(layout.cells(numeric["TIMESTAMPS"])), "timestamps", "point")[0]
        steps = np.diff(times[~np.isnan(times)])
        resampled = len(steps) and not 0.9 < np.median(steps) * _MUSE_RATE < 1.1
        return None if resampled else Headset("Muse", tuple(_MUSE), _MUSE_RATE)
    if set(raw := tuple(f"RAW_{name}" for name in _MUSE)) <= set(header):
        return Headset("Muse", raw, _MUSE_RATE)
    return None


def other_numbers(layout: Layout, selection: Selection) -> tuple[str, ...]:
    """Every column of numbers that has no other use."""
    used = {layout.column(name) for name in selection.columns}
    names = []
    for i in sorted(set(range(layout.width)) - used):
        numbers = [cell for cell in layout.cells(i) if is_number(cell)]
        if 2 * len(numbers) > len(layout.rows):
            named = i < len(layout.header) and layout.header[i] and layout.header.count(layout.header[i]) == 1
            names.append(layout.header[i] if named else str(i + 1))
            steps = np.diff(to_floats(text_array(numbers), names[-1], "point")[0])
            if len(steps) >= 20 and steps.any() and (steps >= 0).all():
                raise FileError(
                    f"column {names[-1]!r} only rises, like a clock; give it to --time, or list the channels with --x"
                )
    if not names:
        raise FileError("there is no column of numbers to take as a channel")
    return tuple(names)
