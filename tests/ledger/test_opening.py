import sqlite3
from contextlib import closing

import pytest

from jobwarden.ledger import database
from jobwarden.ledger.database import FILE_NAME, LedgerError
from jobwarden.ledger.reader import read_ledger
from jobwarden.ledger.writer import Ledger
from tests.support.world import World


@pytest.fixture
def path(tmp_path):
    world = World(tmp_path)
    world.submit(0)
    world.run("3h")
    world.ledger.close()
    return tmp_path / FILE_NAME


def sql(path, statement):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(statement).fetchall()


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b"not a database" * 100),
        lambda path: path.write_bytes(path.read_bytes()[:20_000]),
        lambda path: path.write_bytes(path.read_bytes()[:8192] + b"\xff" * 8192 + path.read_bytes()[16384:]),
        lambda path: sql(path, "PRAGMA user_version = 99"),
        lambda path: sql(path, "PRAGMA application_id = 7"),
    ],
)
def test_a_ledger_that_cannot_be_trusted_is_refused_and_kept(path, damage):
    damage(path)
    before = path.read_bytes()
    with pytest.raises(LedgerError, match="left as it is"):
        Ledger(path.parent)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_a_migration_runs_once_and_keeps_the_records(path, monkeypatch):
    monkeypatch.setattr(database, "MIGRATIONS", (*database.MIGRATIONS, "ALTER TABLE runs ADD COLUMN note TEXT"))
    for _ in range(2):
        Ledger(path.parent).close()
    assert sql(path, "SELECT jobid, state, note FROM runs") == [("1", "CANCELLED", None)]


def test_a_migration_that_fails_changes_nothing(path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(LedgerError):
        patch.setattr(database, "MIGRATIONS", (*database.MIGRATIONS, "DELETE FROM actions; DELETE FROM nowhere"))
        Ledger(path.parent)
    with read_ledger(path.parent) as ledger:
        assert len(ledger.all_actions()) == 2


def test_an_action_keeps_its_evidence_and_the_rule_as_it_stood(path):
    with read_ledger(path.parent) as ledger:
        (cancel,) = ledger.actions_where("kind = 'cancel'")
    assert (cancel.rule["below"], cancel.rule["cancel_after"], cancel.user) == (0.1, 3600, "ana")
    assert [(m.node, m.gpu, m.high) for m in cancel.verdict.evidence] == [("node1", "GPU-1-0", 0)]


def test_only_the_evaluators_account_can_read_it(path):
    assert path.stat().st_mode & 0o077 == 0
