"""The same jobs under every exporter's names, in a real Prometheus."""

import json
from datetime import datetime

import pytest
import yaml

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.loader import convert
from jobwarden.evaluator.replay import traced_past
from jobwarden.model.errors import JobwardenError, UsageError
from jobwarden.model.units import HOUR
from jobwarden.telemetry.base import TelemetryError
from jobwarden.telemetry.exporters import SpanReader
from tests.assess.history import FORMS, LENGTH, RUNS, SCRAPE, START, sacct_row, series
from tests.pages.browsing import SCREENS, chromium
from tests.support.prometheus import prometheus
from tests.support.remote_write import encode_samples, write

RULE = {"name": "idle", "metric": "gpu_utilization", "below": "10%", "over": "1h", "cancel_after": "1h"}
# In hours: warned and cancelled. Then regret. An idle hour after 80% begins 7.5 minutes before the work ends.
FATES = {"101": (1.5, 2.5, False), "103": (2.375, 3.375, True), "104": (2.375, None, False)}
ROWS = [sacct_row(run) for run in RUNS]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    flags = ["--web.enable-remote-write-receiver", "--storage.tsdb.min-block-duration=2d"]
    with prometheus(tmp_path_factory.mktemp("store"), flags=flags) as server:
        write(server.url, [each for form in FORMS for each in series(form)] + [*odd_series(), *idle_amd_job()])
        yield server.url


def odd_series():
    def samples(value, phase=7):
        return encode_samples((START + second, value) for second in range(phase, LENGTH, SCRAPE))

    def dcgm(name, job, **labels):
        return {"__name__": f"DCGM_FI_{name}", "cluster": "odd", "hostname": f"n{job}", "UUID": f"GPU-{job}"} | (
            {"hpc_job": str(job)} | labels
        )

    yield dcgm("DEV_GPU_UTIL", 1, replica="a"), samples(50)
    yield dcgm("DEV_GPU_UTIL", 1, replica="b"), samples(50, 12)
    yield dcgm("PROF_GR_ENGINE_ACTIVE", 2, GPU_I_ID="1"), samples(0)
    yield dcgm("DEV_GPU_UTIL", 3), samples(float("nan"))
    yield dcgm("DEV_GPU_UTIL", 4), samples(0)
    yield dcgm("PROF_GR_ENGINE_ACTIVE", 4), samples(0.75)
    yield dcgm("DEV_GPU_UTIL", 5), samples(0)
    yield dcgm("DEV_GPU_UTIL", 5, hpc_job="6"), samples(0)


def idle_amd_job():
    job, gpu = {"cluster": "amd", "node": "a", "jobid": "1"}, {"gpu": "AMD-1f-0000:01:00.0"}
    for name, labels, value in [
        ("clock_seconds_total", {"epoch": "e", "mapping": "proven-amd"}, lambda age: age),
        ("gpu_info", gpu | {"index": "0", "model": "AMD Instinct MI210"}, lambda _: 1),
        ("gpu_busy_seconds_total", gpu, lambda _: 0),
        ("gpu_observed_seconds_total", gpu, lambda age: age),
    ]:
        samples = encode_samples((START + age, value(age)) for age in range(7, LENGTH, SCRAPE))
        yield {"__name__": f"jobwarden_job_{name}"} | job | labels, samples


def assert_fates(fates):
    assert sorted(fate["jobid"] for fate in fates) == list(FATES)
    for fate in fates:
        *hours, regret = FATES[fate["jobid"]]
        found = [at and at - START for at in (fate["warned_at"], fate["cancelled_at"])]
        late = SCRAPE, 2 * SCRAPE  # the warning and the deadline each wait for a reading
        assert found == [
            hour and pytest.approx(hour * HOUR + wait, abs=SCRAPE) for hour, wait in zip(hours, late, strict=True)
        ], fate
        assert fate["regret"] == regret


@pytest.mark.parametrize("with_sacct", [True, False])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_fates_and_no_trap_reads_as_idle(login, url, form, with_sacct):
    if with_sacct:
        login.accounts(ROWS)
    found = login.assess("--prometheus", url, "--cluster", form, "--step", "30s", *login.config(rules=[RULE]))
    assert (found["source"], found["sacct"], found["estimated"]) == (FORMS[form], with_sacct, form != "ours")
    (outcome,) = found["policies"]
    assert_fates(outcome["jobs"])
    assert outcome["gpu_hours_freed"]["low"] == pytest.approx(2 * 4 + 4.125, abs=0.06)

    idle = dict.fromkeys(map(str, range(101, 113)), 0.0)
    for job in found["worst_jobs"]:
        idle[job["name"]] += job["idle_gpu_hours"]
    right = {"101": 12, "102": 0.8, "103": 4.2, "104": 2.6, "105": 7.7, "106": 0.4, "107": 1, "110": 0.1, "111": 1.75}
    if form.startswith("jobstats") and not with_sacct:
        right["109"] = 0.7  # nothing shows that the GPU is shared, and this is the whole GPU's idle time
    assert idle == pytest.approx(dict.fromkeys(idle, 0) | right, abs=0.03)
    if with_sacct:
        assert found["total"]["jobs"] == len(RUNS)
        assert (found["total"]["gpu_hours"], found["coverage"]) == pytest.approx((72, 58 / 72), abs=0.01)
        assert [user["name"] for user in found["users"][:2]] == ["ana", "ben"]
    by_day = sum(day["idle_gpu_hours"] or 0 for day in found["days"])
    assert by_day == pytest.approx(found["total"]["idle_gpu_hours"], abs=0.03)


@pytest.mark.parametrize("form", ["ours", "jobstats-upgraded", "dcgm"])
def test_replay_gives_the_same_fates_to_the_second(login, url, form):
    login.accounts(ROWS)
    store = {"prometheus": {"url": url, "exporter": FORMS[form]}}
    config = login.config(mode="enforce", rules=[RULE], telemetry=store, scheduler={"cluster": form})
    since = datetime.fromtimestamp(START).astimezone().isoformat()
    fates = login.replay(*config, "--since", since)
    times = {fate["jobid"]: [at and at - START for at in (fate["warned_at"], fate["cancelled_at"])] for fate in fates}
    assert times == {"101": [5460, 9120], "103": [8580, 12240], "104": [8580, None]}
    assert [fate["jobid"] for fate in fates if fate["regret"]] == ["103"]


@pytest.mark.parametrize(
    "keys",
    [{"gpus": "any"}, {"gpus": "mean", "below": "50%"}, {"only_if": "never_used", "gpus": "any"}, {"grace": "1h"}],
)
def test_judging_only_suspects_gives_what_judging_every_job_does(login, url, keys):
    login.accounts(ROWS)
    store = {"prometheus": {"url": url, "exporter": "dcgm"}}
    config = login.config(rules=[RULE | keys], telemetry=store, scheduler={"cluster": "dcgm"})
    assessed = login.assess(*config, "--step", "5m")["policies"][0]["jobs"]
    replayed = login.replay(*config, "--since", "10h", "--step", "5m")
    fields = "jobid", "warnings", "warned_at", "cancelled_at", "regret"
    assert assessed
    assert [[fate[key] for key in fields] for fate in assessed] == [[fate[key] for key in fields] for fate in replayed]


def test_the_size_of_the_chunks_changes_nothing(login, url, monkeypatch):
    arguments = "--prometheus", url, "--cluster", "jobstats-0.2.2"
    login.accounts(ROWS)
    whole = login.text(*arguments)
    monkeypatch.setattr(traced_past, "SAMPLES_A_CHUNK", 1)
    assert login.text(*arguments) == whole


def test_a_store_that_fails_midway_is_an_error_and_no_shorter_history(login, url, monkeypatch):
    read = SpanReader.read

    def fail_later(reader, start, end):
        if end > START + LENGTH / 2:
            raise TelemetryError("the store is down")
        return read(reader, start, end)

    monkeypatch.setattr(SpanReader, "read", fail_later)
    with pytest.raises(TelemetryError, match="the store is down"):
        login.assess("--prometheus", url, "--cluster", "jobstats-0.2.2")


def test_replicas_mig_bad_values_and_two_labels(login, url):
    found = login.assess("--prometheus", url, "--cluster", "odd")
    used = {job["name"]: job["used_gpu_hours"] for job in found["worst_jobs"]}
    assert used == pytest.approx({"1": 4, "4": 6}, abs=0.01)
    assert found["unknown_jobs"] == {"untrusted": 2, "shared": 2}
    trusting = login.assess("--prometheus", url, "--cluster", "odd", *login.config(trusted_hardware=["mig"]))
    assert trusting["worst_jobs"][0]["name"] == "2"


@pytest.mark.parametrize("trusted", [[], ["amd"]])
def test_an_amd_job_would_be_cancelled_only_if_amd_is_trusted(login, url, trusted):
    config = login.config(rules=[RULE], trusted_hardware=trusted)
    (fate,) = login.assess("--prometheus", url, "--cluster", "amd", *config)["policies"][0]["jobs"]
    assert fate["warned_at"]
    assert bool(fate["cancelled_at"]) == bool(trusted)


def test_what_sacct_says_can_make_a_job_unknown(login, url):
    login.accounts([sacct_row(RUNS[0], alloctres="gres/gpu=3"), sacct_row(RUNS[2], suspended="03:30:00"), ROWS[1]])
    found = login.assess("--prometheus", url, "--cluster", "dcgm")
    assert [job["name"] for job in found["worst_jobs"]] == ["102"]
    assert found["unknown_jobs"] == {"other_gpus": 1, "suspended": 1}
    assert any("PrivateData" in note for note in found["notes"])


def test_the_accounts_of_one_cluster_are_not_joined_to_anothers_jobs(login, url):
    login.accounts(ROWS)
    (login.folder / "scontrol").write_text("#!/bin/sh\necho 'ClusterName = jobstats-0.2.0'")
    (login.folder / "scontrol").chmod(0o755)
    own = login.assess("--prometheus", url, "--exporter", "jobstats")
    assert (own["cluster"], own["sacct"]) == ("jobstats-0.2.0", True)
    assert not login.assess("--prometheus", url, "--cluster", "jobstats-0.2.2")["sacct"]


def test_the_suggestion_can_be_pasted_and_says_where_cancelling_is_unwise(login, url):
    login.accounts(ROWS)
    text = login.text("--prometheus", url, "--cluster", "dcgm")
    (rule,) = convert(yaml.safe_load(text[text.index("rules:") :]), EvaluatorConfig, "pasted").rules
    assert (rule.only_if, rule.cancel_after) == ("never_used", HOUR)
    assert "idle-1h is unwise: it would have cancelled 2 jobs, and 1 later worked again" in " ".join(text.split())
    own = login.assess("--prometheus", url, "--cluster", "dcgm", *login.config(rules=[RULE]))["suggestion"]
    assert (own["cancels"], "cancel_after" in own["yaml"]) == (False, False)


def test_anonymous_leaves_every_name_out(login, url):
    login.accounts(
        [row | {"user": f"secret-{row['user']}", "account": "secret", "partition": "secret"} for row in ROWS]
    )
    config = login.config(rules=[RULE | {"exempt": [{"users": ["secret-dee"]}]}])
    page = login.folder / "page.html"
    found = login.assess("--prometheus", url, "--cluster", "dcgm", "--anonymous", "--html", str(page), *config)
    for text in json.dumps(found), page.read_text():
        assert not [word for word in ("secret", '"101"', ">101", "On shift", "127.0.0.1") if word in text]
    assert (found["users"][0]["name"], found["worst_jobs"][0]["user"], found["cluster"]) == ("user 1", "user 1", None)


def test_the_page_needs_no_other_file_and_names_stay_text(login, url, monkeypatch):
    hostile, path = "<img src=x>[bold]\x1b[2J", login.folder / "page.html"
    login.accounts([row | {"account": hostile} for row in ROWS])
    assert "<img src=x>[bold]?[2J" in login.text("--prometheus", url, "--cluster", "dcgm", "--html", str(path))
    monkeypatch.undo()
    with chromium() as browser:
        page, asked = browser.new_page(**SCREENS["phone"]), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(path.as_uri())
        assert (asked, page.locator("img").count()) == ([path.as_uri()], 0)
        assert "<img src=x>" in page.inner_text("main")
        assert page.locator("#over-time .plot rect.wasted").count()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_no_data_is_an_error_that_says_what_was_found(login, url):
    with pytest.raises(UsageError, match=r"these clusters: dcgm, odd\. Name one"):
        login.assess("--prometheus", url, "--exporter", "dcgm")
    with pytest.raises(JobwardenError, match="it has no GPU series of jobwarden, Jobstats or dcgm-exporter"):
        login.assess("--prometheus", url, "--since", "9d", "--until", "7d")
    config = login.config(rules=[RULE], telemetry={"prometheus": {"url": url}}, scheduler={"cluster": "dcgm"})
    with pytest.raises(
        JobwardenError, match=r"dcgm-exporter's series of the cluster dcgm, odd, which .*exporter: dcgm"
    ):
        login.replay(*config, "--since", "9h", "--step", "1h")
    login.accounts([ROWS[0] | {"jobid": 7, "jobidraw": 7}])
    with pytest.raises(JobwardenError, match="sacct knows none of the jobs"):
        login.assess("--prometheus", url, "--cluster", "dcgm")


def test_the_period_begins_with_the_store(login, url):
    login.accounts([*ROWS, ROWS[0] | {"jobid": 7, "jobidraw": 7, "start": 1, "end": int(START - HOUR)}])
    found = login.assess("--prometheus", url, "--cluster", "dcgm", "--since", "30d")
    assert START - HOUR < found["since"] < START
    assert found["total"]["jobs"] == len(RUNS)
