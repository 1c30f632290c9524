"""The page that a mail links to, after the real evaluator has played a job's life on a fake clock."""

import re
from collections import defaultdict

import pytest

from jobwarden.evaluator.pause import PauseSwitch, write_switch
from jobwarden.evaluator.protections import edit_protections
from jobwarden.measure.usage import fold
from jobwarden.model.action import Kind
from jobwarden.model.job import State
from jobwarden.model.schedulers import SCHEDULERS
from jobwarden.model.units import HOUR, MINUTE
from jobwarden.model.usage import Usage
from jobwarden.notify.views import job_view
from jobwarden.policy.protections import Protection
from jobwarden.report.totals import totals
from tests.pages.browsing import ZONE, clock, first_screen
from tests.support.world import IDLE_RULE, World

RULE = IDLE_RULE | {"max_extension": "4h"}


class Played(World):
    """Also keeps each job's usage, as the recorder would."""

    def __init__(self, site, rule):
        super().__init__(site.state_dir, rule)
        self.site, self.usages = site, defaultdict(lambda: Usage(step=MINUTE))
        site.server.reload(site.config(**site.settings, rules=[rule]))

    def advance(self, seconds):
        super().advance(seconds)
        for fake in self.jobs:
            if fake.job.state is State.RUNNING:
                fold(self.usages[fake.job.raw_id], fake.job, fake.readings(), self.clock.wall())

    def link(self, fake):
        (record,) = self.ledger.latest_runs(fake.job.raw_id, 1)
        record.usage = self.usages[fake.job.raw_id]
        with self.ledger.transaction():
            self.ledger.save_usage(record, totals(record.job, record.usage), self.clock.wall(), 0)
        return self.site.server.link(fake.job.jobid, record.id)

    def warnings(self):
        notices = [notices[0] for _, kind, _, notices in self.mails if kind is Kind.WARN]
        return [job_view(notice, ZONE, SCHEDULERS["slurm"]) for notice in notices]

    def time_of(self, kind):
        return next(action.at for action in self.ledger.all_actions() if action.kind is kind)

    def stall_until_warned(self, fake):
        fake.loads, fake.cpu_load = [0.0] * len(fake.loads), 0
        for _ in range(120):
            if not self.warnings():
                self.run("1m")
        return self.warnings()[0]


@pytest.fixture
def play(site):
    worlds = []
    yield lambda **rule: worlds.append(Played(site, RULE | rule)) or worlds[-1]
    for world in worlds:
        world.ledger.close()


def drawn_times(plot, selector, since, until):
    """The moments at which a shape begins and ends."""
    box, width = (
        plot.locator(selector).first.evaluate("it => [it.getBBox().x, it.getBBox().width]"),
        plot.bounding_box(),
    )
    return [since + (until - since) * x / width["width"] for x in (box[0], sum(box))]


def test_the_first_screen_of_a_phone_has_the_mails_figures_and_commands(play, visit):
    world = play()
    job = world.submit(0.9, 0.9)
    world.run("8h")
    stopped, mail = world.clock.wall(), world.stall_until_warned(job)
    world.run("10m")
    with visit(world.link(job), screen="phone") as page:
        shown = first_screen(page)
        assert mail.use != "0%"
        assert mail.extend == "jobwarden extend 1 4h"
        for said in (f"{mail.use} in the mail", mail.deadline, mail.extend, mail.why, mail.rule_text):
            assert said in shown
        assert all(f"{gpu.name} at {gpu.use}" in shown for gpu in mail.gpus)
        assert re.search(rf"Idle since\n.*{clock(stopped)} IST", shown)
        assert "Mean GPU use" not in shown
        assert re.search(r"Over the whole run\s+Mean GPU use\s+79%", page.inner_text("main"))


def test_a_job_at_full_use_and_low_power_is_shown_its_watts_and_is_not_called_idle(play, visit):
    world = play(name="low-power", metric="gpu_power", below="150W")
    job = world.submit(40 / 630)
    job.spins = True
    world.run("70m")
    with visit(world.link(job), screen="phone") as page:
        assert re.search(r"GPU power\s+110 W of 700 W in the mail", first_screen(page))
        assert "reaches 150 W" in first_screen(page)
        assert "idle" not in page.inner_text(".alert").lower()
        world.run("1h")
        page.goto(world.link(job))
        assert "Its GPU power stayed under 150 W" in first_screen(page)


def test_a_reminder_is_shown_beside_the_warning(play, visit):
    world = play(remind_before="20m")
    job = world.submit(0.9)
    world.run("2h")
    world.stall_until_warned(job)
    world.run("45m")
    with visit(world.link(job)) as page:
        warning, reminder = world.warnings()
        said = re.findall(r"(\S+) in the (mail|reminder)", page.inner_text(".alert"))
        assert said == [(warning.use, "mail"), (reminder.use, "reminder")]
        assert re.search(r"warning, .*\s*reminder, ", page.inner_text(".legend"))


def test_a_job_is_followed_through_its_signal_its_hold_and_its_release(play, visit):
    world = play(action="requeue_hold")
    job = world.submit(0.9, comment="jobwarden:signal=B:USR1@300")
    world.run("1h")
    mail = world.stall_until_warned(job)
    with visit(world.link(job), screen="phone") as page:
        assert len(mail.notes) == 2
        assert all(said in page.inner_text(".alert") for said in (mail.deadline, *mail.notes))
        while not world.signals:
            world.run("1m")
        page.goto(world.link(job))
        signalled = world.time_of(Kind.SIGNAL)
        assert re.search(rf"from .* {clock(signalled + 5 * MINUTE)}:.*\nIt got the signal", first_screen(page))
        assert "USR1 was sent" in first_screen(page)
        world.run("10m")
        held = world.link(job)
        page.goto(held)
        assert re.search(r"(?s)Requeued and held by jobwarden.*scontrol release 1", first_screen(page))
        plot, run = page.locator(".view .plot").first, (job.job.started, world.time_of(Kind.REQUEUE_HOLD))
        assert drawn_times(plot, ".mark.signal", *run)[0] == pytest.approx(signalled, abs=MINUTE)
        assert "requeue and hold" in page.inner_text(".legend")
        job.requeue(world.clock.wall())
        job.change(state=State.RUNNING)
        world.run("5m")
        page.goto(held)
        assert "Requeued and held" in first_screen(page)
        page.goto(world.link(job))
        assert page.locator(".alert.ended").count() == 0


def test_a_protection_is_shown_with_or_without_an_earlier_warning(play, visit):
    world = play()
    warned, busy = world.submit(0.9), world.submit(0.9)
    world.run("1h")
    world.stall_until_warned(warned)
    now = world.clock.wall()
    with edit_protections(world.state_dir, now) as protections:
        protections.append(Protection(kind="user", name="ana", at=now, until=now + HOUR, by="ops", reason="ticket 7"))
    world.run("5m")
    for job, heading, marks in ((warned, "no longer stands", 1), (busy, "No rule warns or cancels", 0)):
        with visit(world.link(job), screen="phone") as page:
            assert re.search(rf"{heading}.*\nUser ana is protected until .*: ticket 7", first_screen(page))
            assert page.locator(".view .mark.clear").count() == marks


def test_a_job_with_no_gpu_is_told_of_its_cpus(play, visit):
    world = play(metric="cpu_utilization")
    job = world.submit()
    world.run("2h")
    stopped, mail = world.clock.wall(), world.stall_until_warned(job)
    with visit(world.link(job), screen="phone") as page:
        shown = page.inner_text(".alert")
        assert all(said in shown for said in (mail.deadline, f"{mail.use} in the mail", "puts its CPUs to work"))
        assert re.search(rf"Idle since\n.*{clock(stopped)} IST", shown)
        assert "GPU" not in shown


def test_a_cancelled_job_keeps_the_rule_mode_and_evidence_as_they_stood(play, visit):
    world = play()
    job = world.submit(0.06)
    world.run("2h5m")
    world.reload(RULE | {"below": "5%", "over": "3h"}, mode="observe")
    world.run("5m")
    with visit(world.link(job), screen="phone") as page:
        shown, whole = first_screen(page), page.inner_text("main")
        assert f"Cancelled by jobwarden on {clock(world.time_of(Kind.CANCEL), '%a %d %b %Y %H:%M')}" in shown
        for said in ("6% over its last 1h", "under 10% of the time for 1h", "Mode then\nenforce", "node1 GPU 0"):
            assert said in shown
        assert not re.search(r"under 5%|for 3h|observe", whole)


def test_a_deadline_lies_after_a_pause_and_comes_true(play, visit):
    world = play()
    job = world.submit(0.9)
    world.run("1h")
    world.stall_until_warned(job)
    until = world.clock.wall() + 2 * HOUR
    write_switch(world.state_dir, PauseSwitch(True, world.clock.wall(), "ops", "repairs", until))
    world.run("5m")
    with visit(world.link(job), screen="phone") as page:
        heading, shown = page.inner_text(".alert h2"), first_screen(page)
    world.run("4h")
    deadline = next(at for at in range(int(until), int(until) + 2 * HOUR, 60) if clock(at, "%H:%M:%S") in heading)
    assert 0 <= world.time_of(Kind.CANCEL) - deadline <= 3 * MINUTE
    assert "repairs" in shown


def test_suspensions_are_shown_and_move_no_mark(play, visit):
    def suspend(duration):
        began = world.clock.wall()
        job.change(state=State.SUSPENDED, last_suspend=began)
        world.run(duration)
        job.change(state=State.RUNNING, last_suspend=world.clock.wall())
        return [began, world.clock.wall()]

    world = play()
    job = world.submit(0.9)
    world.run("1h")
    first = suspend("100m")
    world.run("1h")
    world.stall_until_warned(job)
    world.run("5m")
    suspend("30m")
    world.run("10m")
    with visit(world.link(job)) as page:
        plot, run = page.locator(".view .plot").first, (job.job.started, world.clock.wall())
        assert drawn_times(plot, ".mark.warn", *run)[0] == pytest.approx(world.time_of(Kind.WARN), abs=2 * MINUTE)
        assert drawn_times(plot, ".suspended", *run) == pytest.approx(first, abs=2 * MINUTE)
        assert re.search(r"Suspended\s+2 times, for 2h10m", page.inner_text(".facts"))


def test_an_old_link_says_what_came_of_the_warning(play, visit):
    world = play()
    job = world.submit(0.9)
    world.run("1h")
    world.stall_until_warned(job)
    job.loads = [0.9]
    world.run("30m")
    with visit(world.link(job), screen="phone") as page:
        assert "no longer stands" in first_screen(page)
        assert "jobwarden extend" not in page.inner_text("main")
        job.change(state=State.COMPLETED)
        world.run("5m")
        page.reload()
        assert "last action: all-clear" in first_screen(page)


def test_a_job_that_is_only_observed_gets_no_alert(play, visit):
    world = play()
    world.reload(mode="observe")
    job = world.submit(0.0)
    world.run("2h10m")
    with visit(world.link(job)) as page:
        assert page.locator(".alert, .mark.warn, .mark.cancel").count() == 0
        assert "cancellation (only observed)" in page.inner_text(".legend")
