"""The fence, and writes whose fate the writer does not hear of."""

import asyncio
import itertools
import random
from contextlib import aclosing

import pytest

from sensorfit.protocol.errors import OverBudget, Unavailable
from sensorfit_service.store import Fenced, StoreError
from sensorfit_service.store.jetstream import Taken
from sensorfit_service.store.jetstream.broker import Broker, Refused, Unanswered
from sensorfit_service.store.jetstream.register import Register
from sensorfit_service.store.jetstream.stream import Stream
from tests.brokers import Brokers, connected, jetstream_store, needs_nats
from tests.servers import wait_for
from tests.service.store.logs import create, snapshot_of

pytestmark = needs_nats

LARGE = random.Random(0).randbytes(2**13) + bytes(2**13)  # five messages on these brokers, and some do not compress


@pytest.fixture(scope="module")
def brokers(tmp_path_factory):
    with Brokers(tmp_path_factory.mktemp("brokers"), 3, "max_payload: 4096") as running:
        yield running


@pytest.fixture
def two_servers(brokers):
    async def run(work):
        stores = [await jetstream_store(brokers.urls, owner) for owner in "ab"]
        try:
            await work(*stores)
        finally:
            for store in stores:
                await store.close()

    return lambda work: asyncio.run(run(work))


async def contents(store, name):
    log = await store.open(name)
    return await snapshot_of(log), [entry async for entry in log.entries()]


async def cleared(store, name, before):
    while await store.stream(name, store.opened[name]).first_seq() < before:
        await asyncio.sleep(0.02)


def fail_write(monkeypatch, number, error, *, stored):
    """Make one of the coming writes raise, before or after the broker has had it."""
    append, count = Stream.append, 0

    async def failing(*arguments, **options):
        nonlocal count
        if (count := count + 1) != number:
            return await append(*arguments, **options)
        if stored:
            await append(*arguments, **options)
        raise error

    monkeypatch.setattr(Stream, "append", failing)


def test_opening_a_log_shuts_out_every_write_of_the_last_writer(two_servers, name):
    async def work(a, b):
        stale = await create(a, name, b"first")
        await stale.append(b"acked")
        log = await b.open(name)
        for _ in range(2):
            for write in (stale.append(b"late"), stale.compact([b"late"]), stale.set_note("late"), stale.delete()):
                with pytest.raises(Fenced):
                    await write
            await log.append(b"new")
        assert await contents(a, name) == (b"first", [b"acked", b"new", b"new"])

    two_servers(work)


def test_a_writer_of_a_deleted_network_cannot_reach_its_namesake(two_servers, name, monkeypatch):
    async def work(a, b):
        stale = await create(a, name, b"first")
        await (await b.open(name)).delete()
        await create(b, name, b"again")
        with monkeypatch.context() as patch, pytest.raises(Unavailable):
            patch.setattr("sensorfit_service.store.jetstream.broker.ELECTION_SECONDS", 0)
            await stale.append(b"late")
        assert await contents(b, name) == (b"again", [])

    two_servers(work)


def test_of_two_servers_that_create_a_network_one_wins(two_servers, name):
    async def work(a, b):
        results = await asyncio.gather(create(a, name, b"a"), create(b, name, b"b"), return_exceptions=True)
        assert sorted(isinstance(result, Taken) for result in results) == [False, True]
        await a.names()
        assert await contents(a, name) == (b"b" if isinstance(results[0], Taken) else b"a", [])

    two_servers(work)


def test_a_write_without_an_answer_is_stored_once(two_servers, name, monkeypatch):
    async def work(a, b):
        log = await create(a, name, b"first")
        for part, stored in itertools.product([1, 3, 5], [True, False]):
            fail_write(monkeypatch, part, Unanswered("lost"), stored=stored)
            await log.append(LARGE)
            await log.append(b"next")
        assert await contents(b, name) == (b"first", [LARGE, b"next"] * 6)

    two_servers(work)


def test_a_write_that_arrives_after_its_retry_began_is_stored_once(two_servers, name, monkeypatch):
    async def work(a, b):
        log, append, held = await create(a, name, b"first"), Stream.append, []

        async def late(*arguments, **options):
            if not held:
                held.append(append(*arguments, **options))
                raise Unanswered("slow")
            monkeypatch.undo()
            await held[0]
            return await append(*arguments, **options)

        monkeypatch.setattr(Stream, "append", late)
        await log.append(b"slow")
        assert await contents(b, name) == (b"first", [b"slow"])

    two_servers(work)


def test_a_writer_that_never_learns_of_a_write_is_fenced(two_servers, name, monkeypatch):
    async def work(a, b):
        log = await create(a, name, b"first")
        fail_write(monkeypatch, 1, Unanswered("lost"), stored=True)
        with monkeypatch.context() as patch, pytest.raises(Fenced, match="may or may not be stored"):
            patch.setattr("sensorfit_service.store.jetstream.broker.ELECTION_SECONDS", 0)
            await log.append(b"in doubt")
        with pytest.raises(Fenced):
            await log.append(b"next")
        assert await contents(b, name) == (b"first", [b"in doubt"])

    two_servers(work)


@pytest.mark.parametrize("method", ["append", "compact"])
def test_a_record_that_is_cut_short_does_not_exist(two_servers, name, monkeypatch, method):
    async def work(a, b):
        log = await create(a, name, b"first")
        await log.append(b"before")
        fail_write(monkeypatch, 3, Refused("full"), stored=False)
        with pytest.raises(Unavailable, match="nothing was stored"):
            await getattr(log, method)(LARGE if method == "append" else [LARGE])
        await log.append(LARGE[::-1])
        assert await contents(b, name) == (b"first", [b"before", LARGE[::-1]])

    two_servers(work)


def test_a_reader_that_is_overtaken_is_fenced_and_not_given_a_short_log(two_servers, name):
    async def work(a, b):
        slow = await create(a, name, b"first")
        for _ in range(20):
            await slow.append(b"entry")
        async with aclosing(slow.entries()) as entries:
            await anext(entries)
            await (await b.open(name)).compact([b"second"])
            await cleared(b, name, before=22)
            with pytest.raises(Fenced):
                [entry async for entry in entries]

    two_servers(work)


def test_a_lost_message_is_reported(two_servers, name):
    async def work(a, b):
        log = await create(a, name, LARGE)
        await log.append(b"entry")
        await a.stream(name, a.opened[name]).clear(before=2)
        with pytest.raises(StoreError, match="lacks a message"):
            await contents(b, name)

    two_servers(work)


def test_newer_brokers_clear_the_log_with_one_purge(two_servers, name, monkeypatch):
    async def work(a, b):
        log = await create(a, name, b"first")
        await log.append(b"old")
        await log.compact([LARGE])
        await cleared(a, name, before=3)
        assert await contents(b, name) == (LARGE, [])
        await (await b.open(name)).delete()  # before an outdated broker can replay the purge

    monkeypatch.setattr(Broker, "outdated", False)
    two_servers(work)


def test_a_damaged_message_is_left_to_the_checksum_of_its_record(two_servers, name):
    async def work(a, b):
        await (await create(a, name, b"first")).append(b"entry")
        stream = a.stream(name, a.opened[name])
        await stream.append("entry", bytes(8) + (3).to_bytes(8, "little") + b"not compressed")
        assert await contents(b, name) == (b"first", [b"entry", b"not compressed"])

    two_servers(work)


def test_a_register_loses_no_change_and_refuses_to_outgrow_a_message(brokers, name):
    async def work():
        broker = await connected(brokers.urls)
        registers = [Register(broker, name, str) for _ in range(5)]
        await asyncio.gather(*(register.open() for register in registers))
        await asyncio.gather(*(one.change(lambda rows, one=one: {**rows, str(id(one)): ""}) for one in registers))
        await registers[0].refresh()
        assert len(registers[0].rows) == 5
        with pytest.raises(OverBudget, match="is full"):
            await registers[0].change(lambda rows: {**rows, "new": "x" * 2048})
        await registers[0].change(lambda rows: dict.fromkeys(rows, "x" * 500))  # the rows that it has may still grow
        await broker.close()

    asyncio.run(work())


def test_a_broker_that_restarts_keeps_the_snapshot_and_not_the_log_before_it(brokers, two_servers, name):
    def held(broker):
        states = [stream["state"] for stream in broker.streams() if name in stream["name"]]
        return [(state["first_seq"], state["last_seq"]) for state in states]

    async def work(a, _):
        log = await create(a, name, b"first")
        for _ in range(20):
            await log.append(b"old")
        await log.compact([b"second"])
        await cleared(a, name, before=22)
        leader = brokers.leader_of(name)
        follower = next(one for one in brokers.all if one is not leader)
        await log.append(b"new")  # tells the follower that the clearing is final
        wait_for(lambda: held(follower) == [(22, 23)])
        follower.kill()
        follower.start()
        await log.append(b"newer")
        assert wait_for(lambda: [span for span in held(follower) if span[1] == 24]) == [(22, 24)]

    two_servers(work)
    brokers.wait_until_whole()
