"""Plays every row of the table of rule metrics. A new one is covered as it is."""

from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from msgspec.structs import replace

from jobwarden.cli.check import command as check
from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.loader import convert
from jobwarden.model.metrics import METRICS, Signal
from jobwarden.model.rule_metrics import BESIDE_SM, GPU_POWER, GPU_SM_ACTIVITY, PER_GPU, RULE_METRICS
from jobwarden.notify.notifications import Notifications
from jobwarden.report.explain import build_explanation, render_explanation
from tests.support.smtp import MailServer

pytestmark = pytest.mark.parametrize("metric", RULE_METRICS.values(), ids=RULE_METRICS)


def rule_on(metric):
    return {"name": "low", "metric": metric.name, "below": "10%", "over": "10m"}


def breach(metric):
    below = "10% of the power limit" if metric is GPU_POWER else "10%"
    return metric.breach.format(gpus="every GPU", below=below) + " for 10m"


def one_line(text):
    return " ".join(text.split())


def submit(world, metric, share):
    """A job on two nodes that uses that share, and whose readings have only the signals that the policy asks for."""
    fake = world.submit(1, 1, nodes=2)
    usual, signals = fake.readings, convert(world.settings, EvaluatorConfig, "test").policy().signals

    def measured(part):
        capacity = fake.clock if metric.kind in ("activity", "sampled") else 8
        used = share * capacity * (fake.clock if metric.kind == "counter" else 1)
        values = dict.fromkeys(metric.also_reads, 100) | {metric.used: used, metric.capacity: capacity}
        values = {Signal.GPU_BUSY: share * fake.clock, Signal.GPU_OBSERVED: fake.clock} | values
        return replace(part, values={signal: value for signal, value in values.items() if signal in signals})

    def reading(node):
        return replace(node, gpus=tuple(map(measured, node.gpus))) if metric.name in PER_GPU else measured(node)

    fake.readings = lambda: list(map(reading, usual()))
    return fake


def test_its_signals_fit_its_kind(metric):
    used, capacity = METRICS[metric.used], METRICS[metric.capacity]
    assert (used.counter, capacity.counter) == (metric.kind != "level", metric.kind in ("activity", "sampled"))
    assert (used.scope == "gpu") == (capacity.scope == "gpu")


def test_a_policy_needs_its_signals_and_those_of_the_hold(metric):
    always = {Signal.GPU_BUSY, Signal.GPU_OBSERVED, Signal.GPU_VACANT, Signal.NODE_UNOWNED_WORK}
    policy = convert({"rules": [rule_on(metric)]}, EvaluatorConfig, "test").policy()
    confirming = {*BESIDE_SM, *GPU_POWER.signals} if metric is GPU_SM_ACTIVITY else set()
    assert policy.signals == always | {*metric.signals} | confirming


def test_it_is_documented(metric):
    assert f"`{metric.name}`" in (Path(__file__).parents[2] / "docs/policy.md").read_text()


def test_check_describes_it(metric, tmp_path):
    path = tmp_path / "evaluator.yaml"
    path.write_text(yaml.safe_dump({"rules": [rule_on(metric)]}))
    result = CliRunner().invoke(check, ["--config", str(path)], catch_exceptions=False)
    assert f"Warns the owner when {breach(metric)}." in one_line(result.output)


def test_low_use_is_mailed_and_explained(metric, make_world):
    world = make_world(rule_on(metric))
    low, high = submit(world, metric, 0.05), submit(world, metric, 0.5)
    world.run("15m")
    assert [(world.verdict(fake).status, world.verdict(fake).use) for fake in (low, high)] == [
        ("breach", pytest.approx(0.05)),
        ("clear", pytest.approx(0.5)),
    ]

    ((_, kind, jobids, notices),) = world.mails
    assert (kind, jobids) == ("warn", [low.job.jobid])
    with MailServer() as server:
        config = convert({"email": server.config(timeout="1m")}, EvaluatorConfig, "test")
        Notifications(config, "lab").mail_owner(notices)
        (mail,) = server.mails
    assert f"{metric.label}: 5" in one_line(mail.text)
    assert breach(metric) in one_line(mail.text)

    record = next(run for run in world.ledger.live_runs() if run.job.jobid == low.job.jobid)
    explanation = build_explanation(record, [], world.ledger.status(), world.clock.wall())
    what = metric.label if metric.kind == "sampled" else "use"
    assert f"low: breach Rule {breach(metric)} Why {what} was 5" in one_line(render_explanation(explanation))
