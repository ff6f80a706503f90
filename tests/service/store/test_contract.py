"""What every store promises, whether it is a SQLite file or JetStream."""

import asyncio
import random

import pytest

from sensorfit_service.store.sqlite import SqliteStore
from tests.brokers import Brokers, jetstream_store, needs_nats
from tests.service.store.logs import create, snapshot_of


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Brokers(tmp_path_factory.mktemp("broker"), 1) as running:
        yield running


@pytest.fixture(params=["sqlite", pytest.param("jetstream", marks=needs_nats)])
def session(request, tmp_path):
    """Runs `work(store)` on a store that is opened for it and then closed, as by one run of a server."""
    urls = request.getfixturevalue("broker").urls if request.param == "jetstream" else None

    async def run(work):
        store = await jetstream_store(urls) if urls else SqliteStore(tmp_path)
        try:
            return await work(store)
        finally:
            await store.close()

    return lambda work: asyncio.run(run(work))


def writing(name, snapshot, *steps):
    async def work(store):
        log = await create(store, name, snapshot) if snapshot else await store.open(name)
        for method, *arguments in steps:
            await getattr(log, method)(*arguments)

    return work


def contents(name):
    async def work(store):
        log = await store.open(name)
        return await snapshot_of(log), [entry async for entry in log.entries()], await log.note()

    return work


def test_a_new_log_has_its_snapshot_and_nothing_else(session, name):
    session(writing(name, b"first"))
    assert name in session(lambda store: store.names())
    assert session(contents(name)) == (b"first", [], "")


def test_entries_come_back_in_order_across_runs(session, name):
    entries = [b"entry %d" % number for number in range(40)]
    session(writing(name, b"first", *(("append", entry) for entry in entries[:25])))
    session(writing(name, None, *(("append", entry) for entry in entries[25:])))
    assert session(contents(name)) == (b"first", entries, "")


def test_a_snapshot_replaces_all_before_it(session, name):
    session(writing(name, b"first", ("append", b"old"), ("compact", [b"second"]), ("append", b"new")))
    assert session(contents(name)) == (b"second", [b"new"], "")


def test_the_note_is_replaced_and_outlasts_snapshots(session, name):
    session(writing(name, b"first", ("set_note", "one"), ("set_note", "twö"), ("compact", [b"2"]), ("compact", [b"3"])))
    assert session(contents(name)) == (b"3", [], "twö")
    session(writing(name, None, ("set_note", ""), ("append", b"entry")))
    assert session(contents(name)) == (b"3", [b"entry"], "")


def test_a_log_can_be_read_by_its_writer_between_writes(session, name):
    async def work(store):
        log = await create(store, name, b"first")
        await log.append(b"one")
        await log.append(b"two")
        seen = []
        async for entry in log.entries():
            await log.set_note(entry.decode())
            seen.append(entry)
        return await snapshot_of(log), seen

    assert session(work) == (b"first", [b"one", b"two"])


def test_records_may_be_larger_than_any_one_value_or_message(session, name):
    randbytes = random.Random(0).randbytes
    snapshot, entries = (
        [randbytes(size) for size in (10**6, 2**21, 1)],
        [randbytes(size) for size in (3 * 2**20, 1, 2**20, 2**20 - 512)],
    )
    session(writing(name, b"first", ("compact", snapshot), *(("append", entry) for entry in entries)))
    assert session(contents(name)) == (b"".join(snapshot), entries, "")


def test_a_deleted_network_leaves_nothing_to_its_namesake(session, name):
    session(writing(name, b"first", ("append", b"old"), ("set_note", "old"), ("delete",)))
    assert name not in session(lambda store: store.names())
    session(writing(name, b"again"))
    assert session(contents(name)) == (b"again", [], "")


def test_networks_with_similar_names_are_written_at_once_and_kept_apart(session, name):
    names = [f"{name}.a", f"{name}_a", f"{name}_A", f"{name}.", name.ljust(128, "-")]
    works = [writing(one, one.encode(), *[("append", one.encode())] * 3) for one in names]
    session(lambda store: asyncio.gather(*(work(store) for work in works)))
    for one in names:
        assert session(contents(one)) == (one.encode(), [one.encode()] * 3, "")


def test_pages_are_replaced_and_dropped_and_outlast_snapshots_but_not_their_network(session, name):
    large = random.Random(0).randbytes(3 * 2**20)

    async def write(store):
        log = await create(store, name, b"first")
        assert await log.pages.keys() == set()
        for key, page in [("a-1", large), ("a-1", b"shorter"), ("a-12", large), ("b-1", b"dropped")]:
            await log.pages.put(key, page)
        await log.compact([large, b"end"])
        await log.pages.drop({"b-1", "never-1"})

    async def read(store):
        pages = (await store.open(name)).pages
        with pytest.raises(KeyError):
            await asyncio.to_thread(pages.fetch, "b-1")
        return {key: await asyncio.to_thread(pages.fetch, key) for key in await pages.keys()}

    session(write)
    assert session(read) == {"a-1": b"shorter", "a-12": large}
    session(writing(name, None, ("delete",)))
    session(writing(name, b"again"))
    assert session(read) == {}


def test_a_network_whose_creation_fails_does_not_exist(session, name):
    async def fill(log):
        await log.pages.put("a-1", b"page")
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        session(lambda store: store.create(name, fill))
    assert name not in session(lambda store: store.names())
