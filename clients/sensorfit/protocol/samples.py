"""Samples as columns: the form in which they travel from a socket to a kernel."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain

import numpy as np

from sensorfit_kernels.estimator import NO_TICK, Floats, Indices

__all__ = ["NO_TICK", "Decoded", "SampleId", "Samples", "listed", "wrong_length"]

SampleId = int | str


@dataclass(slots=True)
class Samples:
    names: Sequence[str]
    node: Indices  # (samples,), into `names`
    x: Floats  # (samples, width)
    d: Floats  # (samples, targets), NaN where none was given
    tick: Indices  # (samples,), NO_TICK where none was given

    def __len__(self) -> int:
        return len(self.node)

    def __getitem__(self, rows: slice) -> "Samples":
        return Samples(self.names, self.node[rows], self.x[rows], self.d[rows], self.tick[rows])


@dataclass(slots=True)
class Decoded:
    """Samples in a network's layout, with what few of them have, by row."""

    samples: Samples
    rejected: dict[int, str] = field(default_factory=dict)
    ids: dict[int, SampleId] = field(default_factory=dict)
    late_labels: set[int] = field(default_factory=set)
    """Rows that give only `d`, for the earlier sample with their id."""

    @staticmethod
    def join(parts: Sequence["Decoded"]) -> "Decoded":
        if len(parts) == 1:
            return parts[0]
        columns = [part.samples for part in parts]
        name_offsets = accumulate((len(samples.names) for samples in columns), initial=0)
        whole = Decoded(
            Samples(
                list(chain.from_iterable(samples.names for samples in columns)),
                np.concatenate([samples.node + offset for samples, offset in zip(columns, name_offsets, strict=False)]),
                np.concatenate([samples.x for samples in columns]),
                np.concatenate([samples.d for samples in columns]),
                np.concatenate([samples.tick for samples in columns]),
            )
        )
        for part, offset in zip(parts, accumulate(map(len, columns), initial=0), strict=False):
            whole.rejected.update((row + offset, reason) for row, reason in part.rejected.items())
            whole.ids.update((row + offset, sample_id) for row, sample_id in part.ids.items())
            whole.late_labels.update(row + offset for row in part.late_labels)
        return whole


def listed(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= 8 else f"{', '.join(names[:7])} … {names[-1]}"


def wrong_length(column: str, length: int, names: Sequence[str]) -> str:
    expected = f"{len(names)} ({listed(names)})" if names else "none"
    return f"{column} has {length} value{'' if length == 1 else 's'}, expected {expected}"
