"""`jobwarden protect`, against the evaluator on a fake clock."""

import json

import pytest
from click.testing import CliRunner

from jobwarden.cli import protect as command
from jobwarden.evaluator.pause import PauseSwitch, write_switch
from jobwarden.evaluator.protections import edit_protections
from jobwarden.model.errors import JobwardenError
from jobwarden.policy.protections import Protection
from tests.support.world import IDLE_RULE


@pytest.fixture
def world(make_world, tmp_path, monkeypatch):
    world = make_world(IDLE_RULE | {"max_extension": "20s"})
    config = tmp_path / "evaluator.yaml"
    config.write_text(f"state_dir: {world.state_dir}\nrules: [half edited]\n")
    monkeypatch.setattr(command, "time", type("Clock", (), {"time": world.clock.wall}))
    monkeypatch.setenv("SUDO_USER", "kim")

    def protect(*arguments):
        return CliRunner().invoke(command.command, [*arguments, f"--config={config}"], catch_exceptions=False).output

    world.protect = protect
    return world


FOR_A_WHILE = "--for", "3h", "--reason", "ticket 4711"


@pytest.mark.parametrize("target", ["7_2", "7", "7_[1-3]", "--user=ana", "--user=Ana@example.org", "--account=astro"])
def test_a_protected_job_is_spared_its_owner_is_told_and_the_protection_expires(world, target):
    spared = world.submit(0, jobid="7_2", array="7", account="astro")
    world.submit(0, user="ben")
    world.run("119m")
    assert "covers 1 running job: 7_2" in world.protect(target, *FOR_A_WHILE)
    world.run("179m")
    assert [job for _, job in world.cancelled] == ["2"]
    assert world.mailed("all_clear") == [(120, ["7_2"])]
    assert "ticket 4711" in world.verdict(spared).reason
    world.restart()
    world.run("70m")
    assert world.mailed("warn")[-1] == (299, ["7_2"])
    assert world.cancelled[1][0] >= 359
    (noted,) = (action for action in world.ledger.all_actions() if action.kind == "protect")
    assert (noted.actor, noted.at) == ("kim", world.clock.wall() - 249 * 60)
    assert world.protect() == "Nothing is protected.\n"


@pytest.mark.parametrize("during", ["lookup", "read"])
def test_it_counts_from_the_moment_that_it_is_given(world, during):
    world.submit(0, comment="jobwarden:signal=USR1")
    world.run("100m")

    def give():
        world.protect("1", *FOR_A_WHILE)

    world.hooks["lookup"] = give if during == "lookup" else lambda: world.hooks.update(read=give)
    world.run("1h")
    assert (world.cancelled, world.signals) == ([], [])


@pytest.mark.parametrize("comment", ["", "jobwarden:signal=USR1"])
@pytest.mark.parametrize("how", ["protect", "pause"])
def test_an_admin_can_still_step_in_while_the_job_is_being_told(world, how, comment):
    def step_in():
        if how == "protect":
            world.protect("1", *FOR_A_WHILE)
        else:
            write_switch(world.state_dir, PauseSwitch(True, world.clock.wall(), "root"))

    world.submit(0, comment=comment)
    world.run("100m")
    world.hooks["notify"] = step_in
    world.run("1h")
    assert (world.cancelled, world.signals) == ([], [])
    assert (world.ledger.intended_actions(), world.ledger.health().failing) == ([], [])
    assert "is due to be" in world.notified[-1][1]


def test_a_protection_that_the_evaluator_never_saw_in_force_still_brings_a_new_warning(world):
    world.submit(0)
    world.run("115m")
    world.protect("1", *FOR_A_WHILE)
    world.advance(600)
    assert "warned anew" in world.protect("1", "--lift")
    world.restart()
    world.run("3h")
    (_, (warned, _)), ((cancelled, _),) = world.mailed("warn"), world.cancelled
    assert cancelled >= warned + 60


def test_the_array_of_a_user_who_has_just_been_protected_is_not_held(world):
    world.reload(IDLE_RULE | {"hold_array_after": 1})
    world.submit(0, jobid="7_1", array="7")
    world.hooks["cancelled"] = lambda: world.protect("--user=ana", *FOR_A_WHILE)
    world.run("125m")
    assert (len(world.cancelled), world.held) == (1, [])


def test_it_says_so_while_the_evaluator_is_of_a_release_that_ignores_protections(world):
    world.submit(0)
    world.run("1m")
    as_released = {"cluster": "lab", "scheduler": "slurm", "mode": "enforce", "interval": 60, "at": world.clock.wall()}
    with world.ledger.transaction():
        world.ledger.set_mark("status", as_released)
    with pytest.raises(JobwardenError, match="ignores protections"):
        world.protect("1", *FOR_A_WHILE)
    world.restart()
    world.run("170m")
    assert world.mails == []


def test_it_is_listed_and_lifted_while_the_evaluator_is_down_and_both_reach_the_audit_trail(world):
    world.submit(0)
    world.run("1m")
    world.protect("--user=ana", *FOR_A_WHILE)
    world.protect("1", *FOR_A_WHILE)
    assert [json.loads(line)["name"] for line in world.protect("--list", "--json").splitlines()] == ["ana", "1"]
    assert "Still, user ana is protected" in world.protect("1", "--lift")
    world.protect("--user=ana", "--lift")
    world.run("125m")
    trail = [(action.kind, action.user, action.actor) for action in world.ledger.all_actions()]
    assert trail[:4] == 2 * [("protect", "ana", "kim"), ("lift", "ana", "kim")]
    assert trail[4:] == [("warn", "ana", "jobwarden"), ("cancel", "ana", "jobwarden")]


def test_an_owner_whose_name_is_unknown_may_be_the_protected_user(world):
    world.submit(0, user="4711", owner_unknown=True)
    world.protect("--user=ana", *FOR_A_WHILE)
    world.run("170m")
    assert world.mails == []


def test_protected_jobs_that_go_quiet_begin_no_hold(world):
    jobs = [world.submit(1, user=f"u{number}", account="astro") for number in range(6)]
    world.protect("--account=astro", *FOR_A_WHILE)
    world.run("20m")
    for job in jobs:
        job.loads = [0]
    world.run("20m")
    assert world.ledger.status().hold is None


@pytest.mark.parametrize(
    "content", ["", '[{"kind": "job"', '[{"kind":"job","name":"x","at":1,"until":2,"by":"","reason":""}]']
)
def test_a_file_that_cannot_be_read_stops_enforcement_and_says_so(world, content):
    world.submit(0)
    world.run("100m")
    (world.state_dir / "protections.json").write_text(content)
    world.run("1h")
    assert world.cancelled == []
    assert "protections.json cannot be read" in world.ledger.status().pause
    assert world.ledger.health().failing == ["protections"]
    with pytest.raises(JobwardenError, match="mend it"):
        world.protect("1", *FOR_A_WHILE)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("1",), "how long and why"),
        (("1", "--for=0s", "--reason=x"), "how long and why"),
        (("1", "--user=ana", *FOR_A_WHILE), "name one"),
        (FOR_A_WHILE, "name one"),
        (("train.sh", *FOR_A_WHILE), "train.sh"),
        (("--user=ana,ben", *FOR_A_WHILE), "not one name"),
        (("1", "--lift"), "has no protection"),
    ],
)
def test_what_would_protect_nothing_is_refused(world, arguments, words):
    with pytest.raises(JobwardenError, match=words):
        world.protect(*arguments)


def test_a_misspelt_name_is_pointed_out(world):
    world.submit(0)
    world.run("1m")
    assert "covers none of the jobs" in world.protect("--user=anna", *FOR_A_WHILE)


def test_an_extension_is_recorded_with_who_asked_and_what_was_granted(world):
    job = world.submit(0, comment="jobwarden:idle-ok=8h (by root)")
    world.run("1m")
    job.change(comment=f"{job.job.comment} jobwarden:idle-ok=8h")
    world.run("1m")
    assert [(action.actor, action.detail) for action in world.ledger.all_actions()] == [
        ("root", "root, as the job's comment says, asked for 8h; granted: 20s under idle"),
        ("ana", "the owner asked for 8h; granted: 0s under idle"),
    ]


def test_a_job_under_two_warnings_hears_once_that_it_is_protected(make_world):
    mild = {"name": "mild", "metric": "gpu_utilization", "below": "50%", "over": "30m"}
    world = make_world(mild, IDLE_RULE)
    world.submit(0)
    world.run("70m")
    now = world.clock.wall()
    with edit_protections(world.state_dir, now) as protections:
        protections.append(Protection(kind="job", name="1", at=now, until=now + 3600, by="kim", reason="a ticket"))
    world.run("5m")
    assert [jobs for _, jobs in world.mailed("all_clear")] == [["1"]]
