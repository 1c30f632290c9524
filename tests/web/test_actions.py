"""`jobwarden actions`, and what clients of the first release are told of later kinds."""

import csv
import io
import json
import subprocess

import pytest

from jobwarden.ledger.audit import group_actions, list_actions
from jobwarden.model.action import Kind, Outcome
from jobwarden.model.audit import ActionSelection
from jobwarden.model.period import Period
from jobwarden.model.units import DAY, HOUR
from jobwarden.model.verdict import Obstacle, Step
from tests.loop.test_upgrade import first_release  # noqa: F401
from tests.web.served import breach, serving


@pytest.fixture
def site(tmp_path):
    with serving(tmp_path) as served:
        first, second = served.add("1", ago=HOUR), served.add("2", ago=HOUR)
        bens = served.add("3", user="ben", account="vision")
        served.act(first, Kind.WARN, 40 * DAY, verdict=breach())
        served.act(None, Kind.PAUSE, 9 * HOUR, actor="ops", detail="paused by ops: maintenance")
        served.act(first, Kind.WARN, 8 * HOUR, verdict=breach())
        served.act(first, Kind.CANCEL, 7 * HOUR, verdict=breach(), detail="the scheduler shows CANCELLED")
        served.act(second, Kind.REQUEUE_HOLD, 6 * HOUR, verdict=breach())
        served.act(bens, Kind.WARN, 5 * HOUR, verdict=breach(rule="low-use"))
        served.act(bens, Kind.CANCEL, 4 * HOUR, Outcome.FAILED, verdict=breach())
        served.act(bens, Kind.CANCEL, 3 * HOUR, Outcome.REHEARSED, verdict=breach())
        served.act(bens, Kind.EXTENSION, 2 * HOUR, actor="ben", detail="2h granted")
        yield served


def rows(site, *arguments):
    return [json.loads(line) for line in site.cli("actions", *arguments, "--json").stdout.splitlines()]


def test_the_trail_reads_in_the_order_in_which_it_happened(site):
    pause, _, cancel, *_, extension = found = rows(site, "--all")
    assert [row["id"] for row in found] == list(range(2, 10))
    assert (pause["actor"], pause["jobid"], extension["actor"]) == ("ops", None, "ben")
    assert cancel == {
        "at": site.now - 7 * HOUR,
        "kind": "cancel",
        "outcome": "done",
        "jobid": "1",
        "user": "ana",
        "account": "physics",
        "rule": "idle-gpu",
        "actor": "jobwarden",
        "detail": "busy 0% of the last 1h, under 10%; the scheduler shows CANCELLED",
        "id": 4,
        "run_id": 1,
    }
    shown = site.cli("actions", "--all", "--limit", "2")
    assert [line.split()[2:] for line in shown.stdout.splitlines() if line[:2] == "20"] == [
        ["cancel", "rehearsed", "3", "ben", "jobwarden"],
        ["extension", "done", "3", "ben", "ben"],
    ]
    assert "the newest 2 of 8" in shown.stderr


@pytest.mark.parametrize(
    ("query", "ids"),
    [
        ("user=ana", [5, 4, 3]),
        ("account=vision&kind=cancel", [8, 7]),
        ("rule=low-use", [6]),
        ("since=50d&until=510m", [2, 1]),
        ("limit=2&offset=3", [6, 5]),
        ("user=' OR 1 --", []),
    ],
)
def test_each_filter_narrows_it(site, query, ids):
    assert [row["id"] for row in site.get(f"/api/v1/actions?{query}").json()["rows"]] == ids


def test_grouped_it_shows_repeat_offenders(site):
    names = "group", "jobs", "warnings", "cancellations", "extensions", "rehearsed", "actions"
    by_user = [[row[name] for name in names] for row in rows(site, "--group-by", "user", "--since", "50d")]
    assert by_user == [["ana", 2, 2, 2, 0, 0, 4], ["ben", 1, 1, 0, 1, 1, 4]]
    for by, groups in (("account", ["physics", "vision"]), ("rule", ["idle-gpu", "low-use"])):
        assert [line.split()[0] for line in site.cli("actions", "--group-by", by).stdout.splitlines()[-2:]] == groups


def test_every_kind_can_be_listed(site):
    record = site.add("4", user="cy")
    for kind in Kind:
        site.act(record, kind, 60)
        assert site.get(f"/api/v1/actions?user=cy&kind={kind}").json()["total"] == 1
    assert [row["kind"] for row in rows(site, "--user", "cy")] == list(Kind)


def test_names_stay_text(site):
    record = site.add("4", user="=cmd()", account="[red]\x1b[2J")
    site.act(record, Kind.PROTECT, 60, actor="+ops", detail='@SUM(1)\n"x",\x1b[2J')
    *_, row = csv.DictReader(io.StringIO(site.cli("actions", "--all", "--csv").stdout))
    assert (row["user"], row["actor"], row["detail"]) == ("'=cmd()", "'+ops", '\'@SUM(1) "x",?[2J')
    assert "'=cmd()," in site.cli("actions", "--group-by", "user", "--csv").stdout
    assert "\x1b" not in site.cli("actions", "--all").stdout
    assert "[red]?[2J" in site.cli("actions", "--group-by", "account").stdout


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--kind=cancelled", "choose from warn, cancel"),
        ("--user=ana --all", "--user or --all, not both"),
        ("--until=7", "--until: '7' is not a time"),
        ("--since=1h --until=2h", "`since` must come before `until`"),
    ],
)
def test_a_bad_question_is_refused_with_its_cause(site, arguments, said):
    assert said in site.cli("actions", *arguments.split(), status=2).stderr


def test_a_client_of_the_first_release_reads_a_job_with_later_kinds(site, first_release, tmp_path):  # noqa: F811
    subprocess.run(["tar", "--extract", "--directory", tmp_path], input=first_release, check=True, timeout=60)
    verdicts = [*(breach(step=step) for step in Step), *(breach(obstacle=obstacle) for obstacle in Obstacle)]
    record = site.add("4", verdicts=verdicts)
    for kind in Kind:
        for verdict in verdicts[: len(Step)]:
            site.act(record, kind, 60, verdict=verdict)
    site.act(record, Kind.PROTECT, 30, detail="deadline")
    released = {"PYTHONPATH": str(tmp_path / "src")}
    assert "No such command" in site.cli("actions", env=released, status=2).stderr
    said = " ".join(site.cli("explain", "4", env=released).stdout.split())
    assert "cancellation" in said and ": deadline" in said
    assert "4" in site.cli("jobs", "--all", env=released).stdout
    assert "Job 4" in site.cli("report", "4", env=released).stdout
    assert {action["kind"] for action in json.loads(site.cli("explain", "4", "--json").stdout)["actions"]} == set(Kind)


def test_only_known_columns_sort_or_group(site):
    selection, sql = ActionSelection(period=Period(0, 2e9)), "(SELECT 1)"
    with pytest.raises(ValueError, match="cannot be sorted by"):
        list_actions(site.ledger, selection, 1, order=sql)
    with pytest.raises(ValueError, match="cannot be grouped by"):
        group_actions(site.ledger, selection, sql, 1)
    assert site.get(f"/actions?sort={sql}").status_code == 400
