"""A likely hang is mailed once, counted apart and listed. What only looks like one is not."""

from datetime import UTC

import pytest
from msgspec.structs import replace

from jobwarden.evaluator.pause import PauseSwitch, write_switch
from jobwarden.evaluator.protections import edit_protections
from jobwarden.evaluator.recorder import recorder
from jobwarden.ledger.hangs import list_hangs
from jobwarden.model.job import State
from jobwarden.model.metrics import Signal
from jobwarden.model.period import Period
from jobwarden.model.units import DAY, GIB, HOUR, MIB, format_time
from jobwarden.policy.protections import Protection
from tests.recorder.watched import HANGS, IDLES, TRAINS
from tests.support.world import IDLE_RULE

NO_MEMORY_FIGURE = {"vram_busy": None, "vram_observed": None}
SMALL_SIMULATION = HANGS | {"vram": 200 * MIB, "power": 150}


def test_a_hang_is_mailed_once_across_restarts_and_never_cancelled(watch):
    world = watch()
    job = world.start(TRAINS, TRAINS, nodes=2, name="<b>x</b>\nBcc: eve")
    world.run("1h")
    since = world.clock.wall()
    world.play(job, ("29m", HANGS, IDLES))
    assert (world.hangs(), world.hang_mails()) == ([], [])
    for _ in range(4):
        world.run("1m")
        world.restart()
    world.run("147m")

    (mail,), (row,) = world.server.mails, world.hangs()
    assert (mail.recipients, mail.subject) == (["ana@example.org"], "[lab] Job 1 may be hung")
    assert f"no sign of work since {format_time(since, UTC)} (30m)" in mail.text
    assert "GPU 0 on node1 showed 100% use at only 110 W of 700 W, and read and wrote next to no memory." in mail.text
    assert "GPU 1 on node2 did next to nothing." in mail.text
    assert "jobwarden why 1" in mail.text
    assert "<b>x" not in mail.html
    assert (row.status, row.mailed, row.started, row.hung_gpu_hours) == ("ongoing", True, since, pytest.approx(3))
    assert (world.cancelled, world.actions()) == ([], [])
    sums = world.sums()
    assert (sums.hung_gpu_hours, sums.used_gpu_hours, sums.wasted_gpu_hours) == pytest.approx((3, 4.96, 3.04))


def test_a_job_that_hangs_after_days_counts_in_the_periods_in_which_it_hung(watch):
    world = watch(interval="10m")
    job, began = world.start(TRAINS, TRAINS), world.clock.wall()
    world.play(job, ("3d", TRAINS, TRAINS), ("30h", HANGS, HANGS))
    world.play(job, ("10m", IDLES | {"power": 400, "vram_busy": 0.1}, IDLES))  # its processes are killed
    job.change(state=State.TIMEOUT, ended=world.clock.wall())
    world.run("1h")
    (row,) = world.hangs()
    assert (row.status, row.started, len(world.hang_mails())) == ("ended", began + 3 * DAY, 1)
    days = [world.sums(Period(began + day * DAY, began + (day + 1) * DAY)).hung_gpu_hours for day in range(6)]
    assert days == pytest.approx([0, 0, 0, 48, 12, 0])
    assert world.sums().hung_gpu_hours == pytest.approx(60)


@pytest.mark.parametrize(
    ("stages", "told", "not_told"),
    [
        ([("40m", HANGS)], "next to no memory", "earlier"),
        ([("1h", TRAINS | NO_MEMORY_FIGURE), ("40m", HANGS | NO_MEMORY_FIGURE)], "earlier reached 600 W", "memory"),
        ([("1h", TRAINS), ("40m", HANGS | {"vram_observed": 0})], "earlier reached 600 W", "memory"),
        ([("1h", TRAINS | {"power": 150}), ("40m", HANGS)], "(30m)", "earlier"),
    ],
    ids=["from the start", "no memory figure", "a memory figure that stops", "a job that always drew little"],
)
def test_the_mail_gives_only_the_evidence_that_there_is(watch, stages, told, not_told):
    world = watch()
    world.play(world.start(IDLES), *stages)
    (mail,) = world.hang_mails()
    assert told in mail.text
    assert not_told not in mail.text


LOOK_ALIKES = {
    "molecular dynamics": [("2h", SMALL_SIMULATION)],
    "molecular dynamics after a heavy stage": [("30m", TRAINS), ("1h", SMALL_SIMULATION)],
    "small kernels that use their memory": [("30m", TRAINS), ("1h", HANGS | {"vram_busy": 0.03})],
    "arithmetic that fits the cache": [("30m", TRAINS), ("1h", HANGS | {"profiled": 1, "fp32": 0.05})],
    "low power from the start, and no memory figure": [("10m", IDLES), ("1h", HANGS | NO_MEMORY_FIGURE)],
    "a pipelined server with a request now and then": [("1m", TRAINS | {"power": 150}), ("24m", HANGS)] * 4,
    "long checkpoints": [("20m", TRAINS), ("25m", HANGS)] * 3,
    "a card with a low limit": [("1h", HANGS | {"power": 45, "power_limit": 70})],
    "a power of zero": [("30m", TRAINS), ("1h", HANGS | {"power": 0})],
    "power that is no longer read": [("30m", TRAINS), ("10m", HANGS), ("1h", HANGS | {"power": None})],
    "use that is no longer read": [("30m", TRAINS), ("10m", HANGS), ("1h", HANGS | {"load": None})],
    "one rank that waits for another's work": [("10m", TRAINS, TRAINS), ("1h", HANGS, TRAINS)],
    "a rank that is unknown": [("10m", TRAINS, TRAINS), ("1h", HANGS, TRAINS | {"load": None})],
}


@pytest.mark.parametrize("stages", LOOK_ALIKES.values(), ids=LOOK_ALIKES)
def test_a_look_alike_is_not_mailed_listed_or_counted(watch, stages):
    world = watch()
    world.play(world.start(*stages[0][1:]), *stages)
    assert (world.hang_mails(), world.hangs(), world.sums().hung_gpu_hours) == ([], [], 0)


@pytest.mark.parametrize("card", [{"power": None}, {"power_limit": None}, {"mig": True}], ids=str)
def test_hung_hours_are_unknown_where_a_hang_would_not_show(watch, card):
    world, state = watch(), HANGS | {name: value for name, value in card.items() if name != "mig"}
    world.start(state).model = "A100 MIG 1g.10gb" if "mig" in card else "A100"
    world.start()  # one without GPUs does not make the sum known
    world.run("45m")
    assert (world.hang_mails(), world.sums().hung_gpu_hours) == ([], None)


def test_a_wait_that_ends_in_work_was_no_hang_and_the_next_is_not_mailed(watch):
    world = watch()
    job = world.start(TRAINS)
    world.play(job, ("30m", TRAINS), ("45m", HANGS), ("15m", TRAINS))
    assert "A server that waits for requests, a long checkpoint" in world.hang_mails()[0].text
    assert ([row.status for row in world.hangs()], world.sums().hung_gpu_hours) == (["recovered"], 0)
    world.play(job, ("1h", HANGS))
    assert (len(world.hang_mails()), world.sums().hung_gpu_hours) == (1, pytest.approx(1))
    job.change(state=State.COMPLETED, ended=world.clock.wall())
    world.run("5m")
    assert ([row.status for row in world.hangs()], world.sums().hung_gpu_hours) == (["recovered"], 0)


def test_the_hours_stay_when_the_node_falls_silent(watch):
    world = watch()
    job = world.start(HANGS)
    world.run("1h")
    job.silent_nodes = {"node1"}
    world.run("30m")
    assert [(row.status, row.hung_gpu_hours) for row in world.hangs()] == [("ended", pytest.approx(1))]


@pytest.mark.parametrize("after", [(HANGS, HANGS), (HANGS, IDLES)], ids=["both hang on", "one process has died"])
def test_a_hang_that_goes_on_after_a_gap_keeps_its_hours(watch, after):
    world = watch()
    job = world.start(TRAINS, TRAINS)
    world.run("30m")
    since = world.clock.wall()
    world.play(job, ("3h", HANGS, HANGS))
    job.silent_nodes = {"node1"}
    world.run("20m")
    job.silent_nodes = set()
    world.play(job, ("1h", *after))
    (row,) = world.hangs()
    assert (row.status, row.started, len(world.hang_mails())) == ("ongoing", since, 1)
    assert row.hung_gpu_hours == pytest.approx(6 + after.count(HANGS), abs=0.2)


def test_a_suspended_job_is_not_hung_now_and_its_hang_goes_on_when_it_resumes(watch):
    world = watch()
    job = world.start(TRAINS)
    world.play(job, ("30m", TRAINS), ("40m", HANGS))
    for state, duration, status in ((State.SUSPENDED, "3h", "ended"), (State.RUNNING, "1h", "ongoing")):
        job.change(state=state, last_suspend=world.clock.wall())
        world.run(duration)
        assert [row.status for row in world.hangs()] == [status]
    last_hour = Period(world.clock.wall() - HOUR, world.clock.wall() + 1)
    assert list_hangs(world.ledger, last_hour, 1, scope=None, ongoing=True).total == 1
    assert world.sums(last_hour).hung_gpu_hours > 0
    assert (world.sums().hung_gpu_hours, len(world.hang_mails())) == (pytest.approx(100 / 60, abs=0.05), 1)


def test_an_owner_with_a_deadline_is_not_told_to_do_nothing(watch):
    world = watch(IDLE_RULE | {"gpus": "any", "over": "20m", "cancel_after": "2h"})
    world.play(world.start(TRAINS, TRAINS), ("30m", TRAINS, TRAINS), ("40m", HANGS, IDLES))
    assert ("warn", "done") in world.actions()
    assert "do nothing" not in world.hang_mails()[0].text
    assert "If you have had a warning about the job, that still stands." in world.hang_mails()[0].text


def test_an_arrays_tasks_share_a_mail(watch):
    world = watch()
    for task in range(5):
        world.start(HANGS, jobid=f"9_{task}", array="9")
    world.run("45m")
    (mail,) = world.hang_mails()
    assert (mail.subject, "Also: 9_3, 9_4." in mail.text) == ("[lab] 5 jobs may be hung", True)


def pause(world, job):
    write_switch(world.state_dir, PauseSwitch(True, world.clock.wall(), "root", until=world.clock.wall() + HOUR))


def protect(world, job):
    now = world.clock.wall()
    with edit_protections(world.state_dir, now) as protections:
        protections.append(Protection(kind="user", name="ana", at=now, until=now + HOUR, by="root", reason="a server"))


def extend(world, job):
    job.change(comment="jobwarden:idle-ok=1h")


@pytest.mark.parametrize("spare", [pause, protect, extend])
def test_the_mail_waits_while_the_job_is_spared(watch, spare):
    world = watch(IDLE_RULE | {"max_extension": "4h"})
    spare(world, world.start(HANGS))
    world.run("55m")
    assert (world.hang_mails(), [row.mailed for row in world.hangs()]) == ([], [False])
    world.run("10m")
    assert len(world.hang_mails()) == 1


def test_the_mail_waits_during_a_hold(watch):
    world = watch()
    others, job = [world.start(TRAINS, user=user) for user in "bbccd"], world.start(TRAINS)
    world.run("30m")
    for other in others:
        world.set(other, IDLES)
    world.play(job, ("45m", HANGS))
    assert (bool(world.ledger.status().hold), len(world.hangs()), world.hang_mails()) == (True, 1, [])
    for other in others:
        world.set(other, TRAINS)
    world.run("20m")
    assert len(world.hang_mails()) == 1


def test_a_mail_that_may_have_arrived_is_not_repeated(watch, server):
    world = watch(email=server.config(timeout="2s"))
    world.start(HANGS)
    server.misbehave("unconfirmed")
    while not server.mails:  # a slow machine may time out earlier, and then tries again
        world.run("1m")
        assert world.minute < 120
    server.misbehave(None)
    world.restart()
    world.run("30m")
    assert len(server.mails) == 1


def test_a_pause_stops_a_mail_that_is_already_queued(watch):
    world = watch()
    job = world.start(HANGS)
    world.run("30m")
    assert (len(world.hangs()), world.hang_mails()) == (1, [])
    pause(world, job)
    world.run("10m")
    assert world.hang_mails() == []


@pytest.mark.parametrize(
    ("rule", "config", "email"),
    [
        ({}, {"mode": "observe"}, {}),
        ({}, {}, {"hangs": False}),
        ({"mode": "observe"}, {}, {}),
        ({"exempt": [{"users": ["ana"]}]}, {}, {}),
        ({"match": {"partitions": ["pilot"]}}, {}, {}),
    ],
)
def test_a_site_that_warns_no_such_job_only_lists_it(watch, server, rule, config, email):
    world = watch(IDLE_RULE | rule, email=server.config(**email), **config)
    world.start(HANGS)
    world.run("40m")
    assert (server.mails, [(row.status, row.mailed) for row in world.hangs()]) == ([], [("ongoing", False)])


@pytest.mark.parametrize(("then", "mails"), [(HANGS, 1), (TRAINS, 0)])
def test_after_an_outage_of_mail_only_what_is_still_true_is_sent(watch, server, then, mails):
    world = watch()
    job = world.start(HANGS)
    server.misbehave("closing")
    world.play(job, ("40m", HANGS), ("2m", then))
    world.restart()
    server.misbehave(None)
    world.run("30m")
    assert (len(world.hang_mails()), world.hangs()[0].mailed) == (mails, bool(mails))


def test_mail_is_healthy_again_once_the_hang_is_told(watch, server):
    world = watch()
    world.start(HANGS)
    server.misbehave("closing")
    world.run("40m")
    assert world.health.failing() == ["mail"]
    server.misbehave(None)
    world.run("20m")
    assert (len(world.hang_mails()), world.health.failing()) == (1, [])


@pytest.mark.parametrize("path", ["agents", "store"])
def test_the_mail_is_on_time_with_the_longest_checkpoint(make_site, server, monkeypatch, path):
    site = make_site(path, mode="warn", email=server.config(timeout="1m"))
    monkeypatch.setattr(recorder, "CHECKPOINTS_A_CYCLE", 0.001)
    state, sample = dict(TRAINS), site.node.gpus._sample

    def with_figures(device):
        plain = sample(device)
        growth = {Signal.GPU_MEMORY_BUSY: state["vram_busy"], Signal.GPU_MEMORY_OBSERVED: 1.0}
        levels = {Signal.GPU_POWER: state["power"], Signal.GPU_POWER_LIMIT: 700, Signal.GPU_MEMORY: 60 * GIB}
        return replace(plain, growth=plain.growth | growth, levels=plain.levels | levels)

    monkeypatch.setattr(site.node.gpus, "_sample", with_figures)
    site.submit(1, gpu=0, load=1.0)
    site.run("10m")
    state |= HANGS
    site.run("29m")
    assert server.mails == []
    site.run("8m")
    (mail,) = server.mails
    assert "at only 110 W of 700 W, and read and wrote next to no memory. Power had earlier reached 600 W." in mail.text
    assert site.report(1).gpus[0].memory_activity == pytest.approx(0.4 * 10 / 45, abs=0.02)
