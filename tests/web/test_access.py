"""Who sees what under `visibility: owner`."""

import getpass
import json
import os
import stat
import subprocess
import time
from urllib.parse import urlsplit

import pytest

from jobwarden.model.action import Kind
from jobwarden.model.units import DAY, HOUR
from jobwarden.web import munge
from jobwarden.web.app import create_app
from jobwarden.web.links import KEY_FILE
from jobwarden.web.server import WebServer
from tests.support.needs import need_program
from tests.support.waiting import until
from tests.web.served import breach, serving

SECRET = "a secret of the proxy's"
BENS_JOB = (
    "/job/2",
    "/job/2?id=2",
    "/job/1?id=2",
    "/?job=2",
    *(f"/api/v1/{r}?job=2" for r in ("report", "explain", "gpus", "js1", "suggest")),
)
LISTS = ("/", "/?before=99", "/api/v1/jobs", "/api/v1/jobs?account=physics", "/api/v1/jobs?group_by=user")
LISTS += ("/api/v1/jobs?name=train",)


@pytest.fixture
def site(tmp_path):
    (tmp_path / "secret").write_text(SECRET)
    web = {"admins": ["ops"], "proxy": {"secret_file": str(tmp_path / "secret")}}
    with serving(tmp_path, visibility="owner", web=web) as served:
        for jobid, user in (("1", "anabel"), ("2", "benedict")):
            record = served.add(jobid, user=user, verdicts=[breach()])
            served.act(record, Kind.WARN, 60, rule={"name": "idle-gpu", "exempt": [{"users": ["benedict"]}]})
        yield served


def signed_in(user, secret=SECRET):
    return {"X-Forwarded-User": user, "X-Jobwarden-Secret": secret}


def test_every_route_but_metrics_and_styles_asks_who_you_are(site):
    paths = [rule.rule for rule in create_app(bytes).url_map.iter_rules()]
    paths = [path.replace("<jobid>", "1").replace("<path:filename>", "style.css") for path in paths]
    statuses = {path: site.get(f"{path}?job=1").status_code for path in paths}
    others = {path: status for path, status in statuses.items() if status != 401}
    assert others == {"/metrics": 200, "/static/style.css": 200, "/sign-in": 403}


def test_an_owner_sees_nothing_of_another(site):
    for target in BENS_JOB:
        assert site.get(target, signed_in("anabel")).status_code == 404
    for target in (*LISTS, "/job/1", "/api/v1/explain?job=1"):
        page = site.get(target, signed_in("anabel")).text
        assert ("anabel" in page, "benedict" in page) == (True, False)
    assert site.get("/api/v1/jobs?user=benedict", signed_in("anabel")).status_code == 403


def test_an_admin_sees_all(site):
    for target in (*LISTS, "/job/2"):
        assert "benedict" in site.get(target, signed_in("ops")).text


def test_an_owner_still_finds_a_job_whose_id_another_now_has(site):
    site.add("1", user="benedict")
    assert [each["user"] for each in site.get("/api/v1/report?job=1", signed_in("anabel")).json()] == ["anabel"]


def test_the_user_header_counts_only_with_the_secret(site):
    assert site.get("/", {"X-Forwarded-User": "ops"}).status_code == 401
    assert site.get("/", signed_in("")).status_code == 401
    for wrong in ("", SECRET[:-1], "é"):
        assert site.get("/", signed_in("ops", wrong)).status_code == 403


def test_a_link_opens_its_own_run_and_nothing_else(site):
    link = site.server.link("1", 1)
    site.add("1", user="benedict")  # the id is used again
    page = site.get(link).text
    assert ("anabel" in page, "benedict" in page) == (True, False)
    for target in ("/", "/api/v1/jobs", "/api/v1/report"):
        assert site.get(f"{target}?job=1&{urlsplit(link).query}").status_code == 401


def test_a_changed_link_is_refused(site):
    link = site.server.link("1", 1)
    head, _, token = link.rpartition("=")
    changed = [f"{head}={token[:at]}{'0' if token[at] != '0' else '1'}{token[at + 1 :]}" for at in range(len(token))]
    changed += [link.replace("job/1", "job/2"), link.replace("id=1", "id=2"), link.replace("id=1&", "")]
    changed += [link.replace("job/1?id=1", "job/2?id=2"), link[:-1], f"{head}=", f"{head}=²"]
    assert {site.get(each).status_code for each in changed} == {403}


def test_a_link_expires(site, monkeypatch):
    now = time.time()
    for age, status in ((14 * DAY - HOUR, 200), (14 * DAY + 1, 403)):
        with monkeypatch.context() as earlier:
            earlier.setattr(time, "time", lambda age=age: now - age)
            link = site.server.link("1", 1)
        assert site.get(link).status_code == status
    assert "has expired" in site.get(link).text


def test_links_outlive_a_restart_and_their_key_is_private(site):
    link = site.server.link("1", 1)
    with WebServer(site.config(visibility="owner"), bytes) as again:
        assert site.get(link.replace(site.url, again.url)).status_code == 200
    assert stat.S_IMODE((site.state_dir / KEY_FILE).stat().st_mode) == 0o600


@pytest.fixture
def munged(tmp_path, monkeypatch):
    """A daemon of the test's own, which `munge` and `unmunge` are made to use."""
    programs = {name: need_program(name) for name in ("munged", "munge", "unmunge")}
    folder = tmp_path / "munge"
    folder.mkdir()
    (folder / "key").write_bytes(os.urandom(128))
    for name in ("munge", "unmunge"):
        (folder / name).write_text(f'#!/bin/sh\nexec {programs[name]} --socket={folder}/socket "$@"\n')
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    files = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")]
    with subprocess.Popen([programs["munged"], "-F", "--force", f"--socket={folder}/socket", *files]) as daemon:
        try:
            until(lambda: subprocess.run(["munge", "-n"], capture_output=True).returncode == 0, "munged")
            yield
        finally:
            daemon.terminate()


def test_the_commands_prove_who_runs_them(site, munged):
    site.add("3", user=getpass.getuser())
    assert json.loads(site.cli("report", "3", "--json").stdout)["user"] == getpass.getuser()


def test_a_credential_opens_one_request_once(site, munged):
    def status(target, credential):
        return site.get(target, {"Authorization": f"MUNGE {credential}"}).status_code

    target = "/api/v1/jobs?limit=1"
    credential = munge.credential(target)
    assert [status(target, credential), status(target, credential)] == [200, 401]
    assert status("/api/v1/jobs?limit=2", munge.credential(target)) == 401
    for_anything = subprocess.run(["munge", "-n"], capture_output=True, text=True, check=True).stdout.strip()
    assert [status(target, each) for each in (for_anything, "MUNGE:nonsense:", "")] == [401] * 3
