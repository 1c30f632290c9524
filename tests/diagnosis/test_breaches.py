"""Every warned or cancelled job is told why, in the same words by the mail and by its report."""

import random
import re
from contextlib import closing

import pytest
from msgspec.structs import replace

from jobwarden.evaluator import wiring
from jobwarden.evaluator.recorder.recorder import Recorder
from jobwarden.model.action import Kind
from jobwarden.model.job import State
from jobwarden.model.rule_metrics import RULE_METRICS
from jobwarden.model.units import GIB
from jobwarden.report.build import report_on
from jobwarden.telemetry.base import AgentAnswer, UsageSources
from tests.support.world import World

RULES = [
    {"metric": "gpu_utilization", "below": "10%", "over": "20m", "cancel_after": "15m"},
    {"metric": "gpu_utilization", "below": "10%", "over": "20m", "cancel_after": "15m", "gpus": "any"},
    {"metric": "gpu_utilization", "below": "50%", "over": "30m", "cancel_after": "15m", "gpus": "mean"},
    {"metric": "gpu_utilization", "below": "5%", "over": "10m", "cancel_after": "10m", "only_if": "never_used"},
    {"metric": "gpu_utilization", "below": "70%", "over": "3m", "gpus": "any"},
    {"metric": "cpu_utilization", "below": "40%", "over": "20m"},
    {"metric": "gpu_memory", "below": "20%", "over": "20m"},
    {"metric": "memory", "below": "60%", "over": "20m"},
]
LOADS = (0, 0, 0.03, 0.08, 0.3, 0.6, 0.9, 0.9)


class Site(World):
    """With a recorder, and keeps each notice beside the report as it then stood."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.told, wired = [], replace(self._wiring(), usage=UsageSources(self))
        self.recorder = Recorder(wired, self.ledger, self.evaluator.time, self.health)

    def ended_between(self, since, until):
        return []

    def usage(self, jobs_on):
        live = [(fake.job.raw_id, one) for fake in self.jobs if fake.job.live for one in fake.readings()]
        return {
            node: AgentAnswer(self.clock.wall(), {jobid: one for jobid, one in live if one.node == node})
            for node in jobs_on
        }

    def mail_owner(self, notices):
        self.notices += [notice for notice in notices if notice.action.kind in (Kind.WARN, Kind.CANCEL)]
        return super().mail_owner(notices)

    def minute_passes(self):
        self.notices = []
        self.run("1m")
        self.told += [(notice, self.report(notice.action.run_id)) for notice in self.notices]
        self.recorder.run_once()

    def report(self, run_id):
        return report_on(self.ledger.run(run_id), "lab", "slurm", self.recorder.wiring.config.diagnosis)


def named_in(text, report):
    """The GPUs that a sentence names, as (node, index)."""
    every = {(gpu.node, gpu.index) for gpu in report.gpus}
    if re.search(rf"(?i)\b(the GPU|both GPUs|job's GPU|its GPU|(all|the|job's|its) {len(every)} GPUs)\b", text):
        return every
    found = re.findall(r"GPUs? ([0-9, ]*[0-9])(?: on (\w+))?", text)
    named = {(node or report.nodes[0].node, index) for indexes, node in found for index in indexes.split(", ")}
    unused = re.search(r"Nothing \w+(?: started)? on ([\w, ]+), which", text)
    return named | {gpu for gpu in every if unused and gpu[0] in unused[1].split(", ")}


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: "-".join(rule.values()))
def test_every_breach_has_a_finding_that_explains_it(tmp_path, rule):
    chance, site = random.Random(str(rule)), Site(tmp_path, {"name": "rule"} | rule)
    with closing(site.ledger):
        for minute in range(150):
            if minute % 8 == 0:
                count = chance.choice((1, 2, 4))
                loads = chance.choice(([chance.choice(LOADS)] * count, chance.choices(LOADS, k=count)))
                fake = site.submit(*loads, nodes=chance.choice((1, min(count, 2))), user=f"user{minute}")
                fake.gpu_memory = chance.choice((0, 8 * GIB, 40 * GIB))
            for fake in site.jobs:
                if chance.random() < 0.04:
                    load, whole = chance.choice((*LOADS, None)), chance.random() < 0.5
                    fake.loads = [load if whole or chance.random() < 0.4 else old for old in fake.loads]
                    fake.cpu_load = chance.choice((0, 0.25, 1))
            site.minute_passes()
        assert len(site.told) >= 3
        for notice, report in site.told:
            finding, verdict = notice.finding, notice.action.verdict
            assert finding.id == report.findings[0].id
            if notice.action.kind is Kind.WARN:
                assert finding == report.findings[0]
            else:
                assert f"jobwarden why {report.jobid}" not in finding.advice
            assert verdict.use < notice.action.rule["below"]
            assert finding.id in (*RULE_METRICS[rule["metric"]].explained_by, "rule-broken")
            accused = {(each.node, each.index) for each in verdict.evidence if each.gpu in verdict.accused}
            if rule["metric"] == "gpu_utilization":
                assert accused <= named_in(finding.evidence, report), finding
        for record in site.ledger.all_runs():
            if record.job.state is State.CANCELLED:
                assert site.report(record.id).findings[0].id in (
                    *RULE_METRICS[rule["metric"]].explained_by,
                    "rule-broken",
                )


def test_a_breach_that_no_check_sees_is_told_from_the_evidence_until_the_job_recovers(tmp_path):
    site = Site(tmp_path, {"name": "busy", "metric": "gpu_utilization", "below": "70%", "over": "10m", "gpus": "any"})
    with closing(site.ledger):
        fake = site.submit(0.9, 0.6)
        for _ in range(15):
            site.minute_passes()
        (finding,) = site.report(1).findings
        assert finding.id == "rule-broken"
        assert re.fullmatch(r"GPU use was 60% when the job was warned, on .*broken on GPU 1\..*70%.*", finding.evidence)
        fake.loads = [0.9, 0.9]
        for _ in range(30):
            site.minute_passes()
        assert site.report(1).findings == []


def test_each_warning_is_explained_and_one_stalled_gpu_explains_no_idle_cpus(tmp_path):
    rules = [
        {"name": "cpus", "metric": "cpu_utilization", "below": "90%", "over": "30m"},
        {"name": "vram", "metric": "gpu_memory", "below": "90%", "over": "30m"},
    ]
    site = Site(tmp_path, *rules)
    with closing(site.ledger):
        fake = site.submit(0.9, 0.9)
        fake.cpu_load = 0.6
        for minute in range(40):
            fake.loads = [0.9, 0.9 * (minute < 15)]
            site.minute_passes()
        findings = site.report(1).findings
    assert [finding.id for finding in findings] == ["rule-broken", "rule-broken", "stalled"]
    assert {finding.evidence.split(" was ")[0] for finding in findings[:2]} == {"CPU use", "GPU memory"}


def test_the_figure_in_a_warning_leaves_out_work_before_the_window(tmp_path):
    world = World(tmp_path, {"name": "idle", "metric": "gpu_utilization", "below": "10%", "over": "130s"})
    with closing(world.ledger):
        fake = world.submit(1)
        world.run("5m")
        fake.loads = [0]
        world.run("2m")
    ((*_, (notice,)),) = world.mails
    assert notice.action.verdict.use == pytest.approx(10 / 130)


def test_a_fault_in_the_diagnosis_stops_no_warning(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(wiring, "report_on", lambda *_: 1 / 0)
    world = World(tmp_path)
    with closing(world.ledger):
        world.submit(0)
        world.run("61m")
    assert [jobids for _, jobids in world.mailed("warn")] == [["1"]]
    assert "cannot diagnose job 1" in caplog.text
