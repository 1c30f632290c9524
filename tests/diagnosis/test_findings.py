import re
from pathlib import Path

import pytest

from jobwarden.config.loader import convert
from jobwarden.diagnosis.diagnose import KINDS
from jobwarden.diagnosis.settings import DiagnosisSettings
from jobwarden.model.errors import UsageError
from jobwarden.model.job import State
from jobwarden.model.readings import Mapping
from jobwarden.model.units import DAY, GIB, HOUR
from tests.support.runs import Gpu, Node, forum_case, idle_gpu, report_of, unused_node

MANUAL = Path(__file__).parents[2] / "docs/findings.md"
SHAPE = {"node_cpus": 64, "node_memory": 512 * GIB, "node_gpus": 4}


def gpu_node(*gpus, cpus=8, busy=3.0, **signals):
    return Node(cpus, busy, gpus=gpus, **signals)


def ids(report):
    return [finding.id for finding in report.findings]


# For each finding: a run made from one figure, a value of it that fires, and one that just misses.
CASES = {
    "out-of-memory": (lambda kills: ([Node(oom=kills / HOUR)], {}), 1, 0),
    "idle-nodes": (lambda busy: ([Node(), Node(busy=busy)], {}), 0.001, 0.05),
    "memory-growing": (lambda size: ([Node(memory=lambda age: size * GIB * age / HOUR)], {}), 26, 22),
    "stalled": (lambda idle: ([gpu_node(Gpu(lambda age: 0.9 * (age <= HOUR - idle)))], {}), 360, 240),
    "long-wait": (lambda wait: ([gpu_node(Gpu(lambda age: 0.9 * (age > wait)), busy=0.1)], {}), 1800, 1500),
    "running-on-cpu": (lambda busy: ([gpu_node(idle_gpu(), busy=busy)], {}), 0.6, 0.4),
    "gpu-unused": (lambda use: ([gpu_node(Gpu(use))], {}), 0.005, 0.02),
    "gpu-hang": (lambda watts: ([gpu_node(Gpu(1.0, power=watts))], {}), 90, 130),
    "some-gpus-idle": (lambda use: ([gpu_node(Gpu(), Gpu(use))], {}), 0, 0.02),
    "timeout": (lambda state: ([Node()], {"state": state, "time_limit": HOUR}), State.TIMEOUT, State.COMPLETED),
    "cpu-throttled": (lambda held: ([Node(busy=4, quota=7, throttled=held)], {}), 1, 0.5),
    "oversubscribed": (lambda queued: ([Node(busy=8, affinity=8, queued=queued)], {}), 5, 3),
    "narrow-affinity": (lambda cpus: ([Node(busy=cpus, affinity=cpus)], {}), 2, 7),
    "exceeds-cpus": (lambda busy: ([Node(cpus=1, busy=busy, affinity=40)], {}), 39, 1.3),
    "cpu-steal": (lambda stolen: ([Node(cpus=20, busy=7, steal=stolen)], {}), 13, 1),
    "gil-bound": (lambda rate: ([Node(20, 7, handovers=rate, working=1)], {}), 25_000, 10_000),
    "crowded-node": (lambda got: ([Node(busy=got, queued=8 - got, wanted=8, affinity=8, affinity_busy=8)], {}), 2, 7),
    "input-bottleneck": (lambda busy: ([gpu_node(Gpu(0.3), busy=busy)], {}), 7.5, 6.5),
    "small-batch": (lambda size: ([gpu_node(Gpu(0.3, vram=size * GIB))], {}), 20, 26),
    "gpu-too-large": (lambda use: ([gpu_node(Gpu(use, vram=4 * GIB))], {}), 0.1, 0.17),
    "low-gpu": (lambda use: ([gpu_node(Gpu(use))], {}), 0.45, 0.55),
    "uneven-gpu-memory": (lambda size: ([gpu_node(Gpu(), Gpu(vram=size * GIB))], {}), 15, 25),
    "tensor-cores-unused": (lambda part: ([gpu_node(Gpu(profiled=1, fp32=0.5, tensor=part))], {}), 0, 0.02),
    "too-many-cores-per-gpu": (lambda cpus: ([gpu_node(Gpu(), cpus=cpus, **SHAPE)], {}), 32, 20),
    "too-much-memory-per-gpu": (lambda size: ([gpu_node(Gpu(), limit=size * GIB, **SHAPE)], {}), 400, 150),
    "serial-code": (lambda busy: ([Node(busy=busy)], {}), 0.99, 1.5),
    "low-cpu": (lambda busy: ([Node(busy=busy)], {}), 3.5, 4.5),
    "too-many-nodes": (lambda count: ([gpu_node(*(Gpu() for _ in range(count)), **SHAPE) for _ in "ab"], {}), 2, 3),
    "memory-overrequested": (lambda size: ([Node(memory=size * GIB)], {}), 6, 9),
    "time-overrequested": (lambda limit: ([Node()], {"state": State.COMPLETED, "time_limit": limit}), DAY, 3 * HOUR),
}


def case(name, fires=True, **more):
    make, firing, missing = CASES[name]
    nodes, fields = make(firing if fires else missing)
    return report_of(*nodes, **fields | more)


def told(report, name):
    return next(finding for finding in report.findings if finding.id == name)


@pytest.mark.parametrize("scheduler", ["slurm", "lsf"])
@pytest.mark.parametrize("name", [kind.id for kind in KINDS])
def test_fires_with_numbers_and_its_own_schedulers_advice(name, scheduler):
    finding = told(case(name, scheduler=scheduler), name)
    assert re.search(r"\d", finding.evidence)
    assert "`" in finding.advice
    foreign = "BSUB|blaunch|bhosts" if scheduler == "slurm" else "SBATCH|srun|sinfo|gres"
    assert not re.search(foreign + r"|[{}]|None|unknown", finding.evidence + finding.advice)


@pytest.mark.parametrize("scheduler", ["slurm", "lsf", ""])
def test_no_advice_for_an_amd_job_names_a_thing_of_nvidias(scheduler):
    advice = ""
    for name in CASES.keys() - {"tensor-cores-unused"}:  # AMD's driver has no such counter
        make, firing, _ = CASES[name]
        nodes, fields = make(firing)
        for gpu in (gpu for node in nodes for gpu in node.gpus):
            gpu.model = "AMD Instinct MI300X"
        if nodes[0].gpus and (scheduler or len(nodes) == 1):
            advice += " ".join(each.advice for each in report_of(*nodes, scheduler=scheduler, **fields).findings)
    assert "ROCm" in advice and "rocprofv3" in advice
    assert not re.findall(r"CUDA|MIG|mig=|nsys|Nsight|nvidia|NVIDIA", advice)


@pytest.mark.parametrize("name", [kind.id for kind in KINDS])
def test_near_miss(name):
    assert name not in ids(case(name, fires=False))


@pytest.mark.parametrize(
    "name", sorted(CASES.keys() - {"idle-nodes", "too-many-nodes", "timeout", "time-overrequested"})
)
def test_no_directive_without_a_scheduler(name):
    assert not re.search(
        "BSUB|SBATCH|srun|blaunch|[{}]", str([each.advice for each in case(name, scheduler="").findings])
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: [Node(affinity=8, queued=0.3, runnable=8, steal=0.1, **SHAPE)],
        lambda: [Node(1, 0.99, affinity=1, runnable=1, memory=GIB // 10, limit=4 * GIB)],
        lambda: [gpu_node(Gpu(profiled=1, fp32=0.2, tensor=0.4), cpus=16, busy=1.0, **SHAPE)],
        lambda: [gpu_node(Gpu(profiled=1, fp32=0.15, fp64=0.6, tensor=0))],
        lambda: [gpu_node(Gpu(lambda age: 0.9 * (age > 600)), busy=8)],
        lambda: [gpu_node(Gpu(), Gpu(), Gpu(), Gpu(), cpus=48, busy=5, **SHAPE) for _ in range(4)],
        lambda: [Node(32, 31, **SHAPE) for _ in range(4)],
    ],
    ids=["threads", "serial", "training", "fp64", "slow start", "multi-node training", "whole cores"],
)
def test_a_healthy_job_gets_none(make):
    report = report_of(*make(), state=State.COMPLETED, time_limit=2 * HOUR)
    assert report.findings == []
    assert report.diagnosed


@pytest.mark.parametrize(
    ("name", "slurm", "lsf"),
    [
        ("some-gpus-idle", "#SBATCH --gres=gpu:1", '#BSUB -gpu "num=1"'),
        ("low-cpu", "#SBATCH --cpus-per-task=5", '#BSUB -n 5 -R "span[ptile=5]"'),
        ("out-of-memory", "#SBATCH --mem=64G", '#BSUB -M 64GB -R "rusage[mem=64GB/host]"'),
        ("memory-overrequested", "#SBATCH --mem=12G", '#BSUB -M 12GB -R "rusage[mem=12GB/host]"'),
        ("time-overrequested", "#SBATCH --time=1:30:00", "#BSUB -W 1:30"),
        ("timeout", "#SBATCH --time=2:00:00", "#BSUB -W 2:00"),
        ("too-many-nodes", "#SBATCH --nodes=1", '#BSUB -n 16 -R "span[hosts=1]"'),
    ],
)
def test_exact_directive(name, slurm, lsf):
    assert f"`{slurm}`" in told(case(name), name).advice
    assert f"`{lsf}`" in told(case(name, scheduler="lsf"), name).advice


def test_the_lsf_job_that_ran_on_its_first_host_only():
    report = forum_case()
    assert len(report.gpus) == 8
    assert report.cpu_utilization == pytest.approx(0.0026, abs=0.00005)
    assert [node.started_nothing for node in report.nodes] == [False, True]
    assert ids(report) == ["idle-nodes"]
    assert "gpu02" in report.findings[0].evidence
    assert re.search("blaunch.*torchrun", report.findings[0].advice)


def test_a_big_finding_mutes_those_it_explains():
    wasteful = Node(48, 1.0, gpus=[idle_gpu(), idle_gpu()], memory=GIB, limit=400 * GIB, **SHAPE)
    assert ids(report_of(wasteful)) == ["running-on-cpu"]
    assert ids(report_of(gpu_node(Gpu(), idle_gpu()))) == ["some-gpus-idle"]
    assert ids(report_of(gpu_node(Gpu(), **SHAPE), unused_node(gpus=[idle_gpu()], **SHAPE))) == ["idle-nodes"]
    assert ids(case("serial-code")) == ["serial-code"]


def test_a_finding_mutes_only_real_ones_below_it():
    order = [kind.id for kind in KINDS]
    for place, kind in enumerate(KINDS):
        assert set(kind.mutes) <= set(order[place + 1 :])


def test_eight_workers_pinned_to_one_cpu():
    assert ids(report_of(Node(8, 1.0, queued=7, affinity=1))) == ["narrow-affinity", "oversubscribed"]


def test_a_crowded_machine_does_not_change_the_diagnosis():
    assert ids(report_of(Node(2, 0.2, queued=0.8, affinity=2))) == ["serial-code"]
    assert ids(report_of(Node(2, 0.4, queued=1.6, affinity=2))) == []
    assert ids(report_of(Node(1, 0.4, queued=1.6, affinity=2))) == ["exceeds-cpus"]


def test_long_gaps_while_waiting_for_io():
    def bursts(waiting):
        return report_of(gpu_node(Gpu(lambda age: float(age % 600 < 420)), iowait=waiting))

    assert "6 pauses of up to 3m" in told(bursts(2), "input-bottleneck").evidence
    assert "scratch" in told(bursts(2), "input-bottleneck").advice
    assert ids(bursts(0.1)) == []


def test_memory_advice_covers_a_spike_that_only_the_kernel_saw():
    assert "--mem=25G" in told(report_of(Node(memory=2 * GIB, peak=20 * GIB)), "memory-overrequested").advice
    assert ids(report_of(Node(memory=2 * GIB, peak=27 * GIB))) == []
    assert ids(report_of(Node(memory=2 * GIB), state=State.FAILED)) == []


@pytest.mark.parametrize(
    "make",
    [
        lambda: [Node(), Node(read=False)],
        lambda: [gpu_node(Gpu(None))],
        lambda: [gpu_node(Gpu(None), idle_gpu())],
        lambda: [gpu_node(Gpu(), Gpu(None))],
        lambda: [gpu_node(idle_gpu(), mapping=Mapping.UNPROVEN)],
        lambda: [gpu_node(idle_gpu(observed=0.05))],
    ],
    ids=["node", "GPU", "beside an idle GPU", "beside a busy GPU", "mapping", "glimpse"],
)
def test_unknown_is_neither_idle_nor_healthy(make):
    report = report_of(*make())
    assert report.findings == []
    assert not report.diagnosed


def test_a_shared_gpus_load_is_not_blamed_on_the_job():
    assert ids(report_of(gpu_node(Gpu(0.1, vram=GIB, shared=True)))) == []


def test_min_runtime_and_thresholds_are_settings():
    assert ids(case("gpu-unused", elapsed=240)) == []
    assert ids(case("timeout", elapsed=60)) == ["timeout"]
    settings = convert({"min_runtime": "2m", "gpu_idle": "3%"}, DiagnosisSettings, "test")
    assert ids(case("gpu-unused", fires=False, elapsed=240, settings=settings)) == ["gpu-unused"]
    with pytest.raises(UsageError, match="threads_per_cpu"):
        convert({"threads_per_cpu": "0.5"}, DiagnosisSettings, "test")


def test_the_manual_has_every_finding_in_order_and_every_setting():
    text = MANUAL.read_text()
    sections = re.findall(r"^### `([a-z-]+)`\n(.*?)(?=^#|\Z)", text, re.MULTILINE | re.DOTALL)
    assert [name for name, _ in sections] == ["rule-broken", *(kind.id for kind in KINDS)]
    for kind, (_, section) in zip(KINDS, sections[1:], strict=True):
        assert set(re.findall(r"`([a-z-]+)`", section.partition("Mutes ")[2])) == set(kind.mutes), kind.id
    for name in DiagnosisSettings.__struct_fields__:
        assert f"| `{name}` | {getattr(DiagnosisSettings(), name) or 'six times `min_runtime`'} |" in text


@pytest.mark.parametrize(
    ("kills", "fields", "victim"),
    [
        ((None, 0), {"state": State.COMPLETED, "oom_killed": True}, "part of the job"),
        ((None, 0), {"state": State.OUT_OF_MEMORY, "oom_killed": True}, "the job"),
        ((0, 1 / HOUR), {"oom_killed": True}, "1 process on gpu02"),
        ((1 / HOUR, 1 / HOUR), {}, "2 processes on 2 nodes"),
    ],
)
def test_out_of_memory_names_only_the_node_and_count_that_are_known(kills, fields, victim):
    report = report_of(*(Node(oom=rate) for rate in kills), **fields)
    assert told(report, "out-of-memory").evidence == f"Lack of memory killed {victim}, at a limit of 32 GiB."
