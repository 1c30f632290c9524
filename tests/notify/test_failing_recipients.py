"""The real cycle and a real mail server: whoever's mail fails or stalls, the others' goes out."""

import threading
import time

import pytest
from msgspec.structs import replace

from jobwarden.evaluator.pause import PauseSwitch, write_switch
from jobwarden.ledger.outbox import Queued, enqueue
from jobwarden.ledger.writer import Ledger
from jobwarden.model.action import Action, Kind, Outcome
from jobwarden.notify.notifications import Notifications
from tests.support.world import IDLE_RULE, World

RULE = IDLE_RULE | {"over": "10m", "cancel_after": "10m"}
SEVENTY = [f"user{n}" for n in range(70)]


class MailingWorld(World):
    def _wiring(self):
        wiring = super()._wiring()
        return replace(wiring, notifier=Notifications(wiring.config, "lab"))


@pytest.fixture
def start(server, tmp_path):
    """Each owner has an idle job, whose warning is due in the next cycle."""
    worlds = []

    def start(owners, over=10, **email):
        world = MailingWorld(tmp_path, RULE | {"over": f"{over}m"}, email=server.config(**email))
        worlds.append(world)
        for owner in owners:
            world.submit(0, user=owner)
        world.run(f"{over - 1}m")
        assert not server.connections
        return world

    yield start
    for world in worlds:
        world.ledger.close()


def addresses(users):
    return [f"{user}@example.org" for user in users]


def warnings(world, outcome="done"):
    return [action.user for action in world.ledger.actions_where("kind = 'warn' AND outcome = ?", [outcome])]


def spend_real_time(world, speed):
    """The cycle's clock runs on while it waits, `speed` times as fast as the real one."""
    began, frozen = time.monotonic(), world.clock.monotonic
    world.clock.monotonic = lambda: frozen() + speed * (time.monotonic() - began)


@pytest.mark.parametrize("stage", ["RCPT", "DATA", "body"])
@pytest.mark.parametrize("how", ["421", "451", "550", "drop", "stall"])
def test_a_healthy_owner_is_warned_in_the_cycle_that_is_due(start, server, how, stage):
    failing = SEVENTY if (how, stage) == ("421", "RCPT") else SEVENTY[:6]
    server.fail(addresses(failing), how, stage)
    world = start([*failing, "zoe"], **{"timeout": "2s"} if how == "stall" else {})
    world.run("1m")
    assert [mail.recipients for mail in server.mails] == [["zoe@example.org"]]
    assert (warnings(world), warnings(world, "failed")) == (["zoe"], failing)


@pytest.mark.parametrize("stalling", ["server", "address_command"])
def test_seventy_stalls_cost_a_bounded_time_and_few_cycles(start, server, stalling):
    lookup = ["sh", "-c", 'case "$1" in user*) exec sleep 99;; esac; echo "$1@example.org"', "lookup"]
    server.fail(addresses(SEVENTY), "stall")
    email = {} if stalling == "server" else {"domain": None, "address_command": lookup}
    world = start([*SEVENTY, "zoe"], timeout="2s", **email)
    spend_real_time(world, 5)  # so the timeout stands for the default
    world.run("1m")
    assert 0 < len(warnings(world, "failed")) < 70
    for _ in range(3):
        if not warnings(world):
            world.run("1m")
    assert (warnings(world), warnings(world, "intended")) == (["zoe"], [])


def test_owners_who_keep_failing_come_last_and_are_tried_ten_a_cycle(start, server):
    server.fail(addresses(SEVENTY))
    world = start(SEVENTY)
    world.run("3m")
    world.submit(0, user="zoe")
    before = server.connections
    world.run("11m")
    assert warnings(world) == ["zoe"]
    assert server.connections - before <= 11 * 11 + 1
    assert world.cancelled == []


@pytest.mark.parametrize("fault", ["closing", "defer_sender", "nonsense", "hang"])
def test_a_server_that_is_down_gets_one_connection_a_cycle_and_owners_no_long_wait(start, server, fault):
    owners, minutes = SEVENTY[:3], 3 if fault == "hang" else 40
    server.misbehave(fault)
    # A mail that takes a fifth of the timeout to write counts as stalled, and a second one is begun.
    world = start(owners, over=60, timeout="3s" if fault == "hang" else "1m")
    world.run(f"{minutes}m")
    assert (server.connections, server.most_open <= 2) == (minutes, True)
    server.misbehave(None)
    world.run("1m")
    assert sorted(warnings(world)) == owners


def test_a_server_that_deferred_everyone_is_tried_again_within_five_minutes(start, server):
    server.fail(addresses(["ana"]), "451")
    world = start(["ana"], over=60)
    world.run("70m")
    server.fail([])
    world.run("5m")
    assert warnings(world) == ["ana"]


def test_a_warning_that_may_have_arrived_is_repeated_ever_more_rarely(start, server):
    server.misbehave("unconfirmed")
    world = start(["ana"], over=60)
    world.run("2h")
    assert (len(server.mails), world.cancelled) == (7, [])


def test_ordinary_mail_takes_one_connection(start, server):
    world = start(SEVENTY[:20])
    world.run("1m")
    assert (len(warnings(world)), server.most_open) == (20, 1)


def test_a_server_that_is_slow_to_greet_is_not_crowded(start, server):
    server.greeting_delay = 0.9
    world = start(SEVENTY[:4], timeout="3s")
    world.run("1m")
    assert (len(warnings(world)), server.most_open <= 2) == (4, True)


def test_a_limit_on_connections_costs_nobody_a_warning(start, server):
    server.limit = 2
    server.fail(addresses(SEVENTY[:2]), "stall")
    world = start([*SEVENTY[:2], "yan", "zoe"], timeout="2s")
    world.run("1m")
    assert (warnings(world), 0 < server.turned_away <= 2) == (["yan", "zoe"], True)


def test_a_pause_stops_the_warnings_that_have_not_begun(start, server, monkeypatch):
    world, accept = start(["ana", "ben", "cai"]), server.handle_DATA

    async def pause_and_accept(*arguments):
        write_switch(world.state_dir, PauseSwitch(True, world.clock.wall(), "root"))
        return await accept(*arguments)

    monkeypatch.setattr(server, "handle_DATA", pause_and_accept)
    world.run("1m")
    assert (world.actions(), len(server.mails)) == ([("warn", "done")], 1)


def test_a_full_disk_loses_the_outcome_of_no_mail_on_its_way(start, server, monkeypatch):
    server.fail(addresses(["ana"]), "stall")
    world, save, threads = start(["ana", "ben", "cai"], timeout="2s"), Ledger.save_verdicts, set()

    def fill_the_disk(ledger, record):
        threads.add(threading.current_thread())
        if server.mails:
            ledger.db.execute("PRAGMA query_only = ON")
        save(ledger, record)

    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "save_verdicts", fill_the_disk)
        world.run("1m")
    world.ledger.db.execute("PRAGMA query_only = OFF")
    server.fail([])
    world.run("2m")
    assert (sorted(warnings(world)), warnings(world, "failed")) == (["ana", "ben", "cai"], ["ana"])
    assert (len(server.mails), threads) == (3, {threading.current_thread()})


def owe_the_admins(world, kind):
    with world.ledger.transaction():
        world.ledger.save_action(action := Action(at=0, kind=kind, outcome=Outcome.DONE, detail=f"<{kind}>"), 1e9)
        enqueue(world.ledger, [Queued(kind, 0, action_id=action.id)])


@pytest.mark.parametrize("how", ["421", "drop", "stall"])
def test_notices_and_the_admins_mail_pass_those_that_fail(start, server, how):
    failing = SEVENTY[:6]
    world = start([*failing, "zoe"], timeout="2s")
    world.run("2m")
    server.fail(addresses(failing), how)
    for job in world.jobs:
        job.loads = [1]
    while not world.ledger.actions_where("kind = 'all_clear'"):
        assert world.minute < 30
        world.run("1m")
    assert [mail.recipients for mail in server.mails[7:]] == [["zoe@example.org"]]
    owe_the_admins(world, Kind.HOLD)
    world.run("1m")
    assert len(server.mails_to("ops@example.org")) == 1
    server.fail([])
    world.run("5m")
    assert len(server.mails) == 15


def test_a_hold_is_not_announced_after_its_end(start, server):
    world = start([])
    server.misbehave("closing")
    owe_the_admins(world, Kind.HOLD)
    world.run("10m")
    server.misbehave(None)
    owe_the_admins(world, Kind.HOLD_END)
    world.run("1m")
    assert ["<hold>" in mail.text for mail in server.mails] == [True, False]


def test_an_owner_from_a_windows_domain_is_warned(start, server):
    lookup = ["sh", "-c", r'[ "$1" = "CAMPUS\\cai" ] && echo cai@example.org', "lookup"]
    world = start([r"CAMPUS\cai"], domain=None, address_command=lookup)
    world.run("1m")
    assert (warnings(world), len(server.mails_to("cai@example.org"))) == ([r"CAMPUS\cai"], 1)
