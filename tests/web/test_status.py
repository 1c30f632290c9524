"""`jobwarden status`, as admins and owners see it."""

import json

import pytest

from jobwarden.cli.client import EvaluatorClient
from jobwarden.ledger.records import EvaluatorHealth
from jobwarden.model.coverage import ADVICE, Coverage, Excluded
from jobwarden.model.errors import JobwardenError
from tests.web.served import serving

SECRET = "a secret of the proxy's"


def set_coverage(served):
    excluded = [Excluded("old_readings", ADVICE["old_readings"], 10, 3, ["71", "72"], ["gpu07"])]
    with served.ledger.transaction():
        served.ledger.set_mark("health", EvaluatorHealth(Coverage(40, 30, excluded), ["mail"]))


def test_it_gives_the_share_and_the_reasons_for_the_rest(served):
    set_coverage(served)
    text = served.cli("status").stdout
    for words in ("30 of 40 allocated GPUs (75%)", "old_readings: 10 GPUs of 3 jobs", "Such as 71, 72, on gpu07"):
        assert words in text
    status = json.loads(served.cli("status", "--json").stdout)
    assert (status["enforceable_share"], status["failing"]) == (0.75, ["mail"])


@pytest.mark.parametrize(("failing", "goes_on"), [(["accounting", "recorder"], True), (["ledger", "recorder"], False)])
def test_it_says_when_only_the_recorder_fails(served, failing, goes_on):
    with served.ledger.transaction():
        served.ledger.set_mark("health", EvaluatorHealth(None, failing))
    text = " ".join(served.cli("status").stdout.split())
    assert ", ".join(failing) in text
    assert ("does not stop enforcement" in text) is goes_on


def test_before_a_cycle_has_ended_the_share_is_unknown_and_not_zero(served):
    assert "Enforceable  unknown" in served.cli("status").stdout
    assert served.get("/api/v1/status").json()["enforceable_share"] is None


def test_under_a_hold_it_does_not_claim_to_enforce(served):
    set_coverage(served)
    served.set_status(hold="6 jobs went quiet together")
    assert "(75%), once the hold ends" in served.cli("status").stdout


@pytest.mark.parametrize(("user", "examples", "nodes"), [("ana", [], []), ("root", ["71", "72"], ["gpu07"])])
def test_only_admins_see_which_jobs_cannot_be_enforced(tmp_path, user, examples, nodes):
    (tmp_path / "secret").write_text(SECRET)
    with serving(tmp_path, visibility="owner", web={"proxy": {"secret_file": str(tmp_path / "secret")}}) as served:
        set_coverage(served)
        reply = served.get("/api/v1/status", {"X-Forwarded-User": user, "X-Jobwarden-Secret": SECRET})
        (excluded,) = reply.json()["excluded"]
        assert (excluded["gpus"], excluded["examples"], excluded["nodes"]) == (10, examples, nodes)


def test_a_route_that_the_evaluator_lacks_is_put_down_to_its_release(served):
    with pytest.raises(JobwardenError, match="earlier release, which has no `future`"):
        EvaluatorClient(served.url).get("future", {}, dict)
