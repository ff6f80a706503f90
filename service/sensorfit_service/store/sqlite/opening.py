"""Creating, checking and upgrading the database."""

import logging
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from sensorfit_service.engine.records import FORMAT_VERSION
from sensorfit_service.store import StoreError, upgrades

_SETTINGS = """
PRAGMA locking_mode = EXCLUSIVE;  -- keeps a second server out, and ends with the process however that ends
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;  -- in WAL mode, anything less may lose a commit to a power cut
PRAGMA fullfsync = ON;  -- on macOS a plain fsync stops at the drive's cache
PRAGMA secure_delete = OFF;  -- some builds would overwrite every truncated entry
PRAGMA cache_size = -32768;  -- KiB: holds a log, whose pages are all visited again when it is truncated
PRAGMA wal_autocheckpoint = 1024;  -- 64 MiB: logs reuse their pages in that time, and only the last use is copied
PRAGMA journal_size_limit = 83886080;
"""
# Entries have no index by network, so a commit of small ones writes a single page however many networks share it.
_SCHEMA = f"""
PRAGMA page_size = 65536;
BEGIN;
CREATE TABLE snapshots (
    network TEXT NOT NULL, part INTEGER NOT NULL, data BLOB NOT NULL, file TEXT, PRIMARY KEY (network, part)
);
CREATE TABLE entries (position INTEGER PRIMARY KEY, network TEXT NOT NULL, data BLOB NOT NULL);
CREATE TABLE notes (network TEXT PRIMARY KEY, text TEXT NOT NULL);
CREATE TABLE writes (count INTEGER NOT NULL);
INSERT INTO writes VALUES (0);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""

WAY_OUT = "move the folder aside, start afresh and run `sensorfit restore` on a backup"

logger = logging.getLogger("sensorfit")


def open_database(path: Path) -> sqlite3.Connection:
    try:
        return _open(path)
    except (OSError, sqlite3.Error, UnicodeDecodeError) as error:
        code = getattr(error, "sqlite_errorcode", None)
        if code == sqlite3.SQLITE_BUSY:
            raise StoreError(f"another server is using {path.parent}; stop it, or give another --data") from None
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise StoreError(f"{path} is damaged: {error}; {WAY_OUT}") from None
        raise StoreError(f"cannot open {path}: {error}") from None


def _open(path: Path) -> sqlite3.Connection:
    if not path.exists():
        _create(path)
    if not path.stat().st_size:  # SQLite would take it for a new database
        raise StoreError(f"{path} is damaged: it is empty; {WAY_OUT}")
    with ExitStack() as on_error:
        db = sqlite3.connect(path, timeout=0.5, isolation_level=None, check_same_thread=False)
        on_error.callback(db.close)
        db.executescript(_SETTINGS)
        version = db.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT_VERSION:
            raise StoreError(f"{path} has format {version}, and this sensorfit reads {FORMAT_VERSION}; upgrade it")
        verdict = db.execute("PRAGMA integrity_check(1)").fetchone()[0] if version else "it has no format version"
        if verdict != "ok":
            raise StoreError(f"{path} is damaged: {' '.join(verdict.split())}; {WAY_OUT}")
        for earlier in range(version, FORMAT_VERSION):
            db.executescript(upgrades.SQLITE[earlier])
            logger.info("upgraded %s to format %d", path, earlier + 1)
        on_error.pop_all()
    return db


def _create(path: Path) -> None:
    """Make an empty store, wholly or not at all, so that a file without tables can only be a damaged one."""
    if path.with_name(f"{path.name}-wal").exists():
        raise StoreError(f"{path} is missing, though its write-ahead log is there; {WAY_OUT}")
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with TemporaryDirectory(dir=path.parent) as folder:
        with closing(sqlite3.connect(Path(folder, path.name))) as draft:
            draft.executescript(_SCHEMA)
        if not path.exists():  # another server may have been quicker
            Path(folder, path.name).rename(path)
    logger.info("created a new, empty store: %s", path)
