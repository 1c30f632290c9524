"""`actions`, `usage` and coordinators, after the real daemons have warned and cancelled."""

import csv
import io
import json
import signal
import time

import pytest
import requests

from jobwarden.model.units import HOUR
from tests.support.site import RULE, LsfSite, SlurmSite
from tests.web.test_access import SECRET, signed_in

pytestmark = pytest.mark.cluster

PRICES = {"currency": "USD", "cpu_hour": 36, "gpu_hour": {"A100": 3600, "H100": 1}}


def check_the_books(site, idle, busy):
    """`idle`, with a limit of two hours, is of the account physics, and `busy` of vision. Each has one GPU."""
    site.audit(cancelled=[idle], untouched=[busy])
    site.until(lambda: not site.is_being_recorded(idle), "the cancelled job's last record")
    owner, (report,) = site.owners[idle], site.cli_json("report", idle)

    warning, cancel = site.cli_json("actions", "--account", "physics")
    for row, kind in ((warning, "warn"), (cancel, "cancel")):
        wanted = {"kind": kind, "outcome": "done", "jobid": idle, "user": owner, "rule": "idle-gpu"}
        assert (wanted | {"actor": "jobwarden"}).items() <= row.items()
    assert site.cli_json("actions", "--user", owner, "--rule", "idle-gpu", "--kind", "cancel") == [cancel]
    assert site.cli_json("actions", "--account", "vision") == []
    (offender,) = csv.DictReader(io.StringIO(site.cli("actions", "--group-by", "user", "--csv").stdout))
    assert (offender["group"], offender["warnings"], offender["cancellations"]) == (owner, "1", "1")

    accounts = {row["group"]: row for row in site.cli_json("usage", "--group-by", "account")}
    physics, vision = accounts.pop("physics"), accounts.pop("vision")
    assert not accounts
    for name in ("gpu_hours", "wasted_gpu_hours", "cpu_hours", "energy_kwh"):
        assert physics[name] == pytest.approx(report[name]) and physics[name] > 0
    assert physics["freed_gpu_hours"] == pytest.approx(2 - report["elapsed"] / HOUR)
    assert physics["cost"] == pytest.approx(3600 * report["gpu_hours"] + 36 * report["cpu_hours"])
    assert physics["wasted_cost"] == pytest.approx(3600 * report["wasted_gpu_hours"] + 36 * report["wasted_cpu_hours"])
    assert (vision["freed_gpu_hours"], vision["used_gpu_hours"]) == (0, pytest.approx(0.9 * vision["gpu_hours"], 0.1))

    middle = time.strftime("%FT%T+00:00", time.gmtime(report["started"] + 5))
    (before,), (after,) = (site.cli_json("usage", "--user", owner, edge, middle) for edge in ("--until", "--since"))
    assert (before["gpu_hours"] * HOUR, before["freed_gpu_hours"]) == (pytest.approx(5, abs=1.5), 0)
    for name in ("gpu_hours", "wasted_gpu_hours", "freed_gpu_hours", "energy_kwh", "cost"):
        assert before[name] + after[name] == pytest.approx(physics[name])


def show_only_owners(site, **web):
    site.evaluator.configure(visibility="owner", web=web)
    site.evaluator.process.send_signal(signal.SIGHUP)
    site.until(lambda: site.evaluator.metric("evaluator_source_up", source="coordinators"), "the coordinators")


def test_on_slurm_with_its_coordinators():
    with SlurmSite(accounting=True, users=("ana", "ben", "cy", "dee")) as site:

        def sacctmgr(words):
            site.lab.run("sacctmgr", "--immediate", *words.split())

        def seen(user, *arguments, field="jobid"):
            return {json.loads(line)[field] for line in site.cli(*arguments, "--json", user=user).stdout.splitlines()}

        for words in ("account science,vision", "account physics parent=science", "user ana,cy,dee account=physics"):
            sacctmgr(f"add {words}")
        sacctmgr("add user ben account=vision")
        sacctmgr("add coordinator account=science names=cy")
        idle = site.submit("ana", "--nodelist=node1", "--gres=gpu:1", "--account=physics", "--time=120", load=0)
        busy = site.submit("ben", "--nodelist=node1", "--gres=gpu:1", "--account=vision", load=90)
        site.start(prices=PRICES)
        check_the_books(site, idle, busy)

        show_only_owners(site, coordinators={"vision": ["dee"]})

        for user, job, account, other in (("cy", idle, "physics", busy), ("dee", busy, "vision", idle)):
            assert seen(user, "jobs", "--all") == seen(user, "report", job) == seen(user, "explain", job) == {job}
            assert seen(user, "actions", "--all") == {job} & {idle}
            assert seen(user, "usage", "--group-by", "account", field="group") == {account}
            assert "This site shows you only your own jobs and those of" in site.cli("usage", user=user).stderr
            for command in (["report"], ["report", "--js1"], ["explain"], ["suggest"]):
                refused = site.cli(*command, other, user=user, check=False)
                assert (refused.returncode, refused.stdout) == (1, "") and "is on record" in refused.stderr
        assert seen("ben", "jobs", "--account", "physics") == set()

        sacctmgr("remove coordinator account=science names=cy")
        site.until(lambda: not seen("cy", "jobs", "--all"), "the coordinator's access to end")


def test_each_way_to_end_a_job_frees_its_hours():
    with SlurmSite() as site:
        options = "--nodelist=node1", "--gres=gpu:1", "--time=120"
        held = site.submit("ana", *options, load=0)
        script = "trap 'exit 0' USR1; while :; do sleep 0.2; done"
        exits = site.submit("ana", *options, "--comment=jobwarden:signal=B:USR1@60", load=0, script=script)
        site.start(rules=[RULE | {"action": "requeue_hold"}])
        site.wait_for(held, "requeue_hold")
        site.wait_for(exits, "signal")
        site.until(lambda: not (site.is_being_recorded(held) or site.is_being_recorded(exits)), "their last records")

        assert site.actions(exits) == ["warn", "signal"]
        (total,), (owner,) = site.cli_json("usage"), site.cli_json("actions", "--group-by", "user")
        assert total["cancelled"] == owner["cancellations"] == 2
        assert total["freed_gpu_hours"] == pytest.approx(4 - total["gpu_hours"])
        assert site.cli("jobs", "--all").stdout.count("ended by policy") == 2


def test_on_lsf_where_an_account_is_a_project():
    with LsfSite(2) as site, requests.Session() as session:

        def seen(user, route, field="jobid"):
            url = f"http://{site.evaluator.config['listen']}/api/v1/{route}"
            return {row[field] for row in session.get(url, headers=signed_in(user), timeout=60).json()["rows"]}

        session.trust_env = False
        idle = site.submit("mira", {"gpu01": [0]}, load=0, PROJ_NAME="physics", RUNTIMELIMIT="120.0")
        busy = site.submit("noor", {"gpu01": [1]}, load=90, PROJ_NAME="vision")
        site.start(prices=PRICES)
        check_the_books(site, idle, busy)

        (site.dir / "secret").write_text(SECRET)
        coordinators = {"physics": ["cy"], "vision": ["dee"]}
        show_only_owners(site, coordinators=coordinators, proxy={"secret_file": str(site.dir / "secret")})
        assert [seen(user, "jobs") for user in ("cy", "dee", "ana")] == [{idle}, {busy}, set()]
        assert [seen(user, "actions") for user in ("cy", "dee")] == [{idle}, set()]
        assert seen("cy", "usage?group_by=user", "group") == {"mira"}
