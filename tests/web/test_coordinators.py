"""A coordinator sees their own jobs and their accounts', and no others."""

import re

import pytest

from jobwarden.ledger.coordinators import save_coordinators
from jobwarden.model.action import Kind
from jobwarden.model.errors import UsageError
from jobwarden.model.units import GIB, HOUR
from jobwarden.web.app import create_app
from tests.support.runs import Gpu, Node
from tests.web.served import breach, serving
from tests.web.test_access import SECRET, signed_in

# One member also works for another account, under the same job name.
JOBS = {"1001": ("member", "physics"), "7702": ("member", "hidden-lab"), "7703": ("stranger", "hidden-lab")}
JOBS |= {"1004": ("leader", "chemistry"), "7705": ("stranger", "chemistry")}
HIDDEN = re.compile(r"stranger|hidden-lab|(?<![\w.])770[235](?![\w.])")
ONE_JOB = [f"/api/v1/{route}?job=" for route in ("report", "explain", "js1", "suggest")]


@pytest.fixture(params=["config", "scheduler"])
def site(tmp_path, request):
    (tmp_path / "secret").write_text(SECRET)
    web = {"proxy": {"secret_file": str(tmp_path / "secret")}}
    web["coordinators"] = {"physics": ["leader"]} if request.param == "config" else {"hidden-lab": ["another"]}
    with serving(tmp_path, visibility="owner", web=web) as served:
        if request.param == "scheduler":
            with served.ledger.transaction():
                save_coordinators(served.ledger, {"leader": frozenset({"physics"})}, served.now + HOUR)
        for jobid, (user, account) in JOBS.items():
            node = Node(gpus=[Gpu(0)], memory=int(jobid) * GIB // 300)
            record = served.add(jobid, node, user=user, account=account, verdicts=[breach()], time_limit=2 * HOUR)
            served.act(record, Kind.WARN, 60, verdict=breach(), rule={"exempt": [{"users": ["stranger"]}]})
            served.act(record, Kind.CANCEL, 30, verdict=breach())
        served.act(None, Kind.PROTECT, 20, user="stranger", detail="stranger phoned")
        yield served


def ask(site, target, user="leader"):
    return site.get(target, signed_in(user))


def test_a_coordinator_sees_the_accounts_jobs_and_their_own(site):
    for route in ONE_JOB:
        assert [ask(site, route + jobid).status_code for jobid in JOBS] == [200, 404, 404, 200, 404]
    for route in ("jobs", "actions"):
        for query, jobids in (
            ("", {"1001", "1004"}),
            ("account=physics", {"1001"}),
            ("user=member", {"1001"}),
            ("account=chemistry", {"1004"}),
            ("account=hidden-lab", set()),
            ("user=stranger", set()),
        ):
            assert {row["jobid"] for row in ask(site, f"/api/v1/{route}?{query}").json()["rows"]} == jobids
        assert ask(site, f"/api/v1/{route}?user=member&account=hidden-lab").status_code == 403
    (total,) = ask(site, "/api/v1/usage").json()["rows"]
    assert (total["gpu_hours"], total["freed_gpu_hours"]) == pytest.approx((2, 2))


def test_no_route_shows_another_account(site):
    """An answer may repeat only what the question itself names."""
    names = {"jobid": list(JOBS), "name": ["member", "stranger", "physics", "chemistry", "hidden-lab"]}
    queries = ["", "user=member", "account=chemistry", "name=train", "format=csv", "id=2", "runs=2"]
    queries += [f"job={jobid}" for jobid in JOBS] + [f"group_by={by}" for by in ("user", "account", "partition")]
    answered = set()
    for rule in create_app(bytes).url_map.iter_rules():
        values = next((names.get(argument, names["name"]) for argument in rule.arguments), [""])
        for target in (f"{re.sub('<.*>', value, rule.rule)}?{query}" for value in values for query in queries):
            reply = ask(site, target)
            assert reply.status_code < 500, target
            assert set(HIDDEN.findall(reply.text)) <= set(HIDDEN.findall(target)), target
            answered |= {rule.rule} if reply.ok else set()
    assert {"/", "/api/v1/actions", "/api/v1/usage", "/api/v1/suggest"} <= answered


def test_a_suggestion_rests_only_on_runs_that_the_coordinator_sees(site):
    runs = [ask(site, "/api/v1/suggest?job=1001", user).json()["runs"] for user in ("leader", "member")]
    assert runs == [1, 2]


def test_a_member_sees_only_their_own(site):
    for route in ("jobs", "actions", "usage"):
        assert ask(site, f"/api/v1/{route}?user=leader", "member").status_code == 403
        rows = ask(site, f"/api/v1/{route}?group_by=user", "member").json()["rows"]
        assert [row["group"] for row in rows] == ["member"]


def test_access_ends_when_the_list_is_changed_or_cannot_be_confirmed(site):
    site.server.reload(site.config(visibility="owner", web={"proxy": {"secret_file": str(site.state_dir / "secret")}}))
    with site.ledger.transaction():
        save_coordinators(site.ledger, {"leader": frozenset({"physics"})}, site.now - 1)
    assert ask(site, "/api/v1/report?job=1001").status_code == 404


def test_a_list_of_coordinators_without_commas_is_refused(site):
    for coordinators in ({"physics": ["ana ben"]}, {"physics vision": ["ana"]}, {"*": ["ana"]}, ["ana"]):
        with pytest.raises(UsageError, match="coordinators"):
            site.config(web={"coordinators": coordinators})
