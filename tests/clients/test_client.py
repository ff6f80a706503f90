import asyncio
import json
import socket
import subprocess
import sys
import zipfile
from datetime import datetime

import numpy as np
import pytest

import sensorfit
from sensorfit import AsyncClient, Client, PooledSpec
from sensorfit.outbox import Outbox
from sensorfit.protocol.errors import BadMessage, BadRequest, Conflict, NotFound, OutOfOrder, Unavailable
from sensorfit_kernels import Diffusion
from sensorfit_service.cli import archives
from tests.links import Link
from tests.servers import SENSORFIT

OPTIONS = {"features": 2, "step_size": 0.05, "combination": "uniform"}
SPEC = {"kind": "diffusion", "nodes": ["a", "b", "c"], "shared": ["x0"], "max_wait": 1e6, **OPTIONS}


def rounds(count):
    rng = np.random.default_rng(1)
    x = rng.standard_normal((count, 3, 2))
    return x @ [1, -2] + 0.1 * rng.standard_normal((count, 3)), x


def test_the_package_is_light_and_its_names_are_pinned():
    assert sensorfit.__all__ == ["AsyncClient", "Client", "DiffusionSpec", "IvaSpec", "PooledSpec", "SensorfitError"]
    code = "import sys; from sensorfit import *; print([*{'numba', 'scipy', 'pyarrow', 'fastapi'} & {*sys.modules}])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_rounds_with_missing_nodes_equal_the_library(client, name):
    d, x = rounds(200)
    d[60:][np.random.default_rng(2).random((140, 3)) < 0.3] = np.nan
    model, network = Diffusion(nodes=3, shared=[0], **OPTIONS), client.create(name, SPEC)
    model.update(d, x)
    with network.stream() as stream:
        for at in range(0, 200, 25):
            stream.send_rounds(d[at : at + 25], x[at : at + 25])
    assert [node["w"] for node in network.flush()["nodes"].values()] == model.weights.tolist()


def test_rejections_are_counted_by_their_place_in_the_stream(client, name, caplog):
    network, x = client.create(name, SPEC), np.ones(2)
    with network.stream() as stream:
        stream.send_rounds(*rounds(2))
        stream.send("a", d=np.float32(1), x=x)
        x[0] = np.nan  # a buffer that the caller reuses
        stream.send("a", d=1, x=x)
        stream.send("a", d=float("inf"), x=[1, 2])
        stream.send("b", d=1, x={"x1": 1, "x0": 2})
        with pytest.raises(BadMessage, match=r"d has shape \(2,\), expected \(2, 3\)"):
            stream.send_rounds([1, 2], rounds(2)[1])
    assert (stream.accepted, [rejection.index for rejection in stream.rejected]) == (8, [7, 8])
    assert "2 samples were rejected" in caplog.text


def test_single_samples_keep_their_order_whichever_way_they_are_packed(client, name):
    d, x = rounds(400)
    model, network = Diffusion(nodes=3, shared=[0], **OPTIONS), client.create(name, SPEC)
    model.update(d, x)
    with network.stream() as stream:
        for row in range(400):
            for column, node in enumerate("abc"):
                values = x[row, column]
                by_name = dict(zip(["x0", "x1"], values, strict=True))
                stream.send(node, d[row, column], by_name if row % 50 in (20, 22) else values, tick=row)
    assert [node["w"] for node in network.flush()["nodes"].values()] == model.weights.tolist()


def test_the_async_client(server, name):
    async def use():
        async with AsyncClient(server.url) as client:
            network = await client.create(name, PooledSpec(kind="pooled", nodes=["a", "b", "c"], features=2))
            async with network.watch() as estimates, network.stream() as stream:
                await stream.send_rounds(*rounds(300))
                await stream.send("a", d=-1, x=[1, 1])
                async for latest in estimates:
                    if latest["round"] == 301:
                        return await network.predict([{"node": "b", "x": [2, 0]}])

    (prediction,) = asyncio.run(use())
    assert (prediction["value"], prediction["std"]) == pytest.approx((2, 0.1), abs=0.04)


def test_a_stream_raises_when_its_network_is_deleted(client, name):
    network = client.create(name, SPEC)
    with pytest.raises(NotFound) as raised, network.stream() as stream:
        stream.send("a", d=1, x=[1, 2])
        stream.wait()
        network.delete()
        stream.send("a", d=1, x=[1, 2])
    assert raised.value.details["unacked"] == 1


def test_the_next_address_is_tried_and_a_dead_one_is_named(server):
    with socket.socket() as bound:  # and not listening
        bound.bind(("127.0.0.1", 0))
        dead = f"http://127.0.0.1:{bound.getsockname()[1]}"
        with Client([dead, server.url]) as client:
            assert isinstance(client.networks(), list)
            with pytest.raises(BadRequest, match="a network's name"):
                client.network("../healthz")
        with Client(dead) as client, pytest.raises(Unavailable, match=f"cannot reach {dead}: nothing listens"):
            client.networks()


@pytest.mark.parametrize("in_doubt", [False, True])
def test_a_forgotten_producer_starts_again_only_if_nothing_could_be_applied_twice(in_doubt):
    outbox = Outbox(PooledSpec(kind="pooled", features=1).layout())
    for reply in ('{"accepted":1}', None):
        outbox.singles.add_sample("a", 1, [1], None, None)
        sent = json.loads(outbox.next_message())
        if reply:
            outbox.take_reply(reply)
    if in_doubt:
        outbox.rewind()
        assert json.loads(outbox.next_message()) == sent
    with pytest.raises(Conflict if in_doubt else OutOfOrder):
        outbox.take_reply(json.dumps({"error": OutOfOrder("unknown", expected=1).body()}))
    if not in_doubt:
        outbox.rewind()
        again = json.loads(outbox.next_message())
        assert (again["seq"], again["samples"]) == (1, sent["samples"])
        assert again["producer"] != sent["producer"]


def test_backup_restore_export_and_import(own_server, tmp_path):
    def command(*arguments):
        return subprocess.run(
            [*SENSORFIT, *arguments, "--url", own_server.url], cwd=tmp_path, capture_output=True, text=True
        )

    with Client(own_server.url) as client:
        networks = [client.create(name, SPEC) for name in ("one", "two")]
        with networks[0].stream() as stream:
            stream.send_rounds(*rounds(50))
        before = networks[0].estimates()["nodes"]
        assert command("backup", "all.zip").returncode == command("export", "one", "one.bin").returncode == 0
        networks[0].delete()
        restored = command("restore", "all.zip")
        assert (restored.stdout, restored.returncode) == ("restored one\n", 1)
        assert "since they exist: two" in restored.stderr
        assert command("import", "three", "one.bin").returncode == 0
        assert client.network("one").estimates()["nodes"] == client.network("three").estimates()["nodes"] == before


def test_a_backup_has_the_others_when_a_network_is_deleted_meanwhile(own_server, tmp_path, monkeypatch):
    listing = Client.networks

    def list_and_delete(client):
        listed = listing(client)
        client.network("one").delete()
        return listed

    for name in ("one", "two"):
        own_server.http.put(f"/v1/networks/{name}", json=SPEC).raise_for_status()
    monkeypatch.setattr(Client, "networks", list_and_delete)
    archives.backup(tmp_path / "all.zip", own_server.url)
    assert zipfile.ZipFile(tmp_path / "all.zip").namelist() == ["two.sensorfit"]


def test_references_label_readings_and_can_be_retracted(client, name):
    network = client.create(name, {"kind": "pooled", "features": 2})
    with network.stream() as stream:
        for tick in range(40):
            stream.send("a", x=[tick, 1], tick=tick)
        stream.send("a", x=[None, 1], tick=50)
        stream.send_reference(0, 10, 5.0)
        stream.send_reference(np.int64(10), 20, np.float32(6), nodes="a")
        stream.send_reference(30, 20, 7)
        stream.send_reference(20, 30, 8)
        stream.send_reference(0, 10, 4)
        assert network.retract(20, 30) == 1
    assert [rejection.index for rejection in stream.rejected] == [43]
    assert network.flush()["samples"] == 2
    labels = network.labels(0, 20)
    assert dict(zip(labels["d"], labels["x"], strict=True)) == {4: [4.5, 1], 6: [14.5, 1]}
    assert network.estimates(at=datetime.now())["nodes"]["a"]["w"] == network.estimates()["nodes"]["a"]["w"]
    page = network.read_outputs(after=38, limit=2)
    assert (page["cursor"], page["tick"], page["next"]) == ([39, 40], [38, 39], 40)


def test_a_subscription_from_now_misses_no_answer_while_it_is_cut_off(server, client, name):
    def send(**sample):
        with network.stream() as stream:
            stream.send("a", x=[1], **sample)

    network = client.create(name, {"kind": "pooled", "features": 1})
    send(tick=1)
    with Link(server.port) as link, Client(link.url) as far, far.network(name).outputs() as outputs:
        link.cut()
        send(tick=2)
        assert next(outputs)["cursor"] == [2]
        send(tick=3, d=1)
        assert next(outputs)["tick"] == [3]
