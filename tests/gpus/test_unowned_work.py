"""GPU work outside every job. Ana's job 1 idles on GPU-0, Ben's job 2 holds GPU-1, and GPU-3 is free."""

import pwd

import pytest
from msgspec.structs import replace

from jobwarden.model.metrics import Signal
from jobwarden.model.units import GIB, MIB
from jobwarden.probes.gpus import Device
from tests.support.paper_node import UID as ANA

ROOT, BEN, STRANGER = 0, ANA + 1, 1000
UNSEEN = 4_999_999
CALM, IN_DOUBT = ("proven", 0), ("unproven", 1)


@pytest.fixture
def bens_process(node, monkeypatch):
    uids = {"ana": ANA, "ben": BEN}
    monkeypatch.setattr(pwd, "getpwnam", lambda name: pwd.struct_passwd((name, "x", uids[name], 0, "", "/", "")))
    node.submit(1, [0])
    pid = node.submit(2, [1], user="ben")
    assert state(node.start()) == CALM
    return pid


pytestmark = pytest.mark.usefixtures("bens_process")


def state(page, jobid=1):
    return page.run(jobid)["mapping"], page.value(Signal.NODE_UNOWNED_WORK)


def outsider(node, uid=ROOT):
    return node.spawn("system.slice/docker-1.scope", uid=uid)


def use(node, gpu, load, pids):
    node.gpus.load[gpu], node.gpus.pids[gpu] = load, pids


def states(node, seconds):
    return {state(node.wait()) for _ in range(seconds)}


@pytest.mark.parametrize("uid", [ROOT, STRANGER, ANA, BEN])
def test_anyones_work_on_a_free_gpu_puts_every_job_in_doubt_and_is_logged_once(node, caplog, uid):
    pid = outsider(node, uid)
    use(node, "GPU-3", 0.9, {pid: GIB})
    assert states(node, 30) == {IN_DOUBT}
    assert state(node.wait(), 2) == IN_DOUBT
    (message,) = caplog.messages
    assert message.startswith(f"GPU-3 works outside every job, for process {pid} (uid {uid}).")


@pytest.mark.parametrize(("uid", "expected"), [(ROOT, IN_DOUBT), (STRANGER, IN_DOUBT), (ANA, IN_DOUBT), (BEN, CALM)])
@pytest.mark.parametrize("beside_ben", [False, True])
def test_on_a_neighbours_gpu_only_the_neighbours_own_process_is_excused(node, bens_process, uid, expected, beside_ben):
    use(node, "GPU-1", 0.9, {outsider(node, uid): GIB} | ({bens_process: GIB} if beside_ben else {}))
    assert states(node, 30) == {expected}
    assert node.wait().run(2)["mapping"] == "proven"


def test_work_on_the_jobs_own_gpu_is_measured_as_its_own(node):
    node.finish(2)
    use(node, "GPU-0", 0.9, {outsider(node): GIB})
    assert states(node, 15) == {CALM}


@pytest.mark.parametrize("listed", [True, False])
def test_a_burst_of_one_second_is_remembered_for_ten_minutes_also_over_a_crash(node, listed):
    before = node.wait()
    use(node, "GPU-3", 0.5, {outsider(node): GIB} if listed else {})
    node.clock.advance(1)
    node.agent.run_once()
    use(node, "GPU-3", 0, {})
    assert states(node, 15) == {IN_DOUBT}
    assert state(node.start()) == state(node.wait(570)) == IN_DOUBT
    after = node.wait(30)
    assert state(after) == CALM
    assert after.run(1)["epoch"] != before.run(1)["epoch"]  # so the time between cannot be counted as idle


def test_a_process_that_is_listed_only_after_its_burst_counts(node):
    use(node, "GPU-1", 0.9, {})
    node.wait()
    use(node, "GPU-1", 0, {})
    node.wait(4)
    use(node, "GPU-1", 0, {outsider(node): GIB})
    assert state(node.wait()) == IN_DOUBT


@pytest.mark.parametrize("pids", [{}, None, {UNSEEN: GIB}])
def test_a_free_gpu_that_works_for_nobody_who_can_be_named_counts(node, caplog, pids):
    use(node, "GPU-3", 0.9, pids)
    assert states(node, 40) == {IN_DOUBT}
    (message,) = caplog.messages
    assert "GPU-3 works outside every job, for a process that the agent cannot see" in message


def test_a_job_with_no_process_is_in_doubt_too_but_not_for_a_neighbours_own_work(node):
    node.allocate(3, [2])
    use(node, "GPU-1", 0.9, {outsider(node, BEN): GIB})
    assert state(node.wait(130), 3) == CALM
    use(node, "GPU-3", 0.9, {outsider(node): GIB})
    assert state(node.wait(), 3) == IN_DOUBT


def test_a_job_that_starts_after_the_work_has_ended_or_holds_no_gpu_is_not_in_doubt(node):
    node.submit(4)
    use(node, "GPU-3", 0.9, {outsider(node): GIB})
    node.wait(5)
    use(node, "GPU-3", 0, {})
    node.submit(3, [2])
    page = node.wait(5)
    assert [page.run(jobid)["mapping"] for jobid in (1, 3, 4)] == ["unproven", "proven", "proven"]


@pytest.mark.parametrize(
    ("device", "load"), [(Device("MIG-3", 3, 3, "", "GPU-3", 1, 0), 0), (Device("GPU-3", 3, 3), None)]
)
@pytest.mark.parametrize(("memory", "expected"), [(GIB, IN_DOUBT), (None, IN_DOUBT), (30 * MIB, CALM)])
def test_a_process_on_a_slice_or_an_unobserved_card_may_be_at_work(node, device, load, memory, expected):
    node.gpus.devices[3] = device
    use(node, device.uuid, load, {outsider(node): memory})
    assert state(node.wait(5)) == expected


def test_a_daemon_on_an_idle_gpu_is_no_work_whatever_its_size(node):
    pid = outsider(node)
    for load in [None, 0, 0.002] * 10:  # the first drain measures nothing, and counters are noisy
        use(node, "GPU-3", load, {pid: GIB})
        assert state(node.wait()) == CALM


def test_a_small_daemon_beside_a_neighbours_process_is_no_work(node, bens_process, caplog):
    xorg = {outsider(node): 4 * MIB}
    use(node, "GPU-1", 0.9, xorg)  # the list is some seconds old
    node.wait(5)
    use(node, "GPU-1", 0.9, xorg | {bens_process: GIB})
    assert states(node, 30) == {CALM}
    use(node, "GPU-1", 0.9, xorg)
    assert states(node, 5) == {CALM}
    assert not caplog.messages
    assert state(node.wait(10)) == IN_DOUBT  # nothing else can have done the work


def test_the_tail_of_a_job_that_has_ended_is_its_own(node, bens_process):
    use(node, "GPU-1", 0.9, {bens_process: GIB, outsider(node, BEN): GIB})
    node.wait(3)
    node.finish(2)
    assert states(node, 5) == {CALM}
    use(node, "GPU-1", 0.9, {})
    assert states(node, 3) == {CALM}
    use(node, "GPU-1", 0, {})
    assert states(node, 30) == {CALM}


def test_work_that_goes_on_after_its_job_is_nobodys(node):
    use(node, "GPU-1", 0.9, {outsider(node, BEN): GIB})
    node.wait(3)
    node.finish(2)
    assert state(node.wait(15)) == IN_DOUBT


@pytest.mark.parametrize(("memory", "rest", "expected"), [(0, 0, CALM), (GIB, 0, IN_DOUBT), (0, 15, IN_DOUBT)])
def test_a_gpu_that_a_job_leaves_reading_busy_is_excused_only_while_nothing_is_on_it(node, memory, rest, expected):
    sample = node.gpus._sample
    node.gpus._sample = lambda device: replace(sample(device), levels={Signal.GPU_MEMORY: memory})
    use(node, "GPU-1", 1, {})
    node.wait(3)
    node.finish(2)
    use(node, "GPU-1", 0, {})
    node.wait(rest)
    use(node, "GPU-1", 1, {})
    assert state(node.wait(40)) == expected


def test_work_that_a_new_job_explains_within_seconds_is_forgotten(node, caplog):
    before = node.wait()
    use(node, "GPU-3", 0.9, {})
    node.wait(3)
    node.submit(3, [3], user="ben")
    node.wait(2)
    assert states(node, 30) == {CALM}
    assert (node.wait().run(1), caplog.messages) == (before.run(1), [])
