"""`sensorfit bridge mqtt`."""

import signal
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from sensorfit.protocol.errors import BadRequest, SensorfitError
from sensorfit.tables.selection import Stamp
from sensorfit_service.cli.connection import DEFAULT_URL, Token, Url

if TYPE_CHECKING:
    from sensorfit.bridges.plan import Plan

MERGE_SECONDS = 30.0

bridge = typer.Typer(name="bridge", help="Connect a message broker to a server.", no_args_is_help=True)


@bridge.command()
def mqtt(
    network: Annotated[str, typer.Option(metavar="NAME", help="The network. With --x, it is created if missing.")],
    topic: Annotated[
        list[str],
        typer.Option(metavar="PATTERN", help="Where sensors publish, as in 'air/{node}/#'; repeat for more."),
    ],
    x: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME=]PATH", help="A feature's place in the JSON, as in pm=pms.pm25; repeat for more."),
    ] = None,
    d: Annotated[
        list[str] | None, typer.Option(metavar="[NAME=]PATH", help="The target; for iva, each reference signal.")
    ] = None,
    node: Annotated[str | None, typer.Option(metavar="PATH", help="The node's name, if not in the topic.")] = None,
    time: Annotated[str | None, typer.Option(metavar="PATH", help="The time: ISO 8601, or since 1970.")] = None,
    timezone: Annotated[str | None, typer.Option(metavar="ZONE", help="The zone of times that state none.")] = None,
    missing: Annotated[list[float] | None, typer.Option(metavar="VALUE", help="A number that means missing.")] = None,
    merge: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", min=0.001, max=1e9, help="Join a node's messages this close into one sample."),
    ] = None,
    reference_topic: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Take --d from here, joined by time.")
    ] = None,
    reference_interval: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", min=0.001, max=1e9, help="The time that one value of the reference covers."),
    ] = None,
    reference_time: Annotated[
        str | None, typer.Option(metavar="PATH", help="Its time, or none. [default: as --time]")
    ] = None,
    reference_stamp: Annotated[
        Stamp | None, typer.Option(help="Which point of an interval that time marks. [default: start]")
    ] = None,
    reference_node: Annotated[str | None, typer.Option(metavar="PATH", help="The node that it is for.")] = None,
    drop_unreadable: Annotated[
        bool, typer.Option("--drop-unreadable", help="Ack a backlog even if the mapping fits none of it.")
    ] = False,
    state: Annotated[
        Path | None,
        typer.Option(envvar="SENSORFIT_STATE", file_okay=False, help="The folder for what has to outlive the bridge."),
    ] = None,
    kind: Annotated[
        Literal["diffusion", "pooled"] | None, typer.Option(help="For a new network. [default: pooled]")
    ] = None,
    prefix: Annotated[
        str | None, typer.Option(metavar="TOPIC", help="Where to publish. [default: sensorfit/NETWORK]")
    ] = None,
    estimates: Annotated[bool, typer.Option(help="Publish the estimates.")] = True,
    interval: Annotated[float, typer.Option(min=0.01, max=86400, help="The least seconds between estimates.")] = 1,
    predictions: Annotated[bool, typer.Option(help="Publish each sample's prediction.")] = True,
    discovery: Annotated[bool, typer.Option(help="Announce each node to Home Assistant.")] = True,
    discovery_prefix: Annotated[str, typer.Option(metavar="TOPIC", help="Where it looks.")] = "homeassistant",
    device_class: Annotated[str | None, typer.Option(metavar="CLASS", help="Its class for d, as pm25.")] = None,
    broker: Annotated[
        str,
        typer.Option(
            envvar="SENSORFIT_MQTT_BROKER",
            metavar="URL",
            help="mqtt[s]://[USER@]HOST[:PORT]. The password goes in SENSORFIT_MQTT_PASSWORD.",
        ),
    ] = "mqtt://127.0.0.1:1883",
    ca: Annotated[Path | None, typer.Option(help="The authority of the broker's certificate.")] = None,
    cert: Annotated[Path | None, typer.Option(help="A client certificate for the broker.")] = None,
    key: Annotated[Path | None, typer.Option(help="Its key, if in a file of its own.")] = None,
    client_id: Annotated[str | None, typer.Option(help="Names the session. [default: by network and topics]")] = None,
    protocol: Annotated[Literal["5", "3.1.1"], typer.Option(help="The version of MQTT.")] = "5",
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Feed a network from MQTT topics, and publish its estimates and predictions back."""
    if not find_spec("paho"):
        raise SensorfitError("the MQTT bridge needs the mqtt extra: pip install '.[mqtt]' in sensorfit's folder")

    import platformdirs

    from sensorfit.bridges.address import parse_address
    from sensorfit.bridges.plan import Plan
    from sensorfit.bridges.readings import Mapping, Source
    from sensorfit.bridges.topics import Pattern
    from sensorfit.protocol.times import time_zone

    if not reference_topic and (reference_interval or reference_time or reference_stamp or reference_node):
        raise BadRequest("the --reference-* options need --reference-topic")
    if reference_topic and not (reference_interval and d):
        raise BadRequest("--reference-topic needs --d, and --reference-interval for the seconds that one value covers")
    reference_time = None if reference_time == "none" else reference_time or time
    if reference_time and not time:
        raise BadRequest("--reference-time needs the sensors' --time")
    if not reference_time and reference_stamp not in (None, "end"):
        raise BadRequest("a reference without a time ends its interval by arriving, so leave --reference-stamp out")
    for option, given in {"--prefix": prefix, "--discovery-prefix": discovery_prefix}.items():
        if given is not None and (not given.strip("/") or not given.isprintable() or {"+", "#"} & set(given)):
            raise BadRequest(f"{option} takes a topic without + and #")
    sensors = Source(list(map(Pattern, topic)), node, time)
    reference = Source(list(map(Pattern, reference_topic or [])), reference_node, reference_time)
    plan = Plan(
        network=network,
        kind=kind,
        mapping=Mapping(
            sensors, reference, x or [], d or [], frozenset(missing or []), time_zone(timezone) if timezone else None
        ),
        merge=merge or (MERGE_SECONDS if any(each.has_field for each in sensors.topics) else None),
        reference_interval=reference_interval,
        reference_stamp=reference_stamp or ("start" if reference_time else "end"),
        drop_unreadable=drop_unreadable,
        state=state or platformdirs.user_state_path("sensorfit") / "mqtt",
        address=parse_address(broker, ca, cert, key),
        client_id=client_id,
        version_5=protocol == "5",
        prefix=(prefix or f"sensorfit/{network}").rstrip("/"),
        interval=interval,
        estimates=estimates,
        predictions=predictions,
        discovery_prefix=discovery_prefix.rstrip("/") if discovery else None,
        device_class=device_class,
    )
    for pattern in sensors.topics:
        if pattern.has_field and not (pattern.has_node or node):
            raise BadRequest(f"topic {pattern.text!r} has {{field}}, so it needs {{node}} too")
    _run(plan, url, token)


def _run(plan: "Plan", url: str, token: str | None) -> None:
    import asyncio
    import logging

    from sensorfit.bridges.mqtt import run_bridge

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("sensorfit").setLevel(logging.INFO)

    async def until_signalled() -> None:
        loop = asyncio.get_running_loop()
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
        await run_bridge(plan, url, token, stop)

    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:  # Windows's usual loop watches no sockets
        runner.run(until_signalled())
