"""Any number of files as one sequence of samples in time order."""

import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensorfit.protocol.limits import MAX_FEATURES, MAX_MESSAGE_BYTES, MAX_NODES
from sensorfit.protocol.messages import Reference
from sensorfit.protocol.samples import Samples
from sensorfit.tables.account import Account, Progress
from sensorfit.tables.channels import signal_opener
from sensorfit.tables.columns import NODE
from sensorfit.tables.grids import open_grids
from sensorfit.tables.intervals import Intervals
from sensorfit.tables.selection import FileError, Selection
from sensorfit.tables.series import as_columns
from sensorfit.tables.signals import Signals, open_signals
from sensorfit.tables.source import Source
from sensorfit.tables.spool import Part, Rows, Spool
from sensorfit.tables.table import Table, open_table
from sensorfit_kernels.estimator import Floats, Indices

_FEW_NODES = 4096


@dataclass(frozen=True)
class Recording:
    nodes: list[str]
    """Sorted, so that the order of rows and of files changes nothing."""
    x: dict[str, tuple[str, ...]]
    """The names of each node's values."""
    d: tuple[str, ...]
    labelled: bool
    """Whether `d` is a target, and not reference signals."""
    timed: bool
    """Whether ticks are times. If not, they count each node's rows."""
    zoned: set[bool]
    """For each file with times, whether their zone is known."""
    stated_rate: float | None
    """Samples a second, where the files say."""
    accounts: list[Account]
    spool: Spool
    rank: Indices
    """The place in `nodes` of each node number in the spool."""
    node_column: bool
    """Whether nodes are named by a column, and not after their files."""
    unfinished: list[tuple[str, int]]
    """The node and tick of each row that may still change as its file grows: one whose line has no end."""
    references: Intervals | None = None
    """Another instrument's values. With these the rows have no `d`."""
    signals: Signals | None = None
    """The first file, if it is one of signals."""
    start: int = -(2**63)
    stop: int = 2**63 - 1
    """Only the rows with `start` ≤ tick < `stop` are given."""
    x_order: list[int] | None = None
    """The order in which a network takes the columns of `x`, if not theirs."""

    @property
    def ticks_per_second(self) -> float | None:
        return 1000.0 if self.timed else self.stated_rate

    @cached_property
    def widths(self) -> Indices:
        return np.array([len(self.x[node]) for node in self.nodes])

    @cached_property
    def sample_rate(self) -> float | None:
        """Samples a second at a node, as the files state it or as their first times show, leaving out gaps."""
        if self.stated_rate or not self.timed:
            return self.stated_rate
        rows = next(self.windows())
        steps = np.diff(rows["tick"][rows["node"] == rows["node"][0]])
        if not steps.any():
            return None
        usual = steps[steps <= 2 * np.median(steps[steps > 0])]
        rate, stretches = float(1000 / usual.mean()), 1 + len(steps) - len(usual)
        # Times are kept to a millisecond, so each stretch's length is off by up to one.
        return float(round(rate)) if abs(round(rate) / rate - 1) * usual.sum() <= stretches else rate

    def windows(self) -> Iterator[Rows]:
        """The rows in time order, with `node` into `nodes`. The rows of one tick are never split."""
        for rows in self.spool.windows(self.start, self.stop):
            rows["node"] = self.rank[rows["node"]]
            yield rows

    def batches(self) -> Iterator[tuple[Rows, list[Reference]]]:
        """The rows in order, each batch with the references whose spans are over by its end. The last has the rest."""
        if not (intervals := self.references):
            yield from ((rows, []) for rows in self.windows())
            return
        waiting = np.zeros(0, np.int64)
        # Readings are answered before their own references come, so the first batches are short.
        edges = self.spool.span()[0] + intervals.length * 1.5 ** np.arange(40)
        cut = (np.split(rows, np.unique(rows["tick"].searchsorted(edges))) for rows in self.windows())
        for rows, following in pairwise(chain((rows for pieces in cut for rows in pieces if len(rows)), [None])):
            assert rows is not None
            waiting = np.union1d(waiting, intervals.find(rows["node"], rows["tick"], even_missing=True))
            waiting = waiting[(waiting >= 0) & (intervals.stops[waiting] <= self.stop)]
            over = intervals.stops[waiting] <= (self.stop if following is None else following["tick"][0])
            yield rows, intervals.references(waiting[over], self.nodes)
            waiting = waiting[~over]

    def with_features(self, count: int) -> "Recording":
        """With the later columns of `x` left out of its samples."""
        return replace(self, x={node: names[:count] for node, names in self.x.items()}, x_order=list(range(count)))

    def messages(self, rows: Rows) -> Iterator[slice | Indices]:
        """Cut rows into messages: one, unless they are too many or their nodes differ in width."""
        name_bytes = 0 if len(self.nodes) <= _FEW_NODES else 4 + 4 * self._longest_name
        step = MAX_MESSAGE_BYTES // 2 // (rows.itemsize + name_bytes)
        for first in range(0, len(rows), step):
            if self._one_width:
                yield slice(first, first + step)
            else:
                widths = self.widths[rows["node"][first : first + step]]
                yield from (first + np.flatnonzero(widths == width) for width in np.unique(widths))

    @cached_property
    def _one_width(self) -> bool:
        return bool(self.widths.min() == self.widths.max())

    @cached_property
    def _longest_name(self) -> int:
        return max(map(len, self.nodes))

    def features(self, rows: Rows) -> Floats:
        x: Floats = rows["x"].take(self.x_order, axis=1) if self.x_order else rows["x"].copy()
        return x

    def samples(self, rows: Rows) -> Samples:
        """One of `messages`."""
        names, node = self.nodes, rows["node"].copy()
        x = self.features(rows)[:, : self.widths[node[0]]]
        if len(names) > min(len(rows), _FEW_NODES):  # a message should not cost more than it holds
            present, node = np.unique(node, return_inverse=True)
            names = [names[i] for i in present.tolist()]
        d = rows["d"].copy()
        if self.labelled and np.isnan(x).any():  # a row that lacks a feature is only a reading
            d[np.isnan(x).any(axis=1)] = np.nan
        return Samples(names, node, x, d, rows["tick"].copy())


def new_spool(resources: ExitStack, width: int, targets: int) -> Spool:
    return Spool(resources.enter_context(tempfile.TemporaryFile(prefix="sensorfit-")), width, targets)


def read_recording(
    paths: Sequence[Path], selection: Selection, resources: ExitStack, progress: Progress = lambda *_: None
) -> Recording:
    """Read and check every file to its end. The recording lasts until `resources` is closed."""
    if twice := [path for path, times in Counter(map(os.path.realpath, paths)).items() if times > 1]:
        raise FileError(f"{twice[0]} is given twice")
    by_header = any(NODE in name for name in selection.values)
    if by_header and selection.node and not selection.node_optional:
        raise FileError(f"{NODE} takes the nodes' names from the columns', so leave out --node")
    names = [""] * len(paths) if by_header else _file_names(paths)
    stored = replace(selection, node=None) if by_header else selection
    stored = replace(stored, x=(str(selection.value),), d=()) if selection.series else stored
    files = [file for pair in zip(paths, names, strict=True) for file in _open(Source(*pair, resources), stored)]
    widest = max((file.x for file in files), key=len)
    if len(widest) > MAX_FEATURES:
        raise FileError(f"there are {len(widest):,} columns to read, and the limit is {MAX_FEATURES:,}")
    if len({len(file.d) for file in files}) > 1:
        raise FileError("the files hold different numbers of references; choose the same ones with --d")
    clocks = [file.clock for file in files if isinstance(file, Table) and file.clock]
    refuse_mixed_zones(zoned := {clock.zoned for clock in clocks}, "--timezone")
    gathered = _Gathered(new_spool(resources, len(widest), len(files[0].d)), bool(selection.node and not clocks))
    done, total = 0, sum(file.source.size for file in files)
    for file in files:
        with file.source.errors():
            for part in file.parts():
                gathered.add(part, file.x)
                progress("Reading", done + part.position, total)
        done += file.source.size
    accounts, d = [file.account for file in files], files[0].d
    if selection.series and gathered.spool.rows:
        values, d = gathered, selection.d
        gathered = _Gathered(new_spool(resources, len(selection.x), len(d)), counting=False)
        accounts.append(Account("series as columns", f"a row for each value of {selection.values[0]!r}"))
        for part in as_columns(values.spool, list(values.numbers), selection, accounts[-1]):
            gathered.add(part, selection.x)
    if not gathered.spool.rows:
        raise FileError("\n".join(["there is no usable row", *(line for each in accounts for line in each.lines())]))
    nodes = sorted(gathered.numbers, key=_natural)
    if len(set(map(str.casefold, nodes))) < len(nodes):
        accounts[-1].notes.append(_namesakes(nodes))
    return Recording(
        nodes=nodes,
        x={node: gathered.columns.get(node, gathered.first_columns) for node in nodes},
        d=d,
        labelled=not selection.signals,
        timed=bool(clocks),
        zoned=zoned,
        stated_rate=_rate(files),
        accounts=accounts,
        spool=gathered.spool,
        rank=np.argsort([gathered.numbers[name] for name in nodes]),
        node_column=by_header or any(isinstance(file, Table) and file.node_column for file in files),
        unfinished=gathered.unfinished,
        signals=files[0] if isinstance(files[0], Signals) else None,
    )


class _Gathered:
    """Parts of files in one spool, with their nodes numbered as they come."""

    def __init__(self, spool: Spool, counting: bool) -> None:
        self.spool = spool
        self.numbers: dict[str, int] = defaultdict(count().__next__)
        self.unfinished: list[tuple[str, int]] = []
        self.first_columns: tuple[str, ...] = ()
        self.columns: dict[str, tuple[str, ...]] = {}
        """Of the nodes whose columns are not the first file's."""
        self._counts = np.zeros(0, np.int64) if counting else None
        """Each node's rows so far, where those stand in for times."""

    def add(self, part: Part, columns: tuple[str, ...]) -> None:
        rows, names = part.rows, part.names
        node, number = rows["node"].copy(), np.zeros(len(names), np.int64)
        present = np.flatnonzero(np.bincount(node, minlength=1))
        names = names if len(present) == len(names) else [names[i] for i in present.tolist()]
        self.first_columns = self.first_columns or columns
        for name in names if self.columns or columns != self.first_columns else ():
            if self.columns.setdefault(name, self.first_columns if name in self.numbers else columns) != columns:
                raise FileError(f"node {name!r} has other channels in another file; list them with --x")
        number[present] = list(map(self.numbers.__getitem__, names))
        if len(self.numbers) > MAX_NODES:
            raise FileError(f"there are more than {MAX_NODES:,} nodes; is --node the right column?")
        rows["node"] = number[node]
        if self._counts is not None:
            self._counts = np.pad(self._counts, (0, len(self.numbers) - len(self._counts)))
            rows["tick"] = running_totals(rows["node"], np.ones(len(rows), np.int64), self._counts) - 1
        last = slice(len(rows) - part.unfinished, None)
        self.unfinished += [(part.names[i], int(tick)) for i, tick in zip(node[last], rows["tick"][last], strict=True)]
        self.spool.append(_widened(rows, self.spool))


def refuse_mixed_zones(zoned: set[bool], option: str) -> None:
    if len(zoned) > 1:
        raise FileError(
            f"some files' times have a zone and others' have none, so they may be hours apart; name the missing one, "
            f"as in {option} UTC, {option} Europe/Paris or {option} -05:00"
        )


def running_totals(group: Indices, values: NDArray[Any], totals: NDArray[Any]) -> NDArray[Any]:
    """The sum of each row's value and the earlier ones of its group, on top of `totals`, which is kept up to date."""
    order = np.argsort(group, kind="stable")
    here = np.zeros_like(totals)
    np.add.at(here, group, values)
    running = np.empty_like(values)
    running[order] = values[order].cumsum() + (totals - (here.cumsum() - here))[group[order]]
    totals += here
    return running


def _open(source: Source, selection: Selection) -> Sequence[Table | Signals]:
    with source.errors():
        if opener := signal_opener(source):
            return open_signals(opener, source, selection)
        return [open_table(grid, selection) for grid in open_grids(source, selection)]


def _file_names(paths: Sequence[Path]) -> list[str]:
    """A file's name without its endings, or as much of its path as tells it from the others."""
    paths = [Path("stdin") if str(path) == "-" else path for path in paths]
    bare = [path.with_suffix("") if path.suffix.lower() in (".gz", ".bz2", ".xz", ".zst") else path for path in paths]
    for names in ([path.stem for path in bare], [f"{path.absolute().parent.name}/{path.stem}" for path in bare]):
        if len(set(names)) == len(names):
            break
    else:
        names = [str(path) for path in paths]
    return [name.encode(errors="backslashreplace").decode() for name in names]


def _namesakes(nodes: list[str]) -> str:
    spelt: dict[str, str] = {}
    other = next(name for name in nodes if spelt.setdefault(name.casefold(), name) != name)
    return f"{spelt[other.casefold()]!r} and {other!r} differ only in letter case, and are taken as two nodes"


def _natural(name: str) -> tuple[str, int, str]:
    """Puts s2 before s10."""
    return name.rstrip("0123456789"), len(name), name


def _widened(rows: Rows, spool: Spool) -> Rows:
    width = rows["x"].shape[1]
    if width == spool.width:
        return rows
    wide = spool.empty(len(rows))
    wide["tick"], wide["node"], wide["d"] = rows["tick"], rows["node"], rows["d"]
    wide["x"] = np.pad(rows["x"], ((0, 0), (0, spool.width - width)))
    return wide


def _rate(files: list[Table | Signals]) -> float | None:
    rates = {file.rate for file in files if file.rate}
    if len(rates) > 1:
        raise FileError(f"the files are sampled at {min(rates):g} and {max(rates):g} Hz; resample them to one rate")
    return next(iter(rates), None)
