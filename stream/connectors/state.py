"""A connector's persistent state, in one SQLite file. Each save is atomic."""

import json
import sqlite3
from pathlib import Path
from typing import Any

from threadcred.stream.errors import InputError

_SETUP_SCRIPT = """
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA secure_delete = ON;
    PRAGMA journal_size_limit = 0;
    BEGIN EXCLUSIVE;
    CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    -- `fate` is the root's status: `followed`, `passed` (not watched, or unavailable) or `missing` (to be fetched).
    CREATE TABLE IF NOT EXISTS roots (id TEXT PRIMARY KEY, fate TEXT NOT NULL, seen REAL NOT NULL) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS roots_seen ON roots (fate, seen);
    -- Buffered replies whose root has not arrived. `post` is null if the reply has already been sent.
    CREATE TABLE IF NOT EXISTS held (
        id TEXT PRIMARY KEY, root TEXT NOT NULL, author TEXT, post BLOB, seen REAL NOT NULL);
    CREATE INDEX IF NOT EXISTS held_root ON held (root);
    CREATE INDEX IF NOT EXISTS held_author ON held (author);
    CREATE INDEX IF NOT EXISTS held_seen ON held (seen);
    -- Posts and authors that were sent to Kafka, whose deletions must therefore be forwarded.
    CREATE TABLE IF NOT EXISTS sent (kind TEXT, id TEXT, PRIMARY KEY (kind, id)) WITHOUT ROWID;
    -- The latest state of each reason to hide a post or an author. `kind` is as in `sent`.
    CREATE TABLE IF NOT EXISTS visibility (
        kind TEXT, id TEXT, reason TEXT, hidden INTEGER NOT NULL, updated_at REAL NOT NULL, seen REAL NOT NULL,
        PRIMARY KEY (kind, id, reason)) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS visibility_seen ON visibility (seen) WHERE NOT hidden;
    -- The posts that X has billed on a UTC day. `day` counts from the Unix epoch.
    CREATE TABLE IF NOT EXISTS billed (day INTEGER, id TEXT, PRIMARY KEY (day, id)) WITHOUT ROWID;
    -- Pending searches for posts that X's stream missed. See `GapQueue`.
    CREATE TABLE IF NOT EXISTS gaps (
        query TEXT NOT NULL, since REAL NOT NULL, until REAL NOT NULL, page TEXT, due REAL NOT NULL);
    CREATE INDEX IF NOT EXISTS gaps_query ON gaps (query);
    COMMIT;
"""


class State:
    def __init__(self, path: Path) -> None:
        """Open and lock `path`. Raises InputError if another connector has locked it, or it is not a state file."""
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
        self._connection = sqlite3.connect(path, timeout=0)
        self.execute = self._connection.execute
        try:
            self._connection.executescript(_SETUP_SCRIPT)
        except sqlite3.DatabaseError as error:
            self._connection.close()
            raise InputError(f"{path}: {error}; each connector needs a --state file of its own") from None

    def get_value(self, name: str, default: Any = None) -> Any:
        row = self.execute("SELECT value FROM settings WHERE name = ?", [name]).fetchone()
        return json.loads(row[0]) if row else default

    def set_value(self, name: str, value: object) -> None:
        self.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", [name, json.dumps(value)])

    def commit_changes(self) -> None:
        self._connection.commit()

    def discard_changes(self) -> None:
        self._connection.rollback()

    def close(self) -> None:
        """Close the file, discarding unsaved changes."""
        self._connection.close()
