"""Selectors as admins write them, from the file to the job."""

import re
from datetime import date

import pytest

from jobwarden.cli.rule_checks import rule_warnings
from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.loader import load
from jobwarden.evaluator.selector_checks import selector_checks
from jobwarden.model.errors import UsageError
from jobwarden.model.job import Allocation, Job, State
from jobwarden.policy.selection import exemption_for, matches
from tests.support.lsf import LsfLab

BOTH, ONLY_EXEMPT, NEITHER = (True, True), (False, True), (False, False)


@pytest.fixture
def rule_with(tmp_path):
    def rule_with(selector):
        rule = "name: idle, metric: gpu_utilization, below: 10%, over: 1h"
        (tmp_path / "site.yaml").write_text(f"rules: [{{{rule}, match: {{{selector}}}, exempt: [{{{selector}}}]}}]")
        return load(tmp_path / "site.yaml", EvaluatorConfig).rules[0]

    return rule_with


def fit(rule, nodes=("gpu01",), **fields):
    usual = {"jobid": "123", "raw_id": "900", "user": "ana", "state": State.RUNNING, "started": 1.0, "elapsed": 1.0}
    job = Job(nodes=tuple(map(Allocation, nodes)), **usual | fields)
    return matches(rule, job), exemption_for(rule, job, date(2027, 1, 1)) is not None


@pytest.mark.parametrize(
    ("written", "covered", "others"),
    [
        ("123", "123 123_4 123+0 123+1 123[4]", "1234 12 12_3"),
        ("0123", "123", "83"),
        ("123_4", "123_4", "1234 123_40 123_5 123"),
        ("'123_[1-5]'", "123_1 123_5", "123_0 123_6 124_1 123"),
        ("'123_[0,3,7-9%2]'", "123_0 123_3 123_8", "123_2 123_4"),
        ("'123_[1-9:4]'", "123_1 123_5 123_9", "123_4"),
        ("'123_[0-4000000000]'", "123_3999999999", "124_1"),
        ("123_1, '123_[3-4]'", "123_1 123_4", "123_2"),
        ("123+1", "123+1", "123+0 124"),
        ("123.batch, 124.0, 125_4.extern, 126+1.0, 127.0+1, 128.ba+", "123 124 125_4 126+1 127 128", "125_5 1240"),
        ("'7302[4]'", "7302[4]", "7302[5] 7302"),
        ("'7302[1-5:2,9]%2'", "7302[3] 7302[9]", "7302[2] 7303[3]"),
    ],
)
def test_job_ids(rule_with, written, covered, others):
    rule = rule_with(f"jobs: [{written}]")
    expected = dict.fromkeys(covered.split(), BOTH) | dict.fromkeys(others.split(), NEITHER)
    assert {jobid: fit(rule, jobid=jobid) for jobid in expected} == expected


@pytest.mark.parametrize(
    ("selector", "job", "expected"),
    [
        ("jobs: [900.batch]", {"jobid": "123_4"}, ONLY_EXEMPT),
        ("users: [ana@example.org]", {}, ONLY_EXEMPT),
        ("users: [Ana]", {}, ONLY_EXEMPT),
        ("users: [ana@example.org]", {"user": "anais"}, NEITHER),
        ("users: [ana@ad.example.org]", {"user": "ana@ad.example.org"}, BOTH),
        ("users: [ana, ana@example.org]", {"user": "ana@ad.example.org"}, ONLY_EXEMPT),
        (r"users: [CAMPUS\cai]", {"user": r"CAMPUS\cai"}, BOTH),
        (r"users: [CAMPUS\cai]", {"user": r"CAMPUS\ben"}, NEITHER),
        ("users: [cai@example.org]", {"user": r"CAMPUS\cai"}, ONLY_EXEMPT),
        ("users: [0]", {"user": "root"}, BOTH),
        ("users: [9876543210]", {"user": "9876543210"}, BOTH),
        ("users: [o'neil, host$]", {"user": "o'neil"}, BOTH),
        ("accounts: [physics_l+]", {"account": "physics_lab"}, ONLY_EXEMPT),
        ("accounts: [c++]", {"account": "c++"}, BOTH),
        ("accounts: [physics]", {"account": "physics_lab"}, NEITHER),
        ("accounts: [0123]", {"account": "0123"}, BOTH),
        ("accounts: [physics]", {}, NEITHER),
        ("qos: [Long]", {"qos": "long"}, ONLY_EXEMPT),
        ("partitions: [GPU]", {"partition": "gpu"}, ONLY_EXEMPT),
        ("partitions: [all]", {"partition": "all"}, BOTH),
        ("partitions: [gpu]", {"partition": "debug,gpu"}, ONLY_EXEMPT),
        ("reservations: [Course]", {"reservation": "course"}, ONLY_EXEMPT),
        ("nodes: ['gpu[01-04].example.org']", {}, BOTH),
        ("nodes: [gpu01]", {"nodes": ["gpu01.example.org"]}, ONLY_EXEMPT),
        ("nodes: ['GPU[1-4]']", {}, ONLY_EXEMPT),
        ("nodes: [gpu01]", {"nodes": ["gpu01", "gpu02"]}, ONLY_EXEMPT),
        ("nodes: [gpu11]", {"nodes": ["gpu101"]}, NEITHER),
        ("nodes: [10.0.0.1]", {"nodes": ["10.0.0.2"]}, NEITHER),
        ("interactive: true", {}, ONLY_EXEMPT),
        ("interactive: true", {"interactive": False}, NEITHER),
        ("users: [ana], jobs: [124]", {}, NEITHER),
        ("users: ['an?']", {}, BOTH),
        ("users: ['an?']", {"user": "anais"}, NEITHER),
        ("users: ['*@example.org']", {}, NEITHER),
        ("accounts: ['*']", {}, NEITHER),
        ("partitions: ['gpu*']", {"partition": "gpu-long"}, BOTH),
        ("partitions: ['gpu*']", {"partition": "GPU-long"}, ONLY_EXEMPT),
        ("partitions: ['gpu*']", {"partition": "biggpu"}, NEITHER),
        ("nodes: ['gpu*']", {"nodes": ["gpu01", "cpu01"]}, ONLY_EXEMPT),
        ("nodes: ['gpu[0-1]?']", {}, BOTH),
        ("names: ['sys/dashboard/*']", {"name": "sys/dashboard/sys/jupyter"}, BOTH),
        ("names: ['sys/dashboard/*']", {"name": "my sys/dashboard/"}, NEITHER),
        ("names: ['run[1]*', a.c]", {"name": "run[1] b"}, BOTH),
        ("names: ['run[1]*', a.c]", {"name": "abc"}, NEITHER),
        ("names: [serve]", {"name": "serve[4]", "jobid": "123[4]", "array": "123"}, BOTH),  # as LSF names an element
        ("names: ['serve[4]']", {"name": "serve[4]", "jobid": "123[4]", "array": "123"}, BOTH),
        ("names: [serve]", {"name": "serve[4]", "jobid": "123_4", "array": "123"}, NEITHER),
        ("names: ['*a*a*a*a*a*a*a*a*b']", {"name": "a" * 1000}, NEITHER),
        ("max_time_limit: 8h", {"time_limit": 8 * 3600}, BOTH),
        ("max_time_limit: 8h", {"time_limit": 8 * 3600 + 60}, NEITHER),
        ("max_time_limit: 8h", {}, NEITHER),
        ("max_gpus: 0", {}, BOTH),
        ("min_gpus: 1", {}, NEITHER),
        ("min_gpus: 1", {"unlisted_gpus": True}, BOTH),
        ("min_gpus: 2", {"unlisted_gpus": True}, ONLY_EXEMPT),
        ("max_gpus: 1", {"unlisted_gpus": True}, ONLY_EXEMPT),
    ],
)
def test_exempt_reads_loosely_and_match_strictly(rule_with, selector, job, expected):
    assert fit(rule_with(selector), **job) == expected


REFUSED = {
    "jobs": ["train", "123_", "123_*", "123_[5-1]", "123_[1-5,7", "123_[1,3...]", "123_10+", "100-105", "123,124"],
    "users": ["ana|ben", "ana(41001)", "@staff", "~ana", "all", "\u201cana\u201d", "<ana@example.org>"],
    "partitions": ["gpu[1-2]", "gpu,debug"],
    "nodes": ["ALL", "4*gpu01"],
}


@pytest.mark.parametrize(("key", "name"), [(key, name) for key in REFUSED for name in REFUSED[key]])
def test_what_can_fit_no_job_is_refused_by_name(rule_with, key, name):
    with pytest.raises(UsageError, match=rf"rules\[0\]\.match.*{re.escape(repr(name))} is not"):
        rule_with(f"{key}: ['{name}']")


def test_the_audit_trail_and_the_terms_are_as_in_the_first_release(rule_with):
    rule = rule_with("users: [ana], nodes: ['gpu[01-02]'], jobs: [123_4]")
    assert fit(rule, jobid="123_4") == BOTH
    assert rule.as_json()["exempt"] == [{"users": ["ana"], "nodes": ["gpu[01-02]"], "jobs": ["123_4"]}]
    assert rule.terms("enforce") == "99000288eee688ee"


def test_doctor_compares_with_lsfs_hosts_and_queues(rule_with, monkeypatch):
    rule = rule_with("nodes: ['gpu[02-03].example.org'], partitions: [gpu, night], accounts: [physics]")
    with LsfLab() as lab:
        (lab.dir / "bin/bqueues").write_text("#!/bin/sh\necho 'QUEUE_NAME PRIO STATUS'; echo 'gpu 30 Open:Active'")
        (lab.dir / "bin/bqueues").chmod(0o755)
        monkeypatch.setenv("PATH", lab.env["PATH"])
        details = [check.detail for check in selector_checks(EvaluatorConfig(rules=(rule,)), "lsf", [])]
    assert [detail for detail in details if "`exempt`" in detail] == [
        "physics in `exempt` of rule idle fits none of the accounts of the jobs in the queue",
        "night in `exempt` of rule idle fits no known partitions",
        "gpu03.example.org in `exempt` of rule idle fits no known nodes",
    ]


def test_doctor_warns_of_a_star_that_may_be_sinfos_mark(rule_with, monkeypatch):
    rule = rule_with("partitions: ['gpu*', 'cpu*', 'tpu?']")
    with LsfLab() as lab:
        (lab.dir / "bin/bqueues").write_text("#!/bin/sh\nprintf '%s 30\\n' QUEUE_NAME gpu gpu-long cpu")
        (lab.dir / "bin/bqueues").chmod(0o755)
        monkeypatch.setenv("PATH", lab.env["PATH"])
        details = [check.detail for check in selector_checks(EvaluatorConfig(rules=(rule,)), "lsf", [])]
    assert [detail for detail in details if "`match`" in detail] == [
        "tpu? in `match` of rule idle fits no known partitions",
        "gpu* in `match` of rule idle also covers gpu-long",
    ]


@pytest.mark.parametrize(("limit", "warned"), [("", True), (", max_time_limit: 8h", False), (", users: [ana]", False)])
def test_an_exemption_that_any_owner_can_claim_by_name_is_pointed_out(rule_with, limit, warned):
    assert any("Owners choose" in text for text in rule_warnings([rule_with(f"names: [jupyter]{limit}")])) is warned
