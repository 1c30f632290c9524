"""Who sees likely hangs and suspected loads, by the commands and on the pages."""

import csv
import json

import pytest
import yaml

from jobwarden.demo import month
from jobwarden.evaluator.recorder.suspicions import examine, save_suspicions
from jobwarden.web.access import SECRET_HEADER
from tests.support.runs import Gpu, Node
from tests.web.served import serving

SECRET = "a secret of the proxy"
TELLING = ("in a row", "dodge", "suspect")


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("month")) as served:
        month.fill_month(served.ledger, served.now)
        yield served


@pytest.fixture
def signed_in(full):
    (secret := full.state_dir / "secret").write_text(SECRET)
    secret.chmod(0o600)
    web = {"admins": ["ops"], "coordinators": {"physics": ["jon"]}, "proxy": {"secret_file": str(secret)}}
    full.server.reload(full.config(visibility="owner", web=web))
    yield lambda user, target: full.get(target, {SECRET_HEADER: SECRET, "X-Forwarded-User": user})
    full.server.reload(full.config())


def test_hangs_are_listed_with_their_evidence(full):
    (row,) = map(json.loads, full.cli("hangs", "--json").stdout.splitlines())
    assert (row["jobid"], row["status"], row["hung_gpu_hours"]) == (month.HUNG_JOB, "ended", pytest.approx(63, abs=2))
    assert "at only 118 W of 700 W" in " ".join(full.cli("hangs").stdout.split())
    assert "at only 118 W of 700 W" in full.get("/hangs").text
    assert next(csv.DictReader(full.cli("hangs", "--csv").stdout.splitlines()))["user"] == "cai"
    assert full.cli("hangs", "--ongoing").stdout.startswith("No ongoing hang")
    assert full.cli("hangs", "--user", "ana", "--json").stdout == ""


def test_the_overview_shows_what_looks_hung_now(served):
    assert "May be hung now" not in served.get("/").text
    run = served.add("7", Node(gpus=[Gpu(1, power=90, vram_busy=0, vram_observed=1)]))
    with served.ledger.transaction():
        save_suspicions(served.ledger, run, examine(served.ledger, run, "slurm", served.config().diagnosis))
    for page in (served.get("/").text, served.get("/user/ana").text):
        assert all(words in page for words in ("May be hung now", "90 W of 400 W", "with 1.0 likely hung"))
    assert json.loads(served.cli("hangs", "--ongoing", "--json").stdout)["jobid"] == "7"


def test_usage_counts_them_apart(full):
    hours = json.loads(full.cli("hangs", "--json").stdout)["hung_gpu_hours"]
    rows = list(csv.DictReader(full.cli("usage", "--group-by", "user", "--csv").stdout.splitlines()))
    assert {row["group"]: float(row["hung_gpu_hours"]) for row in rows if float(row["hung_gpu_hours"])} == {
        "cai": pytest.approx(hours)
    }
    assert list(rows[0])[-1] == "hung_gpu_hours"  # no released column has moved
    days = map(json.loads, full.cli("usage", "--group-by", "day", "--json").stdout.splitlines())
    assert sum(day["hung_gpu_hours"] for day in days) == pytest.approx(hours)
    text = full.cli("usage")
    assert ("Hung" in text.stdout, f"{hours:.1f} GPU-hours were likely hung" in text.stderr) == (True, True)
    assert f"{hours:.1f}" in full.get("/usage").text


def test_a_hang_is_seen_by_those_who_see_its_job(signed_in):
    totals = {user: signed_in(user, "/api/v1/hangs").json()["total"] for user in ("ops", "cai", "kim", "jon")}
    assert totals == {"ops": 1, "cai": 1, "kim": 0, "jon": 0}
    assert month.HUNG_JOB not in signed_in("jon", "/hangs").text
    assert signed_in("kim", "/api/v1/hangs?user=cai").status_code == 403


def test_an_admin_sees_a_suspect_as_a_suspicion(full, signed_in):
    page = signed_in("ops", "/suspects").text
    assert all(words in page for words in (month.DODGING_JOB, "3 warnings in a row", "suspicions, not proof"))
    (config := full.state_dir / "evaluator.yaml").write_text(yaml.safe_dump({"state_dir": str(full.state_dir)}))
    done = full.cli("suspects", "--config", str(config))
    assert (month.DODGING_JOB in done.stdout, "suspicions, not proof" in done.stderr) == (True, True)
    assert json.loads(full.cli("suspects", "--config", str(config), "--json").stdout)["user"] == "kim"


@pytest.mark.parametrize("user", ["kim", "jon"], ids=["the owner", "the group's leader"])
def test_nobody_else_learns_of_it(signed_in, user):
    assert [signed_in(user, path).status_code for path in ("/suspects", "/suspects?format=csv")] == [403, 403]
    job = month.DODGING_JOB
    pages = ("", f"job/{job}", "user/kim", "account/physics", "jobs", "actions", "usage", "hangs")
    routes = (f"report?job={job}", f"explain?job={job}", "jobs", "actions", "usage", "hangs", "status")
    for path in (*pages, *(f"api/v1/{route}" for route in routes)):
        reply = signed_in(user, f"/{path}")
        assert (reply.status_code, [word for word in TELLING if word in reply.text.lower()]) == (200, []), path


def test_where_everyone_sees_every_job_nobody_has_the_page(full):
    assert full.get("/suspects").status_code == 403
    assert "suspects" not in full.get("/").text
