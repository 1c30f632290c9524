import pytest

from jobwarden.agent import checks
from jobwarden.config.agent import AgentConfig
from jobwarden.model.metrics import Signal
from jobwarden.probes.gpus import Device
from jobwarden.schedulers.slurm import node_files
from jobwarden.schedulers.slurm.node import SlurmNode
from tests.support.paper_node import UID

REVERSED = [Device(f"GPU-{index}", index, 3 - index, "H100") for index in range(4)]


def sliced(suffix=""):
    slices = [Device(f"MIG-{gi}{suffix}", 1, 1, "H100 MIG 3g.40gb", "GPU-1", gi, 0) for gi in (1, 2)]
    return [Device("GPU-0", 0, 0, "H100"), *slices]


@pytest.mark.parametrize(
    ("gres_conf", "gres", "expected"),
    [
        ("Name=gpu File=/dev/nvidia[0-3]", "gpu:4", "GPU-2"),
        ("name=gpu file=/dev/nvidia[1,3] # two are kept back", "gpu:2", "GPU-0"),
        (
            "NodeName=node2 Name=gpu File=/dev/nvidia[0-3]\nNodeName=node[0-1] Name=gpu \\\n File=/dev/nvidia[2-3]",
            "",
            "GPU-0",
        ),
        ("AutoDetect=nvml", "gpu:h100:4(S:0-1)", "GPU-1"),
        ("AutoDetect=nvml\nNodeName=node1 AutoDetect=off Name=gpu File=/dev/nvidia[0-3]", "gpu:4", "GPU-2"),
        ("Name=gpu Type=a File=/dev/nvidia[0-1]\nName=gpu Type=b File=/dev/nvidia[2-3]", "gpu:a:2,gpu:b:2", "GPU-2"),
        ("Name=gpu Type=a File=/dev/nvidia[0-1]\nName=gpu Type=b File=/dev/nvidia[2-3]", "gpu:b:2,gpu:a:2", "GPU-0"),
        ("Name=gpu File=/dev/nvidia[2-3]\nName=gpu File=/dev/nvidia[0-1]", "gpu:4", "GPU-0"),
        ("Name=gpu File=/dev/nvidia0 Links=0,-1\nName=gpu File=/dev/nvidia1 Links=-1,0", "gpu:2", "GPU-2"),
        ("AutoDetect=nvml", "gpu:3", None),
        ("AutoDetect=nvidia", "gpu:4", "GPU-2"),
        ("AutoDetect=nvml\nName=gpu File=/dev/nvidia[0-3]", "gpu:4", "GPU-1"),
        ("AutoDetect=nvml\nName=gpu File=/dev/nvidia[0-3]", "gpu:h100:4", "GPU-1"),
        ("AutoDetect=nvml\nName=gpu File=/dev/nvidia[0-1]", "gpu:3", None),
        ("AutoDetect=nvml\nName=gpu File=/dev/nvidia[0-4]", "gpu:5", None),
        ("AutoDetect=nvml\nName=gpu Type=big File=/dev/nvidia0 Links=-1", "gpu:big:1", None),
        ("AutoDetect=nvidia\nName=gpu File=/dev/nvidia[3,1]", "gpu:2", "GPU-0"),
        ("AutoDetect=full", "gpu:4", None),
        ("Name=gpu Type=a File=/dev/nvidia[0-1]\nName=gpu Type=b File=/dev/nvidia[2-3]", "gpu:c:2,gpu:a:2", None),
        ("Name=gpu File=/dev/nvidia[0-3]\nInclude missing.conf", "gpu:4", None),
        ("Name=gpu File=/dev/nvidia[3-0]", "gpu:4", None),
    ],
)
def test_where_index_and_minor_differ_gres_conf_must_settle_it(node, gres_conf, gres, expected):
    node.gpus.devices = REVERSED
    node.write("gres.conf", gres_conf)
    node.write("nodes.conf", f"NodeName=DEFAULT Gres={gres}\nNodeName=node[1-2]\n")
    node.write("slurm.conf", f"ClusterName=lab\nPluginDir=/nowhere:{node.dir}/lib\nInclude nodes.conf\n")
    node.write("lib/gpu_nvml.so", ""), node.write("lib/gpu_nvidia.so", "")
    node.submit(1, [1])
    page = node.start()
    assert page.gpus(1) == ({"1": expected} if expected else {})
    assert page.run(1)["mapping"] == ("proven" if expected else "unproven")
    assert bool(page.all(Signal.GPU_BUSY)) == bool(expected)


@pytest.mark.parametrize(("count", "mapping"), [(4, "proven"), (3, "unproven"), ("b:2,gpu:a:2", "unproven")])
def test_with_no_gres_conf_agreeing_numbers_prove_it_if_none_is_omitted(node, count, mapping):
    (node.dir / "gres.conf").unlink()
    node.write("slurm.conf", f"NodeName=node1 Gres=gpu:{count}")
    node.submit(1, [1])
    assert node.start().run(1)["mapping"] == mapping


@pytest.mark.parametrize(
    ("setting", "expected"), [("nvml", "GPU-1"), ("minor", "GPU-2"), (("GPU-3", "GPU-0"), "GPU-0")]
)
def test_the_setting_settles_it(node, setting, expected):
    node.gpus.devices = REVERSED
    node.write("gres.conf", "")
    node.submit(1, [1])
    assert node.start(gpu_numbering=setting).gpus(1) == {"1": expected}


@pytest.mark.parametrize("allocation", [{"gpus": [0, 9]}, {"gpus": [0], "unlisted_gpus": True}])
def test_one_gpu_that_is_not_accounted_for_leaves_all_unproven(node, allocation):
    node.submit(1, **allocation)
    page = node.start()
    assert (page.run(1)["mapping"], page.gpus(1)) == ("unproven", {})


def test_the_prolog_spares_the_question_and_its_uuids_prove_slices(node):
    node.gpus.devices = sliced()
    node.write("gres.conf", "AutoDetect=nvml")
    node.start()
    node.prolog(1, "0,2", "GPU-0,MIG-2")
    node.prolog(2, "1", "MIG-GPU-1/1/0")
    node.submit(1, [0, 2]), node.submit(2, [1])
    page = node.wait(5)
    assert (page.gpus(1), page.gpus(2)) == ({"0": "GPU-0", "2": "MIG-2"}, {"1": "MIG-1"})
    assert (page.value(Signal.CPUS, jobid=1), node.scheduler.calls) == (3, 1)


def test_detected_slices_are_unproven_without_uuids(node):
    node.gpus.devices = sliced()
    node.write("gres.conf", "AutoDetect=nvml")
    node.write("slurm.conf", "NodeName=node1 Gres=gpu:3")
    node.submit(1, [1])
    assert node.start().gpus(1) == node.start(gpu_numbering="nvml").gpus(1) == {}


def test_slices_in_gres_conf_are_proven_by_their_device_files_also_when_made_anew(node):
    caps = "/dev/nvidia-caps/nvidia-cap"
    lines = [f"Name=gpu MultipleFiles=/dev/nvidia1,{caps}{cap},{caps}{cap + 1}" for cap in (147, 156)]
    node.write("gres.conf", "\n".join(["Name=gpu File=/dev/nvidia0", *lines]))
    minors = "config 1\ngpu1/gi1/access 147\ngpu1/gi1/ci0/access 148\ngpu1/gi2/access 156\ngpu1/gi2/ci0/access 157\n"
    node.write("proc/driver/nvidia-caps/mig-minors", minors)
    node.gpus.devices = sliced()
    node.submit(1, [0, 2])
    first = node.start()
    assert first.gpus(1) == {"0": "GPU-0", "2": "MIG-2"}
    node.gpus.devices = sliced("-new")
    page = node.wait()
    assert page.gpus(1) == {"0": "GPU-0", "2": "MIG-2-new"}
    assert page.run(1)["epoch"] != first.run(1)["epoch"]


def test_the_prolog_file_of_an_earlier_run_is_not_used(node):
    node.prolog(1, "0", "GPU-3")
    node.submit(1, [0])
    assert node.start().gpus(1) == {"0": "GPU-3"}
    node.finish(1)
    node.submit(1, [0], restarts=1)
    assert node.wait().gpus(1) == {}
    assert node.wait().gpus(1) == {"0": "GPU-0"}


def test_after_a_slow_prolog_its_uuids_count_once_the_scheduler_agrees(node):
    node.start()
    node.prolog(1, "0", "GPU-3", age=300)
    node.submit(1, [0])
    assert node.wait().gpus(1) == {}
    assert node.wait().gpus(1) == {"0": "GPU-3"}


@pytest.mark.parametrize("loose", ["prolog", "prolog/1"])
def test_a_prolog_file_that_others_could_write_is_no_evidence(node, loose):
    node.prolog(1, "0")
    (node.dir / loose).chmod(0o777)
    node.launch(1)
    assert node.start().gpus(1) == {}


def test_a_process_on_another_gpu_marks_the_run_for_good(node):
    pid = node.submit(1, [0])
    node.submit(2, [1])
    assert node.start().run(1)["mapping"] == "proven"
    node.gpus.pids["GPU-1"] = {pid: 1}
    node.agent.run_once()  # and no scrape before the crash
    node.gpus.pids.clear()
    page = node.start()
    assert (page.run(1)["mapping"], page.run(2)["mapping"]) == ("stray", "proven")


@pytest.mark.parametrize("pids", [None, {4_999_999: 1}])
def test_a_working_gpu_whose_processes_cannot_be_checked_puts_its_neighbours_in_doubt(node, pids):
    node.submit(1, [0]), node.submit(2, [1])
    node.gpus.pids["GPU-1"] = pids
    assert node.start().run(1)["mapping"] == "proven"
    node.wait(15)
    node.gpus.load["GPU-1"] = 0.5
    node.wait()
    node.gpus.load["GPU-1"] = 0
    page = node.wait(30)
    assert (page.run(1)["mapping"], page.run(2)["mapping"]) == ("unproven", "proven")
    node.gpus.pids.clear()
    assert node.wait().run(1)["mapping"] == "proven"


def test_a_shared_gpu_has_the_whole_devices_activity_and_each_jobs_own_memory(node):
    node.write("slurm.conf", "NodeName=node1 Gres=gpu:h100:4,shard:16")
    node.prolog(1, "3")  # which cannot be told from a whole GPU
    first, second = node.submit(1, [0], shared=True), node.submit(2, [0], shared=True)
    node.submit(3, [0], shared=True)
    node.gpus.load["GPU-0"], node.gpus.pids["GPU-0"] = 0.5, {first: 1000, second: None}
    node.start()
    page = node.wait(9)
    assert [page.value(Signal.GPU_MEMORY, jobid=jobid) for jobid in (1, 2, 3)] == [1000, None, 0]
    assert [page.value(Signal.GPU_BUSY, jobid=jobid, gpu="GPU-0") for jobid in (1, 3)] == [5, 5]
    assert len(page.all(Signal.GPU_INFO, shared="true")) == 3


def test_shards_on_only_some_gpus_are_unproven(node):
    node.write("gres.conf", "Name=gpu File=/dev/nvidia[0-3]\nName=shard Count=8 File=/dev/nvidia[2-3]")
    node.submit(1, [0], shared=True), node.submit(2, [1])
    page = node.start()
    assert (page.gpus(1), page.gpus(2)) == ({}, {"1": "GPU-1"})


def test_a_gpu_with_no_signal_has_no_counters(node):
    node.gpus.load["GPU-0"] = None
    node.submit(1, [0])
    page = node.start()
    assert page.gpus(1) == {"0": "GPU-0"}
    assert page.value(Signal.GPU_BUSY, jobid=1) is page.value(Signal.GPU_OBSERVED, jobid=1) is None


def test_while_the_driver_hangs_the_clock_runs_and_nothing_is_observed(node):
    node.submit(1, [0])
    before = node.start()
    node.gpus.problem, node.gpus.missing = "no answer", {f"GPU-{n}" for n in range(4)}
    page = node.wait(20)
    assert page.value(Signal.CLOCK, jobid=1) == before.value(Signal.CLOCK, jobid=1) + 20
    assert page.value(Signal.GPU_OBSERVED, jobid=1) == before.value(Signal.GPU_OBSERVED, jobid=1)
    assert page.value(Signal.GPU_POWER, jobid=1) is page.value(Signal.NODE_GPUS) is None
    assert page.value(Signal.SOURCE_UP, source="nvml") == 0
    assert page.gpus(1) == {"0": "GPU-0"}


def test_an_ended_process_that_lingers_on_a_gpus_list_is_not_held_against_the_next_run(node):
    node.gpus.load["GPU-0"], node.gpus.pids["GPU-0"] = 0.9, {node.submit(1, [0]): 1}
    node.start()
    node.finish(1)
    node.submit(1, [2], restarts=1)
    assert node.wait(5).run(1)["mapping"] == "proven"


def test_the_order_of_gres_conf_wins_over_agreeing_numbers(node):
    node.write("gres.conf", "Name=gpu Files=/dev/nvidia[2-3]\nName=gpu Files=/dev/nvidia[0-1]")
    node.submit(1, [1])
    assert node.start().gpus(1) == {"1": "GPU-3"}


@pytest.mark.parametrize(
    "gres_conf",
    [
        "AutoDetect=nvml\nName=gpu Type=h100 Files=/dev/nvidia[2-3,0-1]",
        "Include *.conf",
        "Include missing.conf",
        "NodeName=node[2-1] Name=gpu File=/dev/nvidia[0-3]",
    ],
)
def test_agreeing_numbers_prove_nothing_while_gres_conf_may_give_another_order(node, gres_conf):
    node.write("gres.conf", gres_conf)
    node.submit(1, [1])
    assert node.start().run(1)["mapping"] == "unproven"


@pytest.mark.parametrize(
    ("before", "after"), [("nvml", "minor"), (("GPU-0", "GPU-1"), "auto"), (("GPU-0", "GPU-1"), ("GPU-0", "GPU-2"))]
)
def test_a_corrected_setting_reaches_the_jobs_that_are_running(node, before, after):
    node.gpus.devices = REVERSED
    node.submit(1, [1])
    wrong = node.start(gpu_numbering=before)
    assert node.start().run(1) == wrong.run(1)
    page = node.start(gpu_numbering=after)
    assert (wrong.gpus(1), page.gpus(1)) == ({"1": "GPU-1"}, {"1": "GPU-2"})
    assert page.run(1)["epoch"] != wrong.run(1)["epoch"]


def test_nvml_numbering_proves_nothing_once_a_card_has_left_the_bus(node):
    node.gpus.devices = [Device(f"GPU-{minor}", index, minor) for index, minor in enumerate((0, 2, 3))]
    node.submit(1, [1])
    assert node.start(gpu_numbering="nvml").gpus(1) == {}


@pytest.fixture
def places(node, monkeypatch):
    """No SLURM_CONF: the node's files are in `home`, and the usual place holds others."""

    def move_files(home):
        monkeypatch.delenv("SLURM_CONF")
        monkeypatch.setattr(node_files, "_CONFIGLESS", str(node.dir / "run"))
        monkeypatch.setattr(node_files, "_USUAL_PLACES", (str(node.dir),))
        node.write(f"{home}/slurm.conf", "NodeName=node1 Gres=gpu:2")
        node.write(f"{home}/gres.conf", "Name=gpu File=/dev/nvidia[2-3]")
        node.submit(1, [1])

    return move_files


def test_a_configless_node_is_not_mapped_by_files_left_in_etc(node, places):
    places("run")
    assert node.start().gpus(1) == {"1": "GPU-3"}


def test_slurm_under_its_own_prefix_is_mapped_by_the_files_there(node, places, monkeypatch):
    places("opt/etc")
    node.write("opt/bin/squeue", "")
    (node.dir / "opt/bin/squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(node.dir / "opt/bin"))
    assert node.start().gpus(1) == {"1": "GPU-3"}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("slurm.conf", "NodeName=other Gres=gpu:4", "slurm.conf does not list node1"),
        ("slurm.conf", "Include missing.conf", "missing.conf"),
        ("gres.conf", "Include missing.conf", "missing.conf"),
    ],
)
def test_the_admin_learns_which_file_is_in_the_way(node, name, text, cause):
    node.write("gres.conf", "AutoDetect=nvml")
    node.write(name, text)
    config = AgentConfig(node="node1", prolog_dir=str(node.dir / "prolog"))
    check = checks._mapping(config, SlurmNode(config), node.gpus.devices)
    assert check.status == "fail"
    assert cause in check.detail


@pytest.mark.parametrize("uid", [UID, 0])
def test_the_owners_or_roots_work_through_ssh_on_another_gpu_may_be_the_jobs(node, uid):
    node.submit(1, [0]), node.submit(2, [1])
    node.gpus.load["GPU-1"], node.gpus.pids["GPU-1"] = 1, {node.spawn("user.slice/ssh", uid=uid): 1}
    page = node.start()
    assert (page.run(1)["mapping"], page.run(2)["mapping"]) == ("unproven", "proven")


@pytest.mark.parametrize(("restarts", "mapping"), [(0, "stray"), (1, "proven")])
def test_a_stray_process_is_remembered_between_steps_but_not_over_a_requeue(node, restarts, mapping):
    node.gpus.pids["GPU-1"] = {node.submit(1, [0]): 1}
    assert node.start().run(1)["mapping"] == "stray"
    node.finish(1)
    node.gpus.pids.clear()
    node.allocate(1, [0], restarts=restarts)
    assert node.wait(65).run(1)["mapping"] == mapping
    node.launch(1)
    assert node.wait(3).run(1)["mapping"] == mapping
