"""The chosen channels of a signal file, as rows."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction

import numpy as np

from sensorfit.protocol.samples import listed
from sensorfit.tables.account import Account, counted
from sensorfit.tables.channels import Channels, Opener
from sensorfit.tables.columns import candidates, find_column, is_position
from sensorfit.tables.selection import FileError, Selection
from sensorfit.tables.source import Source
from sensorfit.tables.spool import WINDOW_BYTES, Part, empty_rows
from sensorfit_kernels.estimator import LARGEST_VALUE, Floats


def open_signals(opener: Opener, source: Source, selection: Selection) -> list["Signals"]:
    if selection.node or selection.time or selection.series:
        raise FileError("a signal file is one node, and its samples are evenly spaced; leave out --node and --time")
    with _damage():
        found = list(opener(source, selection))
    return [Signals(source, channels, selection) for channels in found]


@contextmanager
def _damage() -> Iterator[None]:
    try:
        yield
    except (FileError, OSError):
        raise
    except Exception as error:  # each library has its own ways to fail
        raise FileError(f"the file is damaged or of a kind that cannot be read ({error})") from error


def _by_label(wanted: str, labels: list[str]) -> int:
    """EDF's labels are a type and a pair of electrodes: 'EEG Fpz-Cz' is also 'Fpz-Cz' and 'Fpz', if no other is."""
    if not is_position(wanted) and not candidates(wanted, labels):
        pairs = [re.sub(r"^[A-Za-z]+ ", "", label) for label in labels]
        for names in (pairs, [pair.partition("-")[0] for pair in pairs]):
            if len(found := candidates(wanted, names)) == 1:
                return found[0]
    return find_column(wanted, labels, len(labels))


class Signals:
    """A channel is chosen by name or number. In an NPZ file, an array is chosen by name and its column as `name:2`."""

    def __init__(self, source: Source, file: Channels, selection: Selection) -> None:
        self.source, self.file = source, file
        self.name = file.name or source.name
        repeated = Counter(channel.name for channel in file.channels)
        self._names = [each.name if repeated[each.name] == 1 else str(i + 1) for i, each in enumerate(file.channels)]
        references = [column for name in selection.d for column in self._find(name)]
        channels = [column for name in selection.x for column in self._find(name)] or self._usual(references)
        self._columns = [*channels, *references]
        self.x, self.d = (tuple(self._names[i] for i in columns) for columns in (channels, references))
        self.units = {self._names[i]: file.channels[i].unit for i in channels}
        self.rate, self._samples = file.channels[channels[0]].rate, file.channels[channels[0]].samples
        self._own = sorted({i for i in self._columns if file.channels[i].rate == self.rate})
        if len(lengths := {file.channels[i].samples: file.channels[i].array for i in self._own}) > 1:
            raise FileError(f"the arrays differ in length: {', '.join(f'{k!r} has {n:,}' for n, k in lengths.items())}")
        form = [counted(len(channels), "channel")] + ([f"{self.rate:g} Hz"] if self.rate else [])
        self.account = Account(source.label, ", ".join(form), rows=self._samples, notes=list(file.notes))
        if other := [i for i in self._columns if i not in self._own]:
            self.account.notes.append(f"resampled to {self.rate:g} Hz: {self._with_rates(other)}")
        if file.named and not selection.x and (left := sorted(set(range(len(self._names))) - set(self._columns))):
            self.account.notes.append(f"left out unless named with --x or --d: {self._with_rates(left)}")

    def parts(self) -> Iterator[Part]:
        step = max(1, WINDOW_BYTES // (8 * len(self._columns)))
        others = {i: self._resampled(i) for i in self._columns if i not in self._own}
        order = list(map([*self._own, *others].index, self._columns))
        for first in range(0, self._samples, step):
            span = slice(first, min(first + step, self._samples))
            with _damage():
                own = self.file.read(self._own, span)
            values = np.column_stack([own, *(each[span] for each in others.values())])[:, order]
            rows = empty_rows(len(values), len(self.x), len(self.d))
            rows["tick"] = np.arange(span.start, span.stop) if self.file.ticks is None else self.file.ticks[span]
            rows["node"] = 0
            rows["x"], rows["d"] = np.hsplit(values, [len(self.x)])
            for column in (rows["x"], rows["d"]):
                column[np.abs(column) > LARGEST_VALUE] = np.nan
            missing = np.isnan(rows["x"])
            usable = ~missing.all(axis=1)
            self.account.skip("no value is a finite number", int((~usable).sum()))
            self.account.incomplete += int(missing[usable].any(axis=1).sum())
            yield Part(rows[usable], [self.name], self.source.size * span.stop // self._samples)

    def _find(self, wanted: str) -> list[int]:
        channels = self.file.channels
        array, _, number = wanted.rpartition(":")
        if whole := [i for i, channel in enumerate(channels) if channel.array == wanted]:
            return whole
        if self.file.named or not is_position(number):
            return [_by_label(wanted, [channel.name for channel in channels])]
        among = [i for i, channel in enumerate(channels) if (channel.array == array if array else channel.usual)]
        if not 1 <= int(number) <= len(among):
            raise FileError(f"there is no channel {wanted!r}; they go by number, from 1 to {len(among)}")
        return [among[int(number) - 1]]

    def _usual(self, references: list[int]) -> list[int]:
        """The signals at the rate that most have, or the highest of such rates."""
        rates = {i: channel.rate or 0 for i, channel in enumerate(self.file.channels) if channel.usual}
        rates = {i: rate for i, rate in rates.items() if self.file.named or i not in references}
        if not rates:
            raise FileError("there is no signal to take as a channel")
        usual = max((count, rate) for rate, count in Counter(rates.values()).items())[1]
        return [i for i, rate in rates.items() if rate == usual]

    def _resampled(self, column: int) -> Floats:
        from scipy.signal import resample_poly

        samples = self.file.channels[column].samples
        ratio = Fraction(self._samples, samples)
        values = self.file.read([column], slice(0, samples))[:, 0]
        return np.asarray(resample_poly(values, ratio.numerator, ratio.denominator, padtype="edge"), np.float64)

    def _with_rates(self, columns: list[int]) -> str:
        return listed([f"{self._names[i]!r} ({self.file.channels[i].rate:g} Hz)" for i in columns])
