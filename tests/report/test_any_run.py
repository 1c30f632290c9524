"""A warning mail carries a report, so no mix of missing and extreme figures may stop one from being made."""

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from jobwarden.diagnosis.settings import DiagnosisSettings
from jobwarden.model.job import State
from jobwarden.model.metrics import METRICS, Signal
from jobwarden.model.readings import Mapping
from jobwarden.model.report import Report
from jobwarden.model.settings import Duration
from jobwarden.model.units import GIB
from jobwarden.report.array import render_array
from jobwarden.report.build import build_report
from jobwarden.report.js1 import js1
from jobwarden.report.text import plain_report
from tests.support.runs import Gpu, Node, run_of

FIGURES = st.sampled_from([None, 0, 0.001, 0.3, 1, 4, 64, 300 * GIB])


def changing(figures):
    """A figure for each of the first minutes."""
    return figures | st.lists(figures, min_size=8, max_size=8).map(lambda each: lambda age: each[age // 60])


def signals(*scopes):
    own = {Signal.CPUS, Signal.GPU_BUSY, Signal.IO_READ}  # these are arguments of their own
    names = [signal.value for signal, metric in METRICS.items() if metric.scope in scopes and signal not in own]
    return st.fixed_dictionaries({}, optional=dict.fromkeys(names, changing(FIGURES)))


GPUS = st.builds(lambda use, more: Gpu(use, **more), changing(st.sampled_from([None, 0, 0.1, 1])), signals("gpu"))
NODES = st.builds(
    lambda cpus, more, **rest: Node(cpus, **more, **rest),
    st.sampled_from([0, 1, 48]),
    signals("job", "node"),
    gpus=st.lists(GPUS, max_size=2),
    read=st.sampled_from([True, True, False]),
    mapping=st.sampled_from(Mapping),
)


@settings(max_examples=100)
@given(
    st.lists(NODES, max_size=3),
    st.sampled_from(["slurm", "lsf"]),
    st.fixed_dictionaries(
        {"elapsed": st.sampled_from([0, 60, 400]), "state": st.sampled_from(State)},
        optional={"cpu_seconds": FIGURES, "time_limit": FIGURES, "unlisted_gpus": st.booleans(), "nodes": st.just(())},
    ),
)
def test_any_run_gets_a_report(nodes, scheduler, fields):
    job, usage = run_of(*nodes, **fields)
    at_once = DiagnosisSettings(min_runtime=Duration(0))
    report = build_report(job, usage, cluster="lab", scheduler=scheduler, run=0, settings=at_once)
    assert msgspec.json.decode(msgspec.json.encode(report), type=Report) == report
    assert all(cell_len(line) <= 80 for line in plain_report(report).splitlines())
    assert render_array([report, report]).plain.startswith("Array")
    assert js1(job, usage).startswith("JS1:")
    assert (report.wasted_gpu_hours or 0) <= (report.gpu_hours or 0) + 1e-9
    assert (report.cpu_utilization is None) == ("cpu_utilization" in report.unknown)
