"""The network that `send` streams to: found or created, and checked against the files."""

import sqlite3
from contextlib import suppress
from typing import Any

import platformdirs

from sensorfit.blocking import Client, Network
from sensorfit.protocol.errors import BadSpec, Conflict, Forbidden, NotFound, SensorfitError
from sensorfit.protocol.specs import parse_spec
from sensorfit.tables.ledger import Ledger
from sensorfit.tables.recording import Recording
from sensorfit_service.cli.file_inputs import in_order_of, new_spec
from sensorfit_service.cli.report import tell


def existing_network(client: Client, name: str, given: dict[str, Any]) -> Network | None:
    """Refuses options that the network would silently ignore."""
    try:
        network = client.network(name)
    except NotFound:
        return None
    current = network.spec.model_dump(mode="json")
    same_kind = given.get("kind", network.spec.kind) == network.spec.kind
    asked = parse_spec(current | given).model_dump(mode="json") if same_kind else {"kind": given["kind"]}
    for field, value in asked.items():
        if value != current[field]:
            raise Conflict(
                f"network {name!r} exists with another {field} ({str(current[field])[:200]}); "
                "leave that option out, or choose another --network"
            )
    return network


def prepare_network(
    client: Client, name: str, existing: Network | None, given: dict[str, Any], recording: Recording
) -> tuple[Network, Recording]:
    """The network, with every node of the files, and the recording with its columns in the network's order."""
    network = existing or _create(client, name, given, recording)
    recording = in_order_of(network.spec, recording)
    if new := set(recording.nodes) - network.estimates(fields=[])["nodes"].keys():
        try:
            network.update(add_nodes=[node for node in recording.nodes if node in new])
        except Forbidden:
            if network.spec.nodes is not None:  # otherwise they join with their first samples
                raise
    return network, recording


def _create(client: Client, name: str, given: dict[str, Any], recording: Recording) -> Network:
    try:
        network = client.create(name, new_spec(given, recording))
    except Conflict:  # another sender was quicker
        return existing_network(client, name, given) or client.create(name, new_spec(given, recording))
    if "nodes" not in given:
        with suppress(BadSpec):  # some specs need their nodes declared
            network.update(nodes=None)  # the files' nodes stay, and others may join
    return network


def open_ledger(client: Client, url: str, network: str) -> Ledger:
    """Without the notes for this server's networks that were deleted."""
    path = platformdirs.user_state_path("sensorfit") / "sent.db"
    try:
        ledger = Ledger(path, url, network)
    except (OSError, sqlite3.Error) as error:
        tell([f"{path} cannot be used ({error}), so only an unchanged file can be resumed"])
        return Ledger(None, url, network)
    if others := set(ledger.networks()) - {network}:
        for other in others - {line["network"] for line in client.networks()}:
            try:
                client.network(other)  # a token for one network is shown no other, but is refused here
            except NotFound:
                ledger.prune(other)
            except SensorfitError:
                continue
    return ledger
