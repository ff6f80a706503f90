"""What only the SQLite store does: noticing lost commits, upgrading, and tidying its files."""

import asyncio
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from zipfile import ZipFile

import pytest

from sensorfit_service.store import StoreError, upgrades
from sensorfit_service.store.sqlite import SqliteStore
from tests.service.store.logs import create, snapshot_of


def session(folder, work):
    async def run():
        store = SqliteStore(folder)
        try:
            return await work(store)
        finally:
            await store.close()

    return asyncio.run(run())


async def contents(store):
    logs = {name: await store.open(name) for name in await store.names()}
    return {name: (await snapshot_of(log), [entry async for entry in log.entries()]) for name, log in logs.items()}


def flip_a_bit(wal):
    data = bytearray(wal.read_bytes())
    data[len(data) // 2] ^= 1
    wal.write_bytes(data)


@pytest.mark.parametrize("damage", [flip_a_bit, Path.unlink, lambda wal: wal.write_bytes(wal.read_bytes()[:-10])])
def test_acked_writes_that_the_write_ahead_log_has_lost_are_named(tmp_path, damage):
    async def write(store):
        log = await create(store, "air", b"first")
        for _ in range(20):
            await log.append(b"entry")
        for copy in ("whole", "damaged"):  # as a kill would leave it
            shutil.copytree(tmp_path / "live", tmp_path / copy)

    session(tmp_path / "live", write)
    assert session(tmp_path / "whole", contents) == {"air": (b"first", [b"entry"] * 20)}
    damage(tmp_path / "damaged" / "sensorfit.db-wal")
    for _ in range(2):
        with pytest.raises(StoreError, match=r"lacks its last \d+ acked writes.*remove .*sensorfit.acked"):
            session(tmp_path / "damaged", contents)
    (tmp_path / "damaged" / "sensorfit.acked").unlink()
    assert len(session(tmp_path / "damaged", contents).get("air", (b"", []))[1]) < 20


def test_an_upgrade_that_is_interrupted_at_any_statement_loses_nothing(tmp_path):
    with ZipFile(Path(__file__).parents[1] / "fixtures" / "format-1.zip") as archive:
        archive.extractall(tmp_path)
    shutil.copytree(tmp_path / "data", tmp_path / "direct")
    whole = session(tmp_path / "direct", contents)
    assert len(whole) == 3 and all(snapshot and entries for snapshot, entries in whole.values())
    statements = upgrades.SQLITE[1].split(";")
    for count in range(len(statements)):
        running, killed = (tmp_path / f"{state}-{count}" for state in ("running", "killed"))
        shutil.copytree(tmp_path / "data", running)
        with closing(sqlite3.connect(running / "sensorfit.db", isolation_level=None)) as db:
            db.executescript(";".join(statements[:count]))
            shutil.copytree(running, killed)
        assert session(killed, contents) == whole


def test_only_the_files_of_present_networks_and_snapshots_stay(tmp_path):
    async def write(store):
        log = await create(store, "air", b"first")
        for snapshot in (b"second", b"third"):
            await log.compact([b"long ", snapshot])
        (log.pages.folder / "snapshot.cut-short").touch()
        (tmp_path / "networks" / "half-deleted").mkdir()

    session(tmp_path, write)
    assert session(tmp_path, contents) == {"air": (b"long third", [])}
    assert len(list(tmp_path.glob("networks/**/*"))) == 2


def test_a_snapshot_may_be_stored_beside_later_entries(tmp_path):
    async def write(store):
        log = await create(store, "air", b"first")
        await log.append(b"covered")
        await asyncio.gather(log.compact([b"long ", b"second"], log.mark()), log.append(b"later"))

    session(tmp_path, write)
    assert session(tmp_path, contents) == {"air": (b"long second", [b"later"])}
