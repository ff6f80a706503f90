"""`/metrics`, in Prometheus's text format."""

import asyncio
import heapq
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from fastapi import APIRouter, Request, Response
from prometheus_client import Metric, disable_created_metrics, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.registry import Collector

from sensorfit.protocol.errors import SensorfitError
from sensorfit.protocol.statuses import needs_attention
from sensorfit_service.api.requests import networks_of
from sensorfit_service.api.schemas import gives
from sensorfit_service.engine.network import Engine
from sensorfit_service.runtime.instruments import REGISTRY
from sensorfit_service.runtime.networks import Networks
from sensorfit_service.runtime.runner import Runner

MAX_LABELLED_NETWORKS = 200
"""The first by name have series of their own. The totals cover all."""
MAX_LABELLED_NODES = 2000
"""Shared fairly among those networks. Within each, the nodes that need attention come first."""
LOOK_SECONDS = 2
"""A network that is busy for longer is left out of the series that need its engine, and the scrape goes on."""

_NODE_SERIES = {
    "value": ("value", "The calibrated value of the node's latest reading.", 1),
    "holdout_rmse": ("holdout_rmse", "The node's held-out error, in the reference's units.", 1),
    "last_seen": ("last_seen_timestamp_seconds", "When the node was last heard.", 1000),
}
"""By field of the estimates: the series' name, its meaning, and what the field is divided by."""

router = APIRouter(tags=["operations"])

disable_created_metrics()  # type: ignore[no-untyped-call]  # they would double the series, to say when the process began


class Look(NamedTuple):
    measures: dict[str, float]
    waiting: int
    statuses: Counter[str]
    nodes: dict[str, dict[str, Any]]


def _look(most_nodes: int, engine: Engine) -> Look:
    columns = engine.node_columns(np.arange(len(engine.nodes)))
    statuses = columns["status"]
    rows = heapq.nsmallest(most_nodes, range(len(statuses)), key=lambda row: not needs_attention(statuses[row]))
    fields = [field for field in ("status", *_NODE_SERIES) if field in columns]
    nodes = {engine.nodes[row]: {field: columns[field][row] for field in fields} for row in rows}
    return Look(engine.measures(), engine.queues.waiting, Counter(statuses), nodes)


def _fair_share(sizes: list[int]) -> int:
    """The most nodes that a network may label, such that the small ones label all of theirs."""
    left = MAX_LABELLED_NODES
    for index, size in enumerate(sorted(sizes)):
        if size > (share := left // (len(sizes) - index)):
            return share
        left -= size
    return max(sizes, default=0)


async def _look_briefly(runner: Runner, most_nodes: int) -> Look | None:
    with suppress(TimeoutError, SensorfitError):
        return await asyncio.wait_for(runner.read(partial(_look, most_nodes)), LOOK_SECONDS)
    return None


def _totals(networks: Networks, ready: bool) -> Iterator[Metric]:
    runners, budget = networks.runners.values(), networks.budget
    failed = sum(runner.failed is not None for runner in runners)
    states = GaugeMetricFamily("sensorfit_networks", "Networks on this server.", labels=["state"])
    states.add_metric(["running"], len(runners) - failed)
    states.add_metric(["failed"], failed + len(networks.unreadable))
    yield states
    for name, meaning, value in [
        ("ready", "1 once every kernel is compiled.", ready),
        ("subscribers", "Sockets on estimates and outputs.", sum(runner.fanout.subscribers for runner in runners)),
        ("inbox_bytes", "Messages that wait to be stored.", sum(runner.inbox.size for runner in runners)),
        ("budget_used_bytes", "The part of the memory budget that networks have claimed.", budget.used_bytes),
        ("budget_limit_bytes", "The memory budget.", budget.limit_bytes),
    ]:
        yield GaugeMetricFamily(f"sensorfit_{name}", meaning, value)


def _by_network(runners: list[tuple[str, Runner]], looks: list[Look | None]) -> list[Metric]:
    def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"sensorfit_network_{name}", meaning, labels=["network", *labels])

    samples = CounterMetricFamily(
        "sensorfit_network_samples", "Samples in new messages.", labels=["network", "outcome"]
    )
    rounds = CounterMetricFamily("sensorfit_network_rounds", "Rounds learnt from.", labels=["network"])
    failed = gauge("failed", "1 while the network refuses writes and needs an admin.")
    nodes = gauge("nodes", "Nodes by their status.", "status")
    waiting = gauge("waiting_samples", "Samples that wait for their round.")
    msd = gauge("msd", "The mean squared deviation of the weights.", "source")
    mse = gauge("mse", "The running mean squared error of predictions.")
    holdout = gauge("holdout_rmse", "The held-out error, in the reference's units.")
    for (name, runner), look in zip(runners, looks, strict=True):
        samples.add_metric([name, "accepted"], runner.accepted)
        samples.add_metric([name, "rejected"], runner.rejected)
        failed.add_metric([name], runner.failed is not None)
        if look:
            rounds.add_metric([name], look.measures["round"])
            waiting.add_metric([name], look.waiting)
            for status, count in look.statuses.items():
                nodes.add_metric([name, status], count)
            if math.isfinite(look.measures["msd"]):
                msd.add_metric([name, "truth" if look.measures["exact"] else "estimated"], look.measures["msd"])
            for family, field in ((mse, "mse"), (holdout, "holdout_rmse")):
                if math.isfinite(value := look.measures.get(field, math.nan)):
                    family.add_metric([name], value)
    return [samples, rounds, failed, nodes, waiting, msd, mse, holdout]


def _by_node(runners: list[tuple[str, Runner]], looks: list[Look | None]) -> Iterator[Metric]:
    nodes = {
        (network, name): node
        for (network, _), look in zip(runners, looks, strict=True)
        for name, node in (look.nodes.items() if look else ())
    }
    statuses = GaugeMetricFamily(
        "sensorfit_node_status", "1 for the node's status.", labels=["network", "node", "status"]
    )
    for labels, node in nodes.items():
        statuses.add_metric([*labels, node["status"]], 1)
    yield statuses
    for field, (series, meaning, divisor) in _NODE_SERIES.items():
        family = GaugeMetricFamily(f"sensorfit_node_{series}", meaning, labels=["network", "node"])
        for labels, node in nodes.items():
            if (value := node.get(field)) is not None and math.isfinite(value):
                family.add_metric(labels, value / divisor)
        yield family


@dataclass
class _Scrape(Collector):
    metrics: Iterator[Metric]

    def collect(self) -> list[Metric]:
        return [*REGISTRY.collect(), *self.metrics]


@router.get(
    "/metrics",
    response_class=Response,
    responses=gives() | {200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
)
async def get_metrics(request: Request) -> Response:
    """This server's counts and its networks' and nodes' running figures, for Prometheus."""
    networks = networks_of(request)
    runners = sorted(networks.runners.items())[:MAX_LABELLED_NETWORKS]
    share = _fair_share([len(runner.engine.nodes) for _, runner in runners])
    looks = await asyncio.gather(*(_look_briefly(runner, share) for _, runner in runners))
    totals = list(_totals(networks, request.app.state.ready.is_set()))
    scrape = _Scrape(chain(totals, _by_network(runners, looks), _by_node(runners, looks)))
    return Response(await asyncio.to_thread(generate_latest, scrape), media_type=CONTENT_TYPE_PLAIN_0_0_4)
