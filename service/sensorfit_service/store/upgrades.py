"""From each earlier layout of a SQLite store to the next. JetStream's layout has only been added to.

Each script is one transaction, so an upgrade that is interrupted has changed nothing. Records are not rewritten: the
engine upgrades one as it reads it.
"""

SQLITE = {
    1: """
        BEGIN;
        DROP INDEX entries_by_network;
        ALTER TABLE snapshots ADD COLUMN file TEXT;
        CREATE TABLE writes (count INTEGER NOT NULL);
        INSERT INTO writes VALUES (0);
        PRAGMA user_version = 2;
        COMMIT;
    """,
}
