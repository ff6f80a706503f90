"""What an estimator answers to each sample, and the messages of `/outputs` that carry it."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sensorfit.protocol.samples import NO_TICK, SampleId
from sensorfit_kernels.estimator import QUALITIES, Arrays, Indices
from sensorfit_service.engine.reports import to_json

VALUES_PER_MESSAGE = 20_000
"""Keeps a message under the 1 MiB that websocket libraries take by default."""
BYTES_PER_VALUE = 20
BYTES_PER_MESSAGE = 1024


class Outputs(NamedTuple):
    """What the estimator answered to some samples, a row each."""

    node: Indices  # into `Engine.nodes`
    tick: Indices
    columns: Arrays
    ids: dict[int, SampleId]
    first: int | None = None
    """The cursor of the first row, if these are answers that the record counts."""

    def messages(self, names: Sequence[str]) -> Iterator["OutputsMessage"]:
        values = 4 + sum(column[0].size for column in self.columns.values())
        step, rows = max(1, VALUES_PER_MESSAGE // values), range(len(self.node))
        for first in rows[::step]:
            yield OutputsMessage(self, names, rows[first : first + step], values)


class OutputsMessage:
    """It is rendered when the first subscriber is ready for it, so one that does not read costs no time."""

    def __init__(self, outputs: Outputs, names: Sequence[str], rows: range, values_per_row: int) -> None:
        self._outputs, self._names, self._rows = outputs, names, rows
        self.samples = len(rows)
        self.cursors = None if outputs.first is None else range(outputs.first + rows.start, outputs.first + rows.stop)
        self.size = BYTES_PER_MESSAGE + BYTES_PER_VALUE * values_per_row * len(rows)
        """About how many bytes it takes."""

    @cached_property
    def text(self) -> str:
        (node, tick, columns, ids, _), rows = self._outputs, slice(self._rows.start, self._rows.stop)
        message: dict[str, Any] = {
            "node": [self._names[row] for row in node[rows].tolist()],
            "tick": [None if value == NO_TICK else value for value in tick[rows].tolist()],
        }
        if self.cursors:
            message = {"cursor": list(self.cursors), **message}
        if ids:
            message["id"] = [ids.get(row) for row in self._rows]
        message |= {name: column[rows] for name, column in columns.items()}
        if "quality" in message:
            message["quality"] = np.array(QUALITIES)[message["quality"]]
        return to_json(message).decode()
