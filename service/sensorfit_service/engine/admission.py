"""Admission: which samples go in, and what each message is told. It changes nothing until `record`."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from sensorfit.protocol.errors import SensorfitError
from sensorfit.protocol.messages import Reference
from sensorfit.protocol.samples import NO_TICK, Decoded
from sensorfit.protocol.specs import BaseSpec
from sensorfit_kernels.estimator import LARGEST_VALUE, Indices
from sensorfit_service.engine.acks import Acks, Answer, Messages
from sensorfit_service.engine.checks import explain, name_fault, reference_fault, reject_values
from sensorfit_service.engine.entries import Admitted, Changed, Span
from sensorfit_service.engine.labels import Held, Identified, Key
from sensorfit_service.engine.producers import Producers
from sensorfit_service.engine.record import Record
from sensorfit_service.engine.roster import Roster, name_hashes
from sensorfit_service.engine.screening import screen

__all__ = ["Admission", "Answer"]


def _has_negative(rows: Indices) -> bool:
    return bool(len(rows)) and rows[rows.argmin()] < 0  # a third of the time of `min` on a few


class _Joining:
    """Gives rows to new nodes, in order of appearance."""

    def __init__(self, roster: Roster, most_nodes: Callable[[], int]) -> None:
        self.rows: dict[str, int] = {}
        self._roster, self._most_nodes, self._most = roster, most_nodes, -1

    def row(self, name: str) -> int | None:
        if (row := self._roster.row.get(name, self.rows.get(name))) is None:
            self._most = self._most_nodes() if self._most < 0 else self._most
            if (count := len(self._roster) + len(self.rows)) < self._most:
                row = self.rows[name] = count
        return row

    @property
    def full(self) -> str:
        return (
            f"the network has {len(self._roster) + len(self.rows):,} nodes, all that the limits and the memory budget "
            "allow; remove some, or PATCH expire_after"
        )


class Admission:
    def __init__(self, spec: BaseSpec, nodes: Sequence[str], record: Record) -> None:
        self.layout, self.roster, self.open = spec.layout(), Roster(nodes), spec.nodes is None
        self.producers = Producers()
        self.identified = Identified(len(self.layout.x))
        self.resets: Counter[str] = Counter()
        """How often an operator has reset or removed each node."""
        self._record = record  # only for how far back it reaches, which may move while messages are admitted

    def change(self, entry: Changed, spec: BaseSpec) -> None:
        old, self.layout, self.open = self.layout, spec.layout(), spec.nodes is None
        removed = self.roster.row.keys() - entry.nodes
        self.resets.update([*entry.reset, *(() if entry.expiry else sorted(removed))])
        self.roster = Roster(entry.nodes)
        if (old.x, old.d, old.node_x) != (self.layout.x, self.layout.d, self.layout.node_x):
            self.producers.forget_digests()
        if removed or entry.reset or old.x != self.layout.x:
            columns = Roster(old.x).rows(self.layout.x).tolist()
            self.identified = self.identified.of(set(entry.nodes) - set(entry.reset), columns)

    def admit(
        self, messages: Messages, decoded: Decoded, most_nodes: Callable[[], int], after: Admitted | None = None
    ) -> tuple[Admitted | None, list[Answer]]:
        """The log entry for these messages, if they bring anything new, and an answer for each.

        They may come `after` an entry that is not yet recorded, if they `can_follow` it.
        """
        sizes = [0 if isinstance(message, SensorfitError) else message.size for message in messages]
        ends = np.fromiter(accumulate(sizes), np.int64, len(sizes))
        node, digests, faults = self.check(decoded, ends)
        samples, rejected, strangers = decoded.samples, decoded.rejected, _has_negative(node)
        entry = Admitted([], {}, [], ends, node, samples.tick, samples.x, samples.d)
        acks = Acks(self.producers, entry, messages, digests.tolist(), after.receipts if after else {})
        joining = _Joining(self.roster, most_nodes)

        if rejected or decoded.ids or acks.not_new or strangers:
            fresh = np.repeat([index not in acks.not_new for index in range(len(sizes))], sizes)
            self._select(entry, decoded, fresh, faults, joining)
            rows = sorted(row for row in rejected if fresh[row])
            for row, index in zip(rows, ends.searchsorted(rows, side="right").tolist(), strict=True):
                acks.reject(index, row - int(ends[index]) + sizes[index], explain(decoded, row))
        for index, message in acks.with_references:
            for place, reference in enumerate(message.references, message.size):
                if isinstance(span := self._span(reference, joining), str):
                    acks.reject(index, place, f"reference: {span}")
                else:
                    entry.references.append(span)
        entry.joined = list(joining.rows)
        answers = acks.finish()
        brings_news = entry.receipts or len(entry.node) or entry.references or entry.refused or entry.retaken
        return entry if brings_news else None, answers

    def can_follow(self, entry: Admitted) -> bool:
        """Whether recording this entry changes nothing but its producers' numbers."""
        more = entry.joined or entry.ids or entry.reasons or entry.retaken
        return not more and self.producers.has_room(len(entry.receipts))

    def record(self, entry: Admitted, arrivals: int) -> None:
        """`arrivals` is how many labelled samples came before this entry."""
        if entry.joined:
            self.roster.extend(entry.joined)
        self.producers.record(entry.receipts, entry.reasons, entry.retaken)
        if not entry.ids or not self.layout.labelled:
            return
        labelled = ~np.isnan(entry.d[:, 0])
        labels_before = np.cumsum(labelled) - labelled
        first_arrival = self._first_correctable
        entry.replacing = replacing = {}
        for row, sample_id in entry.ids:
            key, tick, x = (self.roster.names[entry.node[row]], sample_id), int(entry.tick[row]), entry.x[row].tolist()
            held = self.identified.find(key)
            if not labelled[row]:
                self.identified.hold(key, Held.with_reading(held, tick, x))
            elif held and held.arrival >= first_arrival and (held.tick, held.sums) == (tick, x):
                replacing[row] = held.arrival
            else:
                self.identified.hold(key, Held(arrivals + int(labels_before[row]) - len(replacing), tick, 1, x))

    @property
    def _first_correctable(self) -> float:
        """The first label, by arrival, that can still be replaced."""
        return self._record.first_arrival if self._record.correctable else np.inf

    def check(self, decoded: Decoded, message_ends: Indices) -> tuple[Indices, Indices, dict[int, int]]:
        """Reject unknown nodes and invalid values.

        Gives each sample's node (-1 if new), each message's digest, and by row the column of an invalid value.
        """
        samples, layout = decoded.samples, self.layout
        rows = self.roster.rows(samples.names)
        hashes = self.roster.hashes[rows] if len(self.roster) else np.empty(len(rows), np.uint64)
        node = rows[samples.node]
        if _has_negative(rows):
            strangers = np.flatnonzero(rows < 0)
            hashes[strangers] = name_hashes([samples.names[i] for i in strangers.tolist()])
            for row in np.flatnonzero(node < 0).tolist():
                if fault := name_fault(samples.names[samples.node[row]], self.open):
                    decoded.rejected.setdefault(row, fault)
        identity = hashes[samples.node]
        if decoded.ids:
            identity[list(decoded.ids)] += name_hashes(list(map(repr, decoded.ids.values())))

        bad_column, digests = np.empty(len(node), np.int64), np.empty(len(message_ends), np.int64)
        values = samples.tick, samples.x, samples.d, layout.low, layout.high
        if screen(message_ends, identity, *values, bad_column, digests):
            return node, digests, reject_values(decoded, layout, np.flatnonzero(bad_column >= 0))
        return node, digests, {}

    def _select(
        self, entry: Admitted, decoded: Decoded, fresh: NDArray[np.bool_], faults: dict[int, int], joining: _Joining
    ) -> None:
        """Leave in the entry only the `fresh` rows that can go in, and note those refused for a value."""
        samples, node, keep = decoded.samples, entry.node, fresh.copy()
        keep[list(decoded.rejected)] = False
        self._match_labels(decoded, keep)
        wanted = keep & (node < 0)
        for row, column in faults.items():  # a node that only ever reads outside its ranges has to show
            value = np.append(samples.x[row], samples.d[row])[column] if node[row] < 0 else np.nan
            wanted[row] = fresh[row] and abs(value) <= LARGEST_VALUE
        rows = np.flatnonzero(wanted)
        for row, index in zip(rows.tolist(), samples.node[rows].tolist(), strict=True):
            if (place := joining.row(samples.names[index])) is None:
                keep[row] = False
                decoded.rejected.setdefault(row, joining.full)
            else:
                node[row] = place
        kept_before = np.concatenate([[0], np.cumsum(keep)])
        entry.ids = [(int(kept_before[row]), sample_id) for row, sample_id in decoded.ids.items() if keep[row]]
        for row, column in faults.items():
            place = joining.rows.get(samples.names[samples.node[row]], int(node[row]))
            if fresh[row] and place >= 0:
                entry.refused.append((place, column, int(kept_before[row])))
        if not keep.all():
            entry.message_ends = kept_before[entry.message_ends]
            entry.node, entry.tick, entry.x, entry.d = node[keep], entry.tick[keep], entry.x[keep], entry.d[keep]

    def _match_labels(self, decoded: Decoded, keep: NDArray[np.bool_]) -> None:
        """Give each late label the mean of the readings with its id, which may be among these very messages."""
        samples, first_arrival = decoded.samples, self._first_correctable
        here: dict[Key, Held] = {}
        for row, sample_id in decoded.ids.items() if decoded.late_labels else ():
            if not keep[row]:
                continue
            key = samples.names[samples.node[row]], sample_id
            held = here.get(key) or self.identified.find(key)
            if np.isnan(samples.d[row, 0]):
                here[key] = Held.with_reading(held, int(samples.tick[row]), samples.x[row].tolist())
                continue
            if row in decoded.late_labels:
                if held is None:
                    fault = f"no sample with id {sample_id!r} is among the last {self.identified.capacity:,}"
                elif not held.readings:
                    fault = f"each reading with id {sample_id!r} lacks a feature"
                elif 0 <= held.arrival < first_arrival:
                    fault = f"the sample with id {sample_id!r} has a label, and is no longer kept to be corrected"
                else:
                    fault, samples.x[row] = "", held.mean
                    if held.arrival >= 0 or samples.tick[row] == NO_TICK:
                        samples.tick[row] = held.tick
                if fault:
                    keep[row], decoded.rejected[row] = False, fault
                    continue
            here[key] = Held(sys.maxsize, int(samples.tick[row]), 1, samples.x[row].tolist())

    def _span(self, reference: Reference | str, joining: _Joining) -> Span | str:
        """The reference with its nodes as rows, or why it is rejected."""
        if isinstance(reference, str):
            return reference
        if fault := reference_fault(reference, self.layout, self._record.correctable, self._record.first_tick):
            return fault
        for name in reference.nodes or ():
            if name not in self.roster.row and (fault := name_fault(name, self.open)):
                return f"node {name[:80]!r}: {fault}"
        given = [joining.row(name) for name in reference.nodes or ()]
        rows = [row for row in given if row is not None]
        return Span(reference.start, reference.stop, reference.d, rows or None) if rows == given else joining.full
