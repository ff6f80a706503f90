"""The figures on the terminal. Every cell is a `Text`, so that no name is ever read as markup."""

import heapq
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from sensorfit.client import Json
from sensorfit.protocol.errors import SensorfitError
from sensorfit.protocol.specs.base import Layout
from sensorfit.protocol.statuses import needs_attention
from sensorfit_service.cli.report import printable

NODE_FIELDS = (
    "status",
    "detail",
    "last_seen",
    "value",
    "holdout_rmse",
    "w",
    "intercept",
    "similarity",
    "removed",
    "left",
)

_BARS = "▁▂▃▄▅▆▇█"
_LEAST_SPAN_DB = 6.0  # so that noise does not look like news
_CURVE_POINTS = 120
_RATE_LISTINGS = 4
_NAME_WIDTH = 32
_NUMBER_WIDTH = 11
_TIME_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"))


class Screen:
    """One network's figures over its nodes, or without a network the list of all."""

    def __init__(self, network: str | None) -> None:
        self._network = network
        self._listings: deque[tuple[float, dict[str, Json]]] = deque(maxlen=_RATE_LISTINGS)
        self._away = False
        self._layout: Layout | None = None
        self._estimates: Json | None = None
        self._curve: deque[float] = deque(maxlen=_CURVE_POINTS)

    def take_listing(self, listing: list[Json] | SensorfitError, now: float) -> None:
        self._away = isinstance(listing, SensorfitError)
        if isinstance(listing, list):
            self._listings.append((now, {line["network"]: line for line in listing}))

    def take_start(self, layout: Layout, history: Json) -> None:
        """At first, and again whenever the network has been changed."""
        self._layout = layout
        self._curve.clear()
        known = [value for value in history["msd_db"] if value is not None]
        self._curve.extend(known[:: len(known) // _CURVE_POINTS + 1])

    def take_estimates(self, estimates: Json) -> None:
        self._estimates = estimates
        if estimates["msd"]:
            self._curve.append(estimates["msd"]["db"])

    def render(self, width: int, height: int, now: float) -> RenderableType:
        if not self._listings:
            return Text()
        if self._network is None:
            return Group(self._state(now), self._networks())
        if self._estimates is None or self._layout is None:
            return Text()
        head = [self._state(now), *self._figures(self._estimates, width), Text()]
        return Group(*head, *_nodes(self._estimates["nodes"], self._layout, width, height - len(head)))

    def _state(self, now: float) -> Text:
        age = now - self._listings[-1][0]
        title = (f"{self._network or 'sensorfit'}  ", "bold")
        if self._away:
            return Text.assemble(title, (f"reconnecting; these figures are {age:.0f} s old", "red"))
        return Text.assemble(title, ("live", "green"))

    def _rate(self, network: str) -> str:
        (then, before), (now, latest) = self._listings[0], self._listings[-1]
        if now == then or network not in before or network not in latest:
            return "-"
        taken = latest[network]["accepted"] - before[network]["accepted"]
        return f"{taken / (now - then):,.0f}/s" if taken >= 0 else "-"  # a restarted server counts from zero

    def _networks(self) -> RenderableType:
        lines = self._listings[-1][1]
        if not lines:
            return Text("No networks yet. `sensorfit simulate` or `sensorfit send` makes one.")
        table = _table(["network", "kind", "trouble"], ["nodes", "ingest", "heard", "held-out RMSE", "MSD"])
        for name, line in lines.items():
            trouble = _text("failed" if line["failure"] else _trouble(line), "red")
            msd = f"{line['msd']['db']:.1f} dB" if line["msd"] else "-"
            figures = [_number(line["nodes"]), self._rate(name), _ago(line["last_seen"]), _held_out(line), msd]
            table.add_row(_text(name), Text(line["kind"]), trouble, *map(_text, figures))
        return table

    def _figures(self, estimates: Json, width: int) -> Iterator[Text]:
        line = self._listings[-1][1].get(estimates["network"], {})
        counts = f"round {estimates['round']:,}, {estimates['samples']:,} samples"
        counts += f", {estimates['readings']:,} readings" if estimates["readings"] else ""
        rejected = f", {line['rejected']:,} rejected" if line.get("rejected") else ""
        yield _text(f"{estimates['kind']}, {counts}, ingest {self._rate(estimates['network'])}{rejected}", "dim")
        if line.get("failure"):
            yield _text(line["failure"], "red")
        if trouble := _trouble(line):
            yield _text(f"Needs attention: {trouble}", "red")
        if line.get("holdout_rmse") is not None:
            yield _text(f"Held-out RMSE {_held_out(line)}")
        if msd := estimates["msd"]:
            label = f"MSD {msd['db']:.1f} dB ({'true' if msd['source'] == 'truth' else 'estimated'})".ljust(26)
            yield Text.assemble(label, (_sparkline(self._curve, width - len(label)), "blue"))
        else:
            yield Text("MSD not known yet")
        labels = {"mse": "next-sample MSE", "solo_mse": "solo filters", "isi": "ISI", "crosstalk": "crosstalk"}
        known = [
            f"{label} {_number(estimates[key])}" for key, label in labels.items() if estimates.get(key) is not None
        ]
        if known:
            yield Text(", ".join(known))


def _nodes(nodes: dict[str, Json], layout: Layout, width: int, height: int) -> Iterator[RenderableType]:
    """As many rows and columns as fit. The nodes that need attention come first, and their reasons follow."""
    if not nodes:
        yield Text("No nodes yet. One joins with its first sample.")
        return
    room = max(1, height - 3)  # the header, a count of the rest, and the prompt
    shown = heapq.nsmallest(room, nodes.items(), key=lambda item: not needs_attention(item[1]["status"]))
    troubled = [item for item in shown if needs_attention(item[1]["status"])][: room // 2] or shown[:1]
    reasons = [_text(f"{name}: {node['detail']}", "dim") for name, node in troubled if node.get("detail")]
    shown = shown[: max(1, room - len(reasons))]
    names = [_text(name) for name, _ in shown]
    statuses = [_text(node["status"], _colour(node["status"])) for _, node in shown]
    used = min(_NAME_WIDTH, max(4, *map(len, names))) + max(6, *map(len, statuses)) + 2
    rows = [list(_cells(node, layout))[: max(1, (width - used) // _NUMBER_WIDTH)] for _, node in shown]
    table = _table(["node", "status"], [title for title, _ in rows[0]])
    for name, status, row in zip(names, statuses, rows, strict=True):
        table.add_row(name, status, *(Text(text) for _, text in row))
    yield table
    yield from reasons
    if len(nodes) > len(shown):
        yield Text(f"and {len(nodes) - len(shown):,} more nodes; choose some with --node", "dim")


def _cells(node: Json, layout: Layout) -> Iterator[tuple[str, str]]:
    yield "heard", _ago(node["last_seen"])
    if "removed" in node:
        yield "removed", ", ".join(map(str, node["removed"])) or "-"
        yield "left", ", ".join("-" if share is None else f"{share:.0%}" for share in node["left"]) or "-"
    references = chain(layout.d, (f"row {index}" for index in count(len(layout.d))))
    numbers = [
        *((title, node[field]) for field, title in (("value", "latest"), ("holdout_rmse", "RMSE")) if field in node),
        *zip(layout.x, node.get("w", ()), strict=False),
        *([("intercept", node["intercept"])] if "intercept" in node else []),
        *zip((f"{name} similarity" for name in references), node.get("similarity", ()), strict=False),
    ]
    yield from ((title, _number(value)) for title, value in numbers)


def _colour(status: str) -> str:
    return "red" if needs_attention(status) else "green" if status == "ok" else "yellow"


def _trouble(line: Json) -> str:
    counts = line.get("statuses", {}).items()
    return ", ".join(f"{nodes:,} {status}" for status, nodes in counts if needs_attention(status))


def _held_out(line: Json) -> str:
    error = line.get("holdout_rmse")
    return "-" if error is None else f"{_number(error)} {line['unit'] or ''}".rstrip()


def _ago(milliseconds: float | None) -> str:
    if not milliseconds:
        return "never"
    seconds = max(0.0, time.time() - milliseconds / 1000)
    size, unit = next(((size, unit) for size, unit in _TIME_UNITS if seconds >= 1.5 * size), (1, "s"))
    return f"{seconds / size:.0f} {unit} ago"


def _table(words: Iterable[str], numbers: Iterable[str]) -> Table:
    columns = [Column(_text(title), max_width=_NAME_WIDTH, no_wrap=True) for title in words]
    columns += [Column(_text(title), justify="right", max_width=_NAME_WIDTH, no_wrap=True) for title in numbers]
    return Table(*columns, box=None, pad_edge=False, header_style="dim")


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style, no_wrap=True, overflow="ellipsis")


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:#.3g}".removesuffix(".")


def _sparkline(curve: Sequence[float], width: int) -> str:
    values = list(curve)[max(0, len(curve) - width) :]
    low = min(values, default=0)
    span = max(max(values, default=0) - low, _LEAST_SPAN_DB)
    return "".join(_BARS[round((value - low) / span * (len(_BARS) - 1))] for value in values)
