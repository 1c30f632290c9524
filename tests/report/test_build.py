from pathlib import Path

import msgspec
import pytest

from jobwarden.model.job import State
from jobwarden.model.readings import Mapping
from jobwarden.model.report import GpuReport, Machine, NodeReport, Report, Totals
from jobwarden.model.units import GIB
from jobwarden.report.totals import totals
from tests.support.runs import Gpu, Node, idle_gpu, report_of, run_of, unused_node


def test_totals():
    assert totals(*run_of(Node(8, 2, gpus=[Gpu(0.25), Gpu(0.75)]))) == Totals(
        cpu_utilization=0.25, gpu_utilization=0.5, gpu_hours=2, wasted_gpu_hours=1, cpu_hours=8, wasted_cpu_hours=6
    )


def test_a_node_without_readings_is_unknown_and_no_waste():
    report = report_of(Node(8, 8, gpus=[Gpu(1)]), Node(gpus=[Gpu()], read=False))
    assert (report.gpu_hours, report.wasted_gpu_hours, report.wasted_cpu_hours) == (2, 0, 0)
    assert (report.cpu_utilization, report.gpu_utilization, report.memory_utilization) == (1, 1, None)
    assert (report.gpus[1].gpu, report.gpus[1].utilization) == (None, None)
    assert report.gpus[1].unknown == report.unknown["memory_utilization"] == "no readings from the node's agent"
    assert report.gpus[1].timeline == report.nodes[1].timeline == [None] * 60
    assert "1 of 2 nodes could not be read" in report.notes[0]


def test_a_node_that_started_nothing_is_idle():
    report = report_of(Node(8, 8), unused_node())
    assert (report.cpu_utilization, report.wasted_cpu_hours) == (0.5, 8)
    assert (report.nodes[1].started_nothing, report.nodes[1].unknown) == (True, None)


def test_unobserved_time_is_not_waste():
    report = report_of(Node(gpus=[idle_gpu(observed=0.25)]))
    assert (report.gpu_hours, report.wasted_gpu_hours) == (1, 0.25)
    assert "observed for 25%" in report.notes[0]


def test_a_gpu_that_may_be_anothers_is_not_waste():
    assert report_of(Node(gpus=[idle_gpu()], mapping=Mapping.UNPROVEN)).wasted_gpu_hours is None


def test_a_shared_gpu_is_counted_once_over_its_jobs():
    runs = [run_of(Node(gpus=[Gpu(0.5, shared=True)])) for _ in range(4)]
    for _, usage in runs:
        usage.nodes["gpu01"].gpus["GPU-gpu01-0"].sharers = 4
    parts = [totals(*run) for run in runs]
    assert sum(part.gpu_hours for part in parts) == 1
    assert sum(part.wasted_gpu_hours for part in parts) == 0.5


def test_a_job_without_gpus_and_one_whose_gpus_are_not_named():
    assert (report_of(Node()).gpu_hours, report_of(Node()).unknown) == (0, {})
    unnamed = report_of(Node(), unlisted_gpus=True)
    assert (unnamed.gpu_hours, unnamed.wasted_gpu_hours, unnamed.diagnosed) == (None, None, False)


def test_the_schedulers_cpu_time_counts_unless_it_lags():
    assert report_of(Node(8, 4), cpu_seconds=5 * 3600).cpu_utilization == 5 / 8
    assert report_of(Node(8, 4), cpu_seconds=0).cpu_utilization == 4 / 8
    assert report_of(Node(8, read=False), cpu_seconds=3600).cpu_utilization == 1 / 8


def test_a_job_too_short_to_be_sampled_says_so():
    report = report_of(Node(gpus=[Gpu()]), elapsed=20, state=State.COMPLETED)
    assert (report.cpu_utilization, report.gpu_utilization, report.wasted_gpu_hours) == (None, None, None)
    assert set(report.unknown.values()) == {"the job was too short to be sampled"}
    assert len(report.unknown) == 4


def test_each_unknown_has_its_reason():
    report = report_of(Node(gpus=[Gpu(None, model="A100 MIG 1g.10gb", vram=None)], limit=None))
    assert report.unknown == {
        "memory_utilization": "no memory limit",
        "gpu_utilization": "this MIG slice has no utilization signal",
        "gpu_memory_utilization": "the GPU gives no memory figure",
    }


def test_energy_profile_and_throttling():
    gpus = [Gpu(energy=250, profiled=0.5, tensor=0.2, pcie_rx=GIB, hot=0.1), Gpu(power=100)]
    report = report_of(Node(gpus=gpus))
    assert report.energy_kwh == pytest.approx(0.35)
    assert report.gpus[0].activity == {"tensor": pytest.approx(0.4)}
    assert report.gpus[0].traffic == {"pcie_rx": 2 * GIB}
    assert report.gpus[0].throttled == {"heat": pytest.approx(0.1)}


def test_json_has_the_promised_fields_and_reads_back():
    report = report_of(Node(gpus=[idle_gpu()]))
    encoded = msgspec.json.encode(report)
    fields = msgspec.json.decode(encoded)
    assert fields.keys() >= {"cluster", "jobid", "run", "user", "state", "cpu_utilization", "gpu_utilization"}
    assert fields["gpus"][0].keys() >= {"node", "gpu", "utilization"}
    assert fields["findings"][0].keys() >= {"id", "evidence", "advice"}
    assert msgspec.json.decode(encoded, type=Report) == report


@pytest.mark.parametrize("record", [Report, NodeReport, GpuReport, Machine])
def test_the_manual_names_every_json_field(record):
    manual = (Path(__file__).parents[2] / "docs/reports.md").read_text()
    assert [name for name in record.__struct_fields__ if f"`{name}`" not in manual] == []
