"""Admission: which samples go in, and what each message is told. It changes nothing until `record`."""

from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from sensorfit.protocol.decoding import Head
from sensorfit.protocol.errors import SensorfitError
from sensorfit.protocol.limits import MAX_NAME_LENGTH
from sensorfit.protocol.messages import Ack, Rejection
from sensorfit.protocol.samples import Decoded, SampleId
from sensorfit.protocol.specs import BaseSpec
from sensorfit_kernels.estimator import LARGEST_VALUE, Floats, Indices
from sensorfit_service.engine.entries import Admitted
from sensorfit_service.engine.labels import AwaitedLabels, Key
from sensorfit_service.engine.producers import Producers
from sensorfit_service.engine.roster import Roster, name_hashes
from sensorfit_service.engine.screening import screen

Answer = Ack | SensorfitError
"""An error carries the message's `seq` among its details."""


class Admission:
    def __init__(self, spec: BaseSpec, nodes: Sequence[str]) -> None:
        self.producers = Producers()
        self.awaited = AwaitedLabels(len(spec.layout().x))
        self.reconfigure(spec, nodes)

    def reconfigure(self, spec: BaseSpec, nodes: Sequence[str]) -> None:
        self.layout = spec.layout()
        self.roster = Roster(nodes)
        self.open = spec.nodes is None

    def admit(
        self,
        messages: Sequence[Head | SensorfitError],
        decoded: Decoded,
        most_nodes: Callable[[], int],
        after: Admitted | None = None,
    ) -> tuple[Admitted | None, list[Answer]]:
        """The log entry for these messages, if they bring anything new, and an answer for each.

        They may come `after` an entry that is not yet recorded, if they `can_follow` it.
        """
        samples, rejected = decoded.samples, decoded.rejected
        sizes = [0 if isinstance(message, SensorfitError) else message.size for message in messages]
        ends = np.fromiter(accumulate(sizes), np.int64, len(sizes))
        node, digests = self.check(decoded, ends)
        answers, receipts = self._sequence(messages, digests.tolist(), after.receipts if after else {})

        new = [isinstance(answer, Ack) and not answer.duplicate for answer in answers]
        keep = np.repeat(new, sizes)
        keep[list(rejected)] = False
        ids = self._match_labels(decoded, keep)
        joined = self._join(decoded, node, keep, most_nodes)

        rows = sorted(rejected)
        for row, index in zip(rows, np.searchsorted(ends, rows, side="right").tolist(), strict=True):
            if isinstance(ack := answers[index], Ack):
                if not isinstance(ack.rejected, list):
                    ack.rejected = []
                ack.rejected.append(Rejection(row - int(ends[index]) + sizes[index], explain(decoded, row)))
                ack.accepted -= 1

        columns = node, samples.tick, samples.x, samples.d
        if not keep.all():
            kept_before = np.concatenate([[0], np.cumsum(keep)])
            ids = [(int(kept_before[row]), sample_id) for row, sample_id in ids if keep[row]]
            ends, columns = kept_before[ends], (node[keep], samples.tick[keep], samples.x[keep], samples.d[keep])
        return Admitted(joined, receipts, ids, ends, *columns) if receipts or len(columns[0]) else None, answers

    def can_follow(self, entry: Admitted) -> bool:
        """Whether recording this entry changes nothing but its producers' numbers."""
        return not entry.joined and not entry.ids and self.producers.has_room(len(entry.receipts))

    def record(self, entry: Admitted) -> None:
        if entry.joined:
            self.roster.extend(entry.joined)
        self.producers.record(entry.receipts)
        for row, sample_id in entry.ids if self.layout.labelled else ():
            key = self.roster.names[entry.node[row]], sample_id
            if np.isnan(entry.d[row, 0]):
                self.awaited.hold(key, entry.x[row])
            else:
                self.awaited.release(key)

    def check(self, decoded: Decoded, message_ends: Indices) -> tuple[Indices, Indices]:
        """Reject unknown nodes and invalid values. Gives each sample's node (-1 if new) and each message's digest."""
        samples, rejected, layout = decoded.samples, decoded.rejected, self.layout
        rows = self.roster.rows(samples.names)
        hashes = self.roster.hashes[rows] if len(self.roster) else np.empty(len(rows), np.uint64)
        strangers = np.flatnonzero(rows < 0)
        hashes[strangers] = name_hashes([samples.names[i] for i in strangers.tolist()])
        node, identity = rows[samples.node], hashes[samples.node]
        for row in np.flatnonzero(node < 0).tolist():
            name = samples.names[samples.node[row]]
            if not 0 < len(name) <= MAX_NAME_LENGTH or "\0" in name:
                rejected.setdefault(row, f"a node's name has 1 to {MAX_NAME_LENGTH} characters, none of them zero")
            elif not self.open:
                rejected.setdefault(row, "it is not one of the network's nodes; PATCH it into `add_nodes`")
        if decoded.ids:
            identity[list(decoded.ids)] += name_hashes(list(map(repr, decoded.ids.values())))

        bad_column, digests = np.empty(len(node), np.int64), np.empty(len(message_ends), np.int64)
        if screen(
            message_ends, identity, samples.tick, samples.x, samples.d, layout.low, layout.high, bad_column, digests
        ):
            for row in np.flatnonzero(bad_column >= 0).tolist():
                if row not in rejected and (reason := self._invalid(decoded, row, int(bad_column[row]))):
                    rejected[row] = reason
        return node, digests

    def _invalid(self, decoded: Decoded, row: int, column: int) -> str | None:
        samples, layout = decoded.samples, self.layout
        width = len(layout.x)
        if row in decoded.late_labels:  # its x is a placeholder, which need not lie in the features' ranges
            column = width
        if column < width:
            names = layout.node_x.get(samples.names[samples.node[row]], layout.x)
            what, value = f"x {names[column]!r}", samples.x[row, column]
        else:
            what, value = "d" if layout.labelled else f"d {layout.d[column - width]!r}", samples.d[row, column - width]
        if layout.low[column] <= value <= layout.high[column]:
            return None
        if abs(value) <= LARGEST_VALUE:
            return f"{what} is {value:g}, outside its valid range of {layout.low[column]:g} to {layout.high[column]:g}"
        return f"{what} is {value:g}; a value must be finite and at most {LARGEST_VALUE:g} in size"

    def _sequence(
        self, messages: Sequence[Head | SensorfitError], digests: list[int], earlier: dict[str, list[int]]
    ) -> tuple[list[Answer], dict[str, list[int]]]:
        answers: list[Answer] = []
        receipts: dict[str, list[int]] = {}
        pending = {producer: list(digests) for producer, digests in earlier.items()}
        for message, digest in zip(messages, digests, strict=True):
            if isinstance(message, SensorfitError):
                answers.append(message)
            elif message.producer is None or message.seq is None:
                answers.append(Ack(message.seq, message.size))
            else:
                try:
                    new = self.producers.is_new(
                        message.producer, message.seq, digest, pending.get(message.producer, ())
                    )
                except SensorfitError as error:
                    error.details["seq"] = message.seq
                    answers.append(error.with_traceback(None))
                    continue
                if new:
                    receipts.setdefault(message.producer, []).append(digest)
                    pending.setdefault(message.producer, []).append(digest)
                answers.append(Ack(message.seq, message.size, (), not new))
        return answers, receipts

    def _match_labels(self, decoded: Decoded, keep: NDArray[np.bool_]) -> list[tuple[int, SampleId]]:
        """Give each late label the features of the sample with its id, which may be among these very messages."""
        samples = decoded.samples
        here: dict[Key, Floats | None] = {}
        for row, sample_id in decoded.ids.items() if self.layout.labelled else ():
            if not keep[row]:
                continue
            key = samples.names[samples.node[row]], sample_id
            if row in decoded.late_labels:
                if (x := here[key] if key in here else self.awaited.find(key)) is None:
                    keep[row] = False
                    decoded.rejected[row] = (
                        f"no sample with id {sample_id!r} awaits a label: it has one, was never sent, "
                        f"or is older than the last {self.awaited.capacity:,}"
                    )
                    continue
                samples.x[row] = x
            here[key] = samples.x[row] if np.isnan(samples.d[row, 0]) else None
        return [(row, sample_id) for row, sample_id in decoded.ids.items() if keep[row]]

    def _join(
        self, decoded: Decoded, node: Indices, keep: NDArray[np.bool_], most_nodes: Callable[[], int]
    ) -> list[str]:
        """Give rows to the new nodes of accepted samples, in order of appearance."""
        joined: dict[str, int] = {}
        rows = np.flatnonzero(keep & (node < 0))
        max_nodes = most_nodes() if len(rows) else 0
        for row, index in zip(rows.tolist(), decoded.samples.node[rows].tolist(), strict=True):
            name, next_row = decoded.samples.names[index], len(self.roster) + len(joined)
            if name in joined or next_row < max_nodes:
                node[row] = joined.setdefault(name, next_row)
            else:
                keep[row] = False
                decoded.rejected[row] = (
                    f"the network has {next_row:,} nodes, all that the limits and the memory budget allow"
                )
        return list(joined)


def explain(decoded: Decoded, row: int) -> str:
    """Why a row was rejected, and whose it is."""
    name = decoded.samples.names[decoded.samples.node[row]]
    return f"node {name[:MAX_NAME_LENGTH]!r}: {decoded.rejected[row]}" if name else decoded.rejected[row]
