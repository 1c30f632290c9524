"""`report`, `jobs` and `explain`, as their users run them."""

import csv
import getpass
import io
import json

import pytest

from jobwarden.model.action import Kind, Outcome
from jobwarden.model.job import State
from jobwarden.model.units import DAY, GIB, HOUR
from jobwarden.model.verdict import Status, Verdict
from tests.support.runs import Gpu, Node, idle_gpu
from tests.support.waiting import free_port
from tests.web.served import RULE_TEXT, breach


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def runs(served, job):
    return [(each["jobid"], each["run"], each["name"]) for each in served.get(f"/api/v1/report?job={job}").json()]


def test_report_shows_live_and_finished_jobs_and_names_those_it_lacks(served):
    served.add("1", Node(gpus=[Gpu(0.9), idle_gpu()]))
    served.add("2", ago=300 * DAY)
    done = served.cli("report", "1", "3", "2", "--json", status=1)
    live, finished = lines(done)
    assert (live["cluster"], live["state"], finished["state"]) == ("lab", "RUNNING", "COMPLETED")
    assert [gpu["utilization"] for gpu in live["gpus"]] == pytest.approx([0.9, 0])
    assert live["findings"][0]["id"] == "some-gpus-idle"
    assert "no job 3 is on record" in done.stderr
    assert served.cli("report", "1", "--js1").stdout.startswith("JS1:H4sI")


def test_each_run_of_a_requeued_job_is_shown(served):
    served.add("5", ago=2 * HOUR, state=State.REQUEUED)
    served.add("5", run=1)
    text = served.cli("report", "5").stdout
    assert text.index("Run 0") < text.index("REQUEUED") < text.index("Run 1") < text.index("RUNNING")
    assert "\x1b" not in text


def test_an_arrays_id_names_the_array_and_not_the_task_that_shares_it(served):
    for task, raw_id in enumerate(("11", "12", "10")):
        served.add(f"10_{task}", raw_id=raw_id, array="10")
    assert "3 tasks" in served.cli("report", "10").stdout
    assert runs(served, "10_2") == [("10_2", 0, "train")]
    assert runs(served, "11") == [("10_0", 0, "train")]
    assert "name one task, such as 10_2" in served.cli("explain", "10", status=2).stderr


def test_a_heterogeneous_jobs_id_names_its_parts(served):
    for jobid, raw_id in (("20+0", "20"), ("20+1", "21"), ("200", "200")):
        served.add(jobid, raw_id=raw_id)
    assert [jobid for jobid, _, _ in runs(served, "20")] == ["20+0", "20+1"]


def test_a_reused_id_names_the_newest_job(served):
    for name, ago in (("old", 90 * DAY), ("new", HOUR)):
        fields = {"name": name, "ago": ago, "submitted": served.now - ago - 2 * HOUR}
        served.add("7301", **fields)
        served.add("7301", run=1, **fields)
        for index in (1, 2) if name == "new" else (8, 9):
            served.add(f"7302[{index}]", array="7302", **fields)
    assert runs(served, "7301") == [("7301", 0, "new"), ("7301", 1, "new")]
    assert runs(served, "7302") == [("7302[1]", 0, "new"), ("7302[2]", 0, "new")]


def test_errors_are_one_line(served):
    assert "is not a job id" in served.cli("report", "1;2", status=2).stderr
    assert "--since" in served.cli("jobs", "--since", "soon", status=2).stderr
    down = served.cli("explain", "1", "--server", f"127.0.0.1:{free_port()}", status=1)
    assert "cannot reach the evaluator" in down.stderr
    assert "Connection refused" in down.stderr
    assert "did not answer as a jobwarden" in served.cli("jobs", "--server", f"{served.url}/other", status=1).stderr


def test_a_web_proxy_in_the_environment_is_not_used(served):
    served.add("1")
    proxy = f"http://127.0.0.1:{free_port()}"
    assert lines(served.cli("report", "1", "--json", env={"http_proxy": proxy, "no_proxy": "", "NO_PROXY": ""}))


@pytest.fixture
def cluster(served):
    served.add("1", Node(gpus=[Gpu(0.5)]), user=getpass.getuser(), name="[red]\x1b[2J")
    served.add("2", Node(gpus=[idle_gpu(), idle_gpu()]), user="bo", account="chemistry", ago=DAY, name="=SUM(A1)")
    served.add("3", Node(gpus=[Gpu()], read=False), user="bo")
    served.add("4", Node(), user="cy", partition="cpu")
    served.add("5", user="cy", ago=30 * DAY)
    return served


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], "1"),
        (["--all"], "2143"),
        (["--all", "--running"], "143"),
        (["--all", "--partition", "cpu"], "4"),
        (["--all", "--name", "train"], "43"),
        (["--all", "--name", "trai"], ""),
        (["--all", "--name", "physics"], ""),
        (["--account", "chemistry"], "2"),
        (["--user", "cy", "--since", "60d"], "54"),
    ],
)
def test_jobs_filters_and_puts_the_most_waste_first(cluster, flags, expected):
    assert "".join(row["jobid"] for row in lines(cluster.cli("jobs", "--json", *flags))) == expected


def test_groups_sum_what_is_known_and_count_the_rest(cluster):
    bo, _, cy = lines(cluster.cli("jobs", "--group-by", "user", "--json"))
    assert (bo["user"], bo["jobs"], bo["unmeasured_jobs"], bo["gpu_hours"]) == ("bo", 2, 1, 3)
    assert (bo["wasted_gpu_hours"], bo["gpu_utilization"], cy["gpu_utilization"]) == (2, 0, None)


def test_csv_has_no_formula_and_no_zero_for_unknown(cluster):
    rows = {row["jobid"]: row for row in csv.DictReader(io.StringIO(cluster.cli("jobs", "--all", "--csv").stdout))}
    assert rows["2"]["name"] == "'=SUM(A1)"
    assert (rows["2"]["gpu_utilization"], rows["3"]["gpu_utilization"]) == ("0.0", "")


def test_tables_fit_a_screen_and_keep_names_as_text(cluster):
    assert "[red]?[2J" in cluster.cli("jobs").stdout
    assert "first 1 of 4" in cluster.cli("jobs", "--all", "--limit", "1").stderr
    table = cluster.cli("jobs", "--all").stdout.splitlines()
    assert table[-1].split() == ["3", "bo", "running", "1h", *["unknown"] * 5]
    cluster.add("12345678_1234", Node(gpus=[Gpu()], read=False), user="di", name="n" * 99, ago=1, elapsed=86_340)
    assert max(map(len, cluster.cli("jobs", "--user", "di").stdout.splitlines())) <= 80


def test_jobs_gives_memory_the_top_finding_and_what_was_done(served):
    cancelled = served.add("1", Node(gpus=[idle_gpu()], memory=8 * GIB), ago=1, state=State.CANCELLED)
    warned, rehearsed = served.add("2", Node(gpus=[Gpu(0.8)])), served.add("3", Node(gpus=[Gpu()], read=False))
    for record, kind, outcome in (
        *((cancelled, Kind.WARN, Outcome.DONE), (cancelled, Kind.CANCEL, Outcome.DONE)),
        *((warned, Kind.WARN, Outcome.DONE), (warned, Kind.CANCEL, Outcome.FAILED)),
        (rehearsed, Kind.WARN, Outcome.REHEARSED),
    ):
        served.act(record, kind, 60, outcome)
    top = lines(served.cli("report", "1", "--json"))[0]["findings"][0]["id"]
    rows = lines(served.cli("jobs", "--all", "--json"))
    assert [(row["memory_utilization"], row["finding"], row["warned"], row["cancelled"]) for row in rows] == [
        (0.25, top, True, True),
        (0.625, "", True, False),
        (None, None, False, False),
    ]
    header = served.cli("jobs", "--all", "--csv").stdout.splitlines()[0].split(",")
    assert (header.index("cpu_utilization"), header.index("wasted_cpu_hours")) == (11, 16)  # as released

    narrow, wide = (served.cli("jobs", "--all", env={"COLUMNS": width}).stdout for width in ("80", "160"))
    assert f"25% {top}; cancelled by policy 2 ana" in " ".join(narrow.split())
    assert max(map(len, narrow.splitlines())) <= 80
    assert wide.splitlines()[-3].split()[-5:] == ["25%", top, "cancelled", "by", "policy"]


def test_explain_gives_the_verdict_its_evidence_and_the_actions(served):
    verdict = breach(deadline=1_900_000_000.0, extension_left=4 * HOUR)
    served.act(served.add("1", verdicts=[verdict], comment="jobwarden:idle-ok=soon"), Kind.WARN, 600, verdict=verdict)
    served.set_status(at=served.now - HOUR, pause="root: maintenance")
    text = " ".join(served.cli("explain", "1").stdout.split())
    for expected in (
        *("idle-gpu: breach", RULE_TEXT, "gpu01 GPU 0: 0% (0% to 2%", "its deadline has not come (deadline)"),
        *(
            "Sun 17 Mar 2030 17:46:40 UTC",
            "may add 4h",
            "UTC warning",
            "`jobwarden:idle-ok=soon`, which cannot be read",
        ),
        *("paused: root: maintenance", "finished a cycle 1h ago"),
    ):
        assert expected in text
    (record,) = lines(served.cli("explain", "1", "--json"))
    assert (record["verdicts"][0]["obstacle"], record["actions"][0]["kind"]) == ("deadline", "warn")


@pytest.mark.parametrize("ago", [None, 10])
@pytest.mark.parametrize("outcome", [Outcome.INTENDED, Outcome.DONE])
def test_explain_leads_with_the_cancellation_of_a_job_that_is_slow_to_exit(served, outcome, ago):
    changing = [Verdict(rule=rule, status=Status.UNKNOWN, reason="the job is changing") for rule in ("a", "idle-gpu")]
    record = served.add("1", verdicts=changing, state=State.CANCELLED if ago else State.CHANGING, ago=ago)
    acted_on = breach(deadline=served.now - 60)
    served.act(record, Kind.CANCEL, 20, outcome, request="accepted", verdict=acted_on, rule_text="the rule as it stood")
    head, first, *_ = (" ".join(part.split()) for part in served.cli("explain", "1").stdout.split("\n\n"))
    assert "jobwarden cancelled it" in head
    assert ("still exiting" in head) == (ago is None)
    assert first.startswith(f"idle-gpu: breach Rule the rule as it stood Why {acted_on.reason} Evidence gpu01 GPU 0")


def test_explain_does_not_claim_a_cancellation_that_failed_or_was_another_runs(served):
    served.act(served.add("1", state=State.CHANGING), Kind.CANCEL, 20, Outcome.FAILED, verdict=breach())
    served.act(served.add("2", state=State.CANCELLED, ago=2 * HOUR), Kind.CANCEL, 2 * HOUR, verdict=breach())
    served.add("2", run=1, state=State.CHANGING)
    for job in "12":
        (record,) = lines(served.cli("explain", job, "--json"))
        assert (record["cancelled"], record["verdicts"]) == (None, [])


@pytest.mark.parametrize("encoding", ["latin-1", "cp1251"])
def test_output_keeps_its_shape_in_a_locale_that_lacks_its_characters(served, encoding):
    served.add("1", Node(gpus=[Gpu(lambda age: age / HOUR), idle_gpu()]), name="Łódź")
    for arguments in (["report", "1"], ["explain", "1"], ["jobs", "--user", "ana"], ["jobs", "--all", "--csv"]):
        usual = served.cli(*arguments).stdout
        plain = served.cli(*arguments, env={"PYTHONIOENCODING": encoding}, encoding=encoding).stdout
        assert "ana" in plain
        if arguments[0] == "report":
            assert list(map(len, plain.splitlines())) == list(map(len, usual.splitlines()))
            assert plain.count("?") <= len("Łódź") + usual.count("·")
