"""What `jobwarden doctor` tests on the central host."""

import time
from collections.abc import Iterator, Set

from jobwarden import __version__
from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.evaluator.pause import read_switch
from jobwarden.ledger.database import FILE_NAME, LedgerError, ledger_errors, verify
from jobwarden.model.check import Check
from jobwarden.model.job import Job
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Mapping, Readings
from jobwarden.model.text import counted, listed
from jobwarden.model.units import format_duration
from jobwarden.policy.evidence import oldest_for_cancelling
from jobwarden.schedulers.base import Scheduler, SchedulerError
from jobwarden.system.files import check_state_dir
from jobwarden.telemetry.base import AgentStatus, TelemetryError
from jobwarden.telemetry.connect import connect
from jobwarden.telemetry.direct import DirectTelemetry
from jobwarden.telemetry.prometheus import PrometheusTelemetry

_SETTLED_AFTER = 15  # seconds in which an agent has normally mapped a new job
_LARGEST_SKEW = 10


def fleet_checks(config: EvaluatorConfig, scheduler: Scheduler) -> Iterator[Check]:
    prometheus = config.telemetry.prometheus
    try:
        cluster, nodes, jobs = scheduler.cluster(), scheduler.nodes(), scheduler.queue().jobs
        telemetry = connect(config.telemetry, cluster, scheduler.addresses)
        agents, readings = telemetry.agents(nodes), telemetry.read(nodes, config.policy().signals)
        if prometheus and isinstance(telemetry, PrometheusTelemetry):
            yield _series(telemetry, prometheus.url, cluster, found=bool(agents))
            yield from _delay(telemetry, readings, config)
            if prometheus.ask_agents and agents:
                yield _reach(DirectTelemetry(config.telemetry.agents, cluster, scheduler.addresses), agents.keys())
    except SchedulerError as error:
        yield Check("agents", "fail", f"cannot list the nodes: {error}", "mend the scheduler first")
        return
    except TelemetryError as error:
        yield Check("Prometheus" if prometheus else "agents", "fail", str(error), "check the `telemetry:` section")
        return
    yield from _agents(nodes, agents)
    yield _enforceable(jobs, readings)


def state_checks(config: EvaluatorConfig) -> Iterator[Check]:
    state_dir = config.state_path
    yield (directory := check_state_dir(state_dir))
    if directory.status == "fail":
        return
    if (state_dir / FILE_NAME).exists():
        try:
            with ledger_errors(state_dir):
                verify(state_dir)
            yield Check("ledger", "ok", "it is sound")
        except LedgerError as error:
            yield Check("ledger", "fail", str(error), "restore it from a backup, or move it away to begin anew")
    if (switch := read_switch(state_dir)).stops(time.time()):
        yield Check("pause", "warn", f"warnings and cancelling are {switch}", "jobwarden resume")


def _series(store: PrometheusTelemetry, url: str, cluster: str, *, found: bool) -> Check:
    if found:
        return Check("Prometheus", "ok", f'{url} has agents\' series with cluster="{cluster}"')
    if (labels := store.clusters()) and cluster not in labels:
        others = listed([f'"{label}"' for label in sorted(labels)])
        detail = f'in {url} the agents\' series have cluster={others}, not "{cluster}"'
        fix = (
            "an external label named `cluster` (as in Thanos), or a target's label without `honor_labels: true`,"
            " replaces the agents' own. Rename that label, or set `scheduler.cluster` to its value here and for agents"
        )
        return Check("Prometheus", "fail", detail, fix)
    detail = f"{url} has no agent's series with cluster=\"{cluster}\" and a node's name as `node`"
    return Check("Prometheus", "fail", detail, "scrape port 9821 with `honor_labels: true`, as deploy/prometheus does")


def _delay(store: PrometheusTelemetry, readings: Readings, config: EvaluatorConfig) -> Iterator[Check]:
    if abs(skew := store.clock() - time.time()) > _LARGEST_SKEW:
        detail = f"it is {format_duration(abs(skew))} {'ahead of' if skew > 0 else 'behind'} this host's"
        yield Check("the store's clock", "warn", detail, "run NTP on both, since a reading's age is taken from it")
    rules = [rule for rule in config.rules if rule.cancel_after]
    if rules and (ages := [reading.age for found in readings.values() for reading in found]):
        name, age = "age of readings", min(ages)
        limit = min(oldest_for_cancelling(rule, config.interval) for rule in rules)
        detail = f"the newest is {format_duration(age)} old, and cancelling needs {format_duration(limit)} or less"
        fix = "scrape more often, or query a store that takes samples in sooner"
        yield Check(name, "ok" if age <= limit else "warn", detail, fix)


def _reach(direct: DirectTelemetry, nodes: Set[str]) -> Check:
    name = "asking the agents"
    if silent := nodes - direct.agents(nodes).keys():
        detail = f"no answer from {listed(sorted(silent))}, so reports of jobs there rest on Prometheus alone"
        fix = "open the port and set TLS and the token under `telemetry.agents`, or set `ask_agents: false`"
        return Check(name, "warn", detail, fix)
    return Check(name, "ok", "they answer this host")


def _agents(nodes: list[str], agents: dict[str, AgentStatus]) -> Iterator[Check]:
    if missing := set(nodes) - agents.keys():
        yield Check(
            "agents", "fail", f"missing on {listed(sorted(missing))}", "start the agent there, and open its port"
        )
    else:
        yield Check("agents", "ok", f"running on {counted(len(nodes), 'node')}")
    if others := {f"{node} ({agent.version})" for node, agent in agents.items() if agent.version != __version__}:
        yield Check(
            "versions", "fail", f"not {__version__}: {listed(sorted(others))}", "install the same bundle everywhere"
        )
    elif agents:
        yield Check("versions", "ok", f"every agent is {__version__}")
    if failing := {f"{node} ({source})" for node, agent in agents.items() for source in agent.failing_sources}:
        yield Check("agents' sources", "fail", f"failing: {listed(sorted(failing))}", "run `jobwarden doctor` there")


def _enforceable(jobs: list[Job], readings: Readings) -> Check:
    found = [
        reading
        for job in jobs
        if job.live and job.gpu_count
        for reading in readings.get(job.raw_id, ())
        if reading.clock > _SETTLED_AFTER
    ]
    name, fix = "running GPU jobs", "run `jobwarden doctor` there"
    if shared := {r.node for r in found if r.mapping is Mapping.UNPROVEN and r.values.get(Signal.NODE_UNOWNED_WORK)}:
        detail = f"a GPU works for a process in no job on {listed(sorted(shared))}, so idle jobs there are not judged"
        return Check(name, "warn", detail, "the agent's log there names the process")
    if unproven := {reading.node for reading in found if reading.mapping is not Mapping.PROVEN}:
        return Check(name, "warn", f"the GPU mapping is not proven on {listed(sorted(unproven))}", fix)
    if blind := {r.node for r in found for gpu in r.gpus if not gpu.values.get(Signal.GPU_OBSERVED)}:
        return Check(name, "warn", f"GPUs with no activity signal cannot be enforced on {listed(sorted(blind))}", fix)
    return Check(name, "ok", "each one read can be enforced" if found else "there are none to check")
