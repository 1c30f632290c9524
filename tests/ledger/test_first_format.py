"""tests/data/ledger-1 is the state directory that `play` left in the first release. Never make it again."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from jobwarden.cli import digest, replay
from jobwarden.config.prices import Prices
from jobwarden.evaluator.pause import PauseSwitch, read_switch, write_switch
from jobwarden.evaluator.recorder.recorder import Recorder
from jobwarden.evaluator.replay.past import from_ledger
from jobwarden.ledger.audit import list_actions
from jobwarden.ledger.database import FILE_NAME
from jobwarden.ledger.hangs import list_hangs
from jobwarden.ledger.period_usage import usage_in
from jobwarden.ledger.reader import read_ledger
from jobwarden.ledger.suspects import list_suspects
from jobwarden.ledger.unrecorded import is_owed
from jobwarden.model.audit import ActionSelection
from jobwarden.model.job import State
from jobwarden.model.period import Period
from jobwarden.report.totals import totals
from tests.support.world import IDLE_RULE, World

STORED = Path(__file__).parents[1] / "data/ledger-1"


def play(state_dir):
    world = World(state_dir, IDLE_RULE | {"max_extension": "4h"}, interval="5m")
    write_switch(state_dir, PauseSwitch(False, world.clock.wall(), "root"))
    world.submit(0, name="a|b\nc")
    world.submit(0.5, 1, nodes=2, jobid="2_0", array="2", user="ben")
    requeued = world.submit(0.9)
    world.run("50m")
    requeued.requeue(world.clock.wall())
    warned = world.submit(0.05)
    world.run("75m")
    warned.change(comment="jobwarden:idle-ok=30m")
    world.run("5m")
    world.ledger.close()
    return world


@pytest.fixture
def upgraded(tmp_path):
    """The same cluster at the same moment, with the stored files in place of today's. `sql` changes them first."""
    world = play(tmp_path)
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)

    def upgraded(sql=""):
        with closing(sqlite3.connect(tmp_path / FILE_NAME)) as db:
            db.executescript(sql)
        world.restart()
        return world

    yield upgraded
    world.ledger.close()


@pytest.fixture
def world(upgraded):
    return upgraded()


def test_the_runs_open_whole(world):
    runs = list(world.ledger.all_runs())
    assert [(run.job.jobid, run.run, run.job.state) for run in runs] == [
        ("1", 0, State.CANCELLED),
        ("2_0", 0, State.RUNNING),
        ("3", 0, State.REQUEUED),
        ("3", 1, State.RUNNING),
        ("4", 0, State.RUNNING),
    ]
    assert runs[0].job.name == "a|b\nc"
    assert [totals(run.job, run.usage).gpu_utilization for run in runs] == pytest.approx([0, 0.75, 0.9, 0.9, 0.05])
    assert runs[1].usage.nodes["node1"].gpus["GPU-2-0"].load.points() == [0.5] * 26


def test_the_actions_readings_and_switch_open_whole(world):
    actions = world.ledger.all_actions()
    assert [(action.kind, action.jobid) for action in actions] == [
        ("resume", None),
        ("warn", "1"),
        ("warn", "4"),
        ("cancel", "1"),
        ("extension", "4"),
    ]
    assert (actions[3].rule["over"], actions[3].verdict.accused) == (3600, ("GPU-1-0",))
    cycles = list(from_ledger(world.ledger, [cycle for cycle, _, _ in world.ledger.cycles()]))
    assert [cycle.runs[0][2][0].clock for cycle in cycles] == [300 * n for n in range(1, 27)]
    assert (world.ledger.status().cluster, read_switch(world.state_dir).by) == ("lab", "root")


def test_the_warning_and_the_extension_still_stand(world):
    world.run("2h")
    assert (len(world.mailed("warn")), world.cancelled[1:]) == (2, [(205, "4")])


def test_only_the_live_runs_are_still_recorded(world):
    assert [run.job.jobid for run in world.ledger.all_runs() if is_owed(world.ledger, run.id)] == ["2_0", "3", "4"]


def test_a_notice_that_was_still_owed_is_sent_once(upgraded):
    world = upgraded("UPDATE actions SET untold = 1 WHERE kind IN ('cancel', 'resume')")
    world.mails.clear()
    for _ in range(2):
        world.run("5m")
        world.restart()
    assert [(kind, jobids) for _, kind, jobids, _ in world.mails] == [("resume", []), ("cancel", ["1"])]


@pytest.mark.parametrize(
    ("detail", "state", "outcome"),
    [
        ("the scheduler took the request", State.FAILED, "done"),
        ("the scheduler took the request", State.RUNNING, "intended"),
        ("scancel: error: Access denied", State.FAILED, "failed"),
        ("scancel: error: Access denied", State.RUNNING, "failed"),
        ("", State.CANCELLED, "done"),
        ("", State.FAILED, "failed"),
        ("", State.RUNNING, "intended"),
    ],
)
def test_a_cancellation_that_was_under_way_gets_its_outcome(upgraded, detail, state, outcome):
    """The first format had only the `detail` to tell what the scheduler answered."""
    world = upgraded(
        "INSERT INTO actions SELECT 6, run_id, at + 1200, tick + 1200, 'cancel', 'intended', 0, json_set(action,"
        f" '$.at', at + 1200, '$.kind', 'cancel', '$.outcome', 'intended', '$.detail', '{detail}')"
        " FROM actions WHERE kind = 'warn' AND run_id = 5"
    )
    world.mails.clear()
    world.jobs[-1].change(state=state)
    world.run("5m")
    assert world.ledger.action(6).outcome == outcome
    assert [jobids for _, jobids in world.mailed("cancel")] == [["4"]] * (outcome == "done")


def test_commands_read_it_and_leave_it_as_it_is(tmp_path, monkeypatch):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    email = {"host": "localhost", "sender": "jobwarden@example.org", "domain": "example.org"}
    config = tmp_path / "evaluator.yaml"
    config.write_text(yaml.safe_dump({"state_dir": str(tmp_path), "rules": [IDLE_RULE], "email": email}))
    monkeypatch.setattr("time.time", lambda: 1_800_010_000.0)

    def run(module, *arguments):
        result = CliRunner().invoke(module.command, ["--config", str(config), *arguments], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    replayed = map(json.loads, run(replay, "--json").splitlines())
    assert [row["jobid"] for row in replayed if row["cancelled_at"]] == ["1"]
    assert "To: the admins" in run(digest)
    assert "2_0" in run(digest, "--user", "ben")
    assert (tmp_path / FILE_NAME).read_bytes() == (STORED / FILE_NAME).read_bytes()


def test_the_first_releases_runs_get_their_gpu_models(world):
    def usage():
        return usage_in(world.ledger, Period(0, 2e9), prices=Prices(gpu_hour={"*": 2}))[0]

    def charged():
        return world.ledger.db.execute("SELECT count(gpu_models) FROM charges").fetchone()[0]

    before = usage()
    assert (charged(), before.cancelled, before.cost) == (0, 1, pytest.approx(2 * before.gpu_hours))
    world.ended_between = lambda since, until: []
    Recorder(world._wiring(), world.ledger, world.evaluator.time, world.health).run_once()
    assert (charged(), world.ledger.has_uncharged_runs()) == (5, False)


def test_the_first_releases_runs_were_not_checked_for_hangs(world, tmp_path_factory):
    backup = shutil.copytree(STORED, tmp_path_factory.mktemp("backup"), dirs_exist_ok=True)
    with read_ledger(backup) as not_migrated:
        for ledger in (not_migrated, world.ledger):
            for period in (Period(0, 2e9), Period(0, world.clock.wall() - 3600)):
                (sums,) = usage_in(ledger, period)
                assert (sums.gpu_hours > 0, sums.hung_gpu_hours) == (True, None)
                assert (list_hangs(ledger, period, 10, scope=None).rows, list_suspects(ledger, period)) == ([], [])


def test_the_first_releases_actions_name_no_actor_that_was_not_recorded(world):
    rows = list_actions(world.ledger, ActionSelection(period=Period(0, 2e9)), 10, ascending=True).rows
    assert [(row.kind, row.actor, row.rule) for row in rows] == [
        ("resume", "root", None),
        ("warn", "jobwarden", "idle"),
        ("warn", "jobwarden", "idle"),
        ("cancel", "jobwarden", "idle"),
        ("extension", None, None),
    ]
    assert list_actions(world.ledger, ActionSelection(period=Period(0, 2e9), user="ana"), 10).total == 4
