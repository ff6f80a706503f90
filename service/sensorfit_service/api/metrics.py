"""`/metrics`, in Prometheus's text format."""

import asyncio
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from fastapi import APIRouter, Request, Response
from prometheus_client import Metric, disable_created_metrics, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.registry import Collector

from sensorfit.protocol.errors import SensorfitError
from sensorfit_service.api.requests import networks_of
from sensorfit_service.api.schemas import gives
from sensorfit_service.engine.network import Engine
from sensorfit_service.runtime.instruments import REGISTRY
from sensorfit_service.runtime.networks import Networks
from sensorfit_service.runtime.runner import Runner

MAX_LABELLED_NETWORKS = 200
"""The first by name have series of their own. The totals cover all."""
LOOK_SECONDS = 2
"""A network that is busy for longer is left out of the series that need its engine, and the scrape goes on."""

router = APIRouter(tags=["operations"])

disable_created_metrics()  # type: ignore[no-untyped-call]  # they would double the series, to say when the process began


class Look(NamedTuple):
    measures: dict[str, float]
    waiting: int
    statuses: Counter[str]


def _look(engine: Engine) -> Look:
    statuses = engine.estimator.estimates(np.arange(len(engine.nodes))).nodes["status"]
    return Look(engine.measures(), engine.queues.waiting, Counter(statuses))


async def _look_briefly(runner: Runner) -> Look | None:
    with suppress(TimeoutError, SensorfitError):
        return await asyncio.wait_for(runner.read(_look), LOOK_SECONDS)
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
            if math.isfinite(look.measures["mse"]):
                mse.add_metric([name], look.measures["mse"])
    return [samples, rounds, failed, nodes, waiting, msd, mse]


@dataclass
class _Scrape(Collector):
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return [*REGISTRY.collect(), *self.metrics]


@router.get(
    "/metrics",
    response_class=Response,
    responses=gives() | {200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
)
async def get_metrics(request: Request) -> Response:
    """This server's counts and its networks' running figures, for Prometheus."""
    networks = networks_of(request)
    runners = sorted(networks.runners.items())[:MAX_LABELLED_NETWORKS]
    looks = await asyncio.gather(*(_look_briefly(runner) for _, runner in runners))
    scrape = _Scrape([*_totals(networks, request.app.state.ready.is_set()), *_by_network(runners, looks)])
    return Response(await asyncio.to_thread(generate_latest, scrape), media_type=CONTENT_TYPE_PLAIN_0_0_4)
