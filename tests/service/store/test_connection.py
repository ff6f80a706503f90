"""Reaching NATS: refusals, a broker that is not up yet, and one that hangs."""

import asyncio
import base64
import json
import random
import subprocess
import sys
from dataclasses import replace

import nkeys
import pytest

from sensorfit_service.settings import Nats
from sensorfit_service.store import StoreError
from sensorfit_service.store.jetstream import connection
from sensorfit_service.store.jetstream.broker import Broker
from tests.brokers import PASSWORD, Brokers, connected, jetstream_store, needs_nats, secured_broker, syncs_every_write
from tests.service.store.logs import create


def connect(settings):
    async def work():
        await (broker := Broker(settings, "test")).connect()
        await broker.close()

    asyncio.run(work())


@needs_nats
def test_a_refused_connection_is_explained_without_the_password(tmp_path):
    with secured_broker(tmp_path) as (_, right):
        connect(right)
        for settings, cause in [
            (replace(right, urls=right.urls.replace(PASSWORD, f"not-{PASSWORD}")), "Authorization Violation"),
            (replace(right, ca=None), "certificate verify failed"),
            (replace(right, ca=tmp_path / "missing.pem"), "missing.pem"),
            (replace(right, credentials=right.cert), "credentials"),
            (replace(right, urls=right.urls.replace("tls://", "http://")), "invalid connect url"),
        ]:
            with pytest.raises(StoreError, match=cause) as refusal:
                connect(settings)
            assert PASSWORD not in str(refusal.value) + repr(settings)


@needs_nats
def test_a_password_in_an_address_is_percent_decoded(tmp_path):
    with Brokers(tmp_path, 1, 'authorization { user: "a b", password: "p@ss/w:rd,#" }') as brokers:
        connect(Nats(brokers.urls.replace("//", "//a%20b:p%40ss%2Fw%3Ard%2C%23@")))


@needs_nats
@pytest.mark.parametrize("syncs", [True, False])
def test_a_broker_that_shows_that_it_does_not_sync_each_write_is_named(tmp_path, syncs):
    async def doubt(urls):
        broker = await connected(urls)
        try:
            return await broker.doubt_about_syncs()
        finally:
            await broker.close()

    settings = """
        accounts {
          SYS { exports: [{service: "$SYS.REQ.SERVER.PING.VARZ"}] }
          A { jetstream: on, users: [{user: a, password: a}]
              imports: [{service: {account: SYS, subject: "$SYS.REQ.SERVER.PING.VARZ"}}] }
        }
        system_account: SYS
    """
    with Brokers(tmp_path, 1, settings, syncs) as brokers:
        said = asyncio.run(doubt(brokers.urls.replace("//", "//a:a@")))
    assert said is None if syncs and syncs_every_write() else "sync" in said


@needs_nats
def test_pages_have_room_up_to_a_share_of_the_accounts_limit(tmp_path):
    async def rooms(urls):
        store = await jetstream_store(urls)
        log, before = await create(store, "air", b"first"), await store.room()
        await log.pages.put("a-1", random.Random(0).randbytes(9 * 2**20))
        after = await store.room()
        await store.close()
        return before > 0 > after

    with Brokers(tmp_path, 1, "accounts { A { jetstream {max_file: 10MB}, users: [{user: a, password: a}] } }") as one:
        assert asyncio.run(rooms(one.urls.replace("//", "//a:a@")))


def signed(issuer, subject, kind):
    """A NATS JWT without limits."""

    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    limits = dict.fromkeys(("subs", "data", "payload", "conn"), -1)
    claims = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode()}
    claims["nats"] = {"type": kind, "version": 2, "limits": limits, **limits}
    text = b".".join(encoded(json.dumps(part).encode()) for part in ({"typ": "JWT", "alg": "ed25519-nkey"}, claims))
    return (text + b"." + encoded(issuer.sign(text))).decode()


@needs_nats
def test_a_credentials_file_is_taken(tmp_path):
    prefixes = (
        nkeys.PREFIX_BYTE_OPERATOR,
        nkeys.PREFIX_BYTE_ACCOUNT,
        nkeys.PREFIX_BYTE_ACCOUNT,
        nkeys.PREFIX_BYTE_USER,
    )
    seeds = [nkeys.encode_seed(bytes([number]) * 32, prefix) for number, prefix in enumerate(prefixes)]
    operator, system, account, user = map(nkeys.from_seed, seeds)
    accounts = {each.public_key.decode(): signed(operator, each, "account") for each in (system, account)}
    settings = f"""
        operator: "{signed(operator, operator, "operator")}"
        system_account: {system.public_key.decode()}
        resolver: MEMORY
        resolver_preload: {json.dumps(accounts)}
    """
    (file := tmp_path / "user.creds").write_text(
        f"-----BEGIN NATS USER JWT-----\n{signed(account, user, 'user')}\n------END NATS USER JWT------\n\n"
        f"-----BEGIN USER NKEY SEED-----\n{seeds[-1].decode()}\n------END USER NKEY SEED------\n"
    )
    with Brokers(tmp_path, 1, settings) as brokers:
        connect(Nats(brokers.urls, file))
        with pytest.raises(StoreError, match="Authorization Violation"):
            connect(Nats(brokers.urls))


@needs_nats
def test_a_broker_that_is_down_at_the_start_is_waited_for_but_not_for_ever(tmp_path, monkeypatch):
    async def work(broker):
        connecting = asyncio.create_task(connected(broker.url))
        assert not (await asyncio.wait([connecting], timeout=0.3))[0]
        broker.start()
        await (await connecting).close()

    with Brokers(tmp_path, 1) as brokers:
        brokers.all[0].kill()
        with monkeypatch.context() as patch, pytest.raises(StoreError, match="cannot connect to NATS"):
            patch.setattr(connection, "START_SECONDS", 0)
            connect(Nats(brokers.urls))
        asyncio.run(work(brokers.all[0]))


@needs_nats
def test_a_broker_that_hangs_with_bytes_unsent_is_left_and_listeners_come_along(tmp_path, monkeypatch):
    async def work(brokers):
        heard = asyncio.Queue()
        broker = await connected(",".join(each.url for each in brokers))
        await broker.listen("greeting", heard.put)
        first = next(each for each in brokers if each.port == broker.client.connected_url.port)
        first.pause()
        for _ in range(32):  # more than the sockets' buffers hold
            await broker.tell("backlog", bytes(broker.part_bytes))
        while heard.empty():
            await broker.tell("greeting")
            await asyncio.sleep(0.05)
        assert broker.client.connected_url.port != first.port
        await broker.close()

    monkeypatch.setattr(connection, "PING_SECONDS", 0.2)
    with Brokers(tmp_path / "a", 1) as one, Brokers(tmp_path / "b", 1) as other:
        asyncio.run(work(one.all + other.all))


def test_a_single_server_does_not_import_nats():
    code = "import sys, sensorfit_service.cli.app, sensorfit_service.server; sys.exit('nats' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
