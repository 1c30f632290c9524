"""Opening the SQLite file."""

import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from jobwarden.ledger.schema import APPLICATION_ID, MIGRATIONS, STAND_INS
from jobwarden.model.errors import JobwardenError

FILE_NAME = "ledger.sqlite"
BUSY_TIMEOUT = 10


class LedgerError(JobwardenError):
    """The ledger cannot be read or written."""


@contextmanager
def ledger_errors(state_dir: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, msgspec.DecodeError, zlib.error) as error:
        raise LedgerError(f"cannot use the ledger {state_dir / FILE_NAME}, which is left as it is: {error}") from error


def open_for_writing(state_dir: Path) -> sqlite3.Connection:
    """Creates or migrates the ledger. A damaged file, or one from a later release, is refused and left alone."""
    path = state_dir / FILE_NAME
    if path.exists() and path.stat().st_size:
        verify(state_dir)
    os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
    db = connect(state_dir)
    for version in range(_version(db), len(MIGRATIONS)):
        stamps = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {version + 1}"
        db.executescript(f"BEGIN; {MIGRATIONS[version]}; {stamps}; COMMIT")
    return db


def connect(state_dir: Path) -> sqlite3.Connection:
    db = sqlite3.connect(state_dir / FILE_NAME, timeout=BUSY_TIMEOUT, check_same_thread=False)
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
    return db


def open_for_reading(state_dir: Path) -> sqlite3.Connection:
    db = _read_only(state_dir)
    if not 1 <= (version := _version(db)) <= len(MIGRATIONS):
        db.close()
        raise sqlite3.DatabaseError(f"it has format {version}, and this release reads format {len(MIGRATIONS)}")
    db.executescript("".join(STAND_INS[version - 1 :]))
    return db


def verify(state_dir: Path) -> None:
    """Raises sqlite3.Error unless this release can use the ledger. Leaves no trace in the directory."""
    db = _read_only(state_dir, immutable=not (state_dir / f"{FILE_NAME}-wal").exists())
    try:
        if (complaint := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(f"it is damaged ({complaint})")
        has_tables = db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]
        if has_tables and db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise sqlite3.DatabaseError("it is another program's database")
        if _version(db) > len(MIGRATIONS):
            raise sqlite3.DatabaseError("a later release of jobwarden wrote it")
    finally:
        db.close()


def _read_only(state_dir: Path, *, immutable: bool = False) -> sqlite3.Connection:
    uri = f"{(state_dir / FILE_NAME).absolute().as_uri()}?mode=ro&immutable={immutable:d}"
    return sqlite3.connect(uri, uri=True, timeout=BUSY_TIMEOUT)


def _version(db: sqlite3.Connection) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    return version
