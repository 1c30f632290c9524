"""`make test-vm`: the bundle, the role and the whole loop under the shipped units, on Slurm 26.05 with cgroup v2.

The tests are steps of one story, and run in order. The file's name keeps plain pytest from collecting it.
"""

import json
import re
from statistics import fmean

import pytest

from tests.support.waiting import until
from tests.vm.cluster import RULE, Site
from tests.vm.guest import ROOT, booted

AGENT, EVALUATOR = "jobwarden-agent.service", "jobwarden-evaluator.service"
CONFIG = "/etc/jobwarden/evaluator.yaml"
SCRAPE = r"""
    exec 3<>/dev/tcp/127.0.0.1/9821
    printf 'GET /metrics HTTP/1.0\r\nAuthorization: Bearer open-sesame\r\n\r\n' >&3
    cat <&3
"""


@pytest.fixture(scope="module")
def guest():
    with booted(ROOT / "build/vm") as guest:
        yield guest
        guest.run("journalctl --no-pager >/mnt/journal.log")


@pytest.fixture(scope="module")
def site(guest):
    site = Site(guest)
    site.prepare()
    site.build_bundle()
    return site


def changes(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return int(re.search(r"node1 +: ok=\d+ +changed=(\d+)", result.stdout)[1])


def logged(guest, unit, text):
    guest.until(f"journalctl -u {unit} | grep -F '{text}'")


def play_the_policy(site):
    """An idle job and an idle task, whose raw id is its array's, beside two that work."""
    guest = site.guest
    site.leave_idle(*site.states())  # first, since work on a GPU with no job puts off the judging of new jobs
    guest.run("scancel --partition=gpu")
    guest.until('[ -z "$(squeue -h)" ]')
    idle, busy, array = site.submit("ana"), site.submit("ben"), site.submit("ben", "--array=1-2")
    idle_task, busy_task = f"{array}_2", f"{array}_1"
    guest.until('[ "$(squeue -h -r -t running | wc -l)" = 4 ]')
    assert guest.run(f"squeue -h -j {idle_task} -o %A") == array
    guest.until("[ $(ls -d /sys/fs/cgroup/system.slice/*slurmstepd.scope/s?????????????/ | wc -l) = 4 ]")

    earlier = {user: len(site.subjects(user)) for user in ("ana", "ben")}
    site.leave_idle(idle, idle_task)
    cards = {job: site.card_of(job) for job in (idle, idle_task)}
    guest.until('[ "$(squeue -h -r | wc -l)" -le 2 ]')
    states = site.states()
    assert [states[job] for job in (idle, idle_task, busy, busy_task)] == ["CANCELLED"] * 2 + ["RUNNING"] * 2

    def subjects(user):
        return site.subjects(user)[earlier[user] :]

    for user, job in (("ana", idle), ("ben", idle_task)):
        warning, notice = until(lambda user=user: subjects(user)[1:] and subjects(user), "two mails", 300)
        print(f"\nto {user}: {warning}\nto {user}: {notice}")
        assert job in warning and job in notice and "cancelled" in notice
        report = json.loads(guest.run(f"as {user} jobwarden report --json {job}"))
        assert [gpu["gpu"] for gpu in report["gpus"]] == [cards[job]]
    (gpu,) = json.loads(guest.run(f"as ben jobwarden report --json {busy}"))["gpus"]
    later_half = [use for use in gpu["timeline"][len(gpu["timeline"]) // 2 :] if use is not None]  # it began idle
    assert fmean(later_half) == pytest.approx(0.9, 0.03)
    print(guest.run(f"as ana jobwarden report {idle}"))


def test_the_role_starts_the_services(guest, site):
    assert changes(site.apply()) > 0
    for unit, user in ((AGENT, "jobwarden-agent"), (EVALUATOR, "jobwarden")):
        assert guest.run(f"systemctl is-active {unit}; systemctl is-enabled {unit}").split() == ["active", "enabled"]
        assert guest.run(f"stat -c %U /proc/{guest.show(unit, 'MainPID')}") == user
        print("\n" + guest.run(f"systemd-analyze security --no-pager {unit} | tail -n 1"))
    assert guest.attempt("as ana cat /etc/jobwarden/agent.token").returncode == 1


def test_a_second_apply_changes_nothing(guest, site):
    started = [guest.show(unit, "InvocationID") for unit in (AGENT, EVALUATOR)]
    assert changes(site.apply()) == 0
    assert [guest.show(unit, "InvocationID") for unit in (AGENT, EVALUATOR)] == started


def test_doctor_names_the_missing_right_to_cancel(guest):
    guest.run(f"sed 's/^mode: observe/mode: enforce/' {CONFIG} >/etc/jobwarden/trial.yaml")
    result = guest.attempt("as jobwarden jobwarden doctor --config /etc/jobwarden/trial.yaml")
    assert result.returncode == 1
    assert "jobwarden may not cancel" in result.stdout


def test_the_role_moves_the_evaluator_to_slurm_user(guest, site):
    agent = guest.show(AGENT, "InvocationID")
    assert changes(site.apply("slurm", mode="enforce")) > 0
    assert guest.run(f"stat -c %U /proc/{guest.show(EVALUATOR, 'MainPID')}") == "slurm"
    assert guest.show(AGENT, "InvocationID") == agent


def test_idle_jobs_are_cancelled_without_the_prolog(guest, site):
    play_the_policy(site)
    guest.run("[ ! -e /run/jobwarden-prolog ]")


def test_idle_jobs_are_cancelled_with_the_prolog(guest, site):
    guest.run("""
        printf '%s\n' 'Prolog=/etc/slurm/prolog.d/*' 'Epilog=/etc/slurm/epilog.d/*' >>/etc/slurm/slurm.conf
        systemctl restart slurmctld slurmd
    """)
    play_the_policy(site)
    assert sorted(guest.run("ls /run/jobwarden-prolog").split()) == sorted(guest.run("squeue -h -r -o %A").split())


def test_doctor_passes(guest):
    print("\n" + guest.run(f"as slurm jobwarden doctor --config {CONFIG}"))
    print("\n" + guest.run("as jobwarden-agent jobwarden doctor --config /etc/jobwarden/agent.yaml"))


def test_the_agent_keeps_its_counters_over_a_restart(guest):
    def observed():
        series = re.findall(r"^jobwarden_job_gpu_observed_seconds_total(\S+) (\S+)", guest.run(SCRAPE), re.MULTILINE)
        return {labels: float(value) for labels, value in series}

    before = observed()
    guest.run(f"systemctl restart {AGENT}")
    after = until(lambda: len(now := observed()) == 2 and now, "both jobs", 300)
    assert after.keys() == before.keys()
    assert all(after[labels] >= before[labels] > 30 for labels in before)


def test_no_user_can_take_the_port_of_a_stopped_agent(guest):
    (guest.directory / "bind.py").write_text("""
import socket
for family, host in (socket.AF_INET, ""), (socket.AF_INET, "127.0.0.2"), (socket.AF_INET6, "::"):
    with socket.socket(family) as port:
        port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        try:
            port.bind((host, 9821))
            print("bound")
        except OSError:
            print("refused")
""")
    bind = "as ana python3 - </mnt/bind.py"
    guest.run(f"systemctl stop {EVALUATOR}; systemctl stop {AGENT}")  # a scrape would start the agent again
    assert guest.run(bind).split() == ["refused"] * 3
    assert guest.show(AGENT, "ActiveState") == "inactive"
    guest.run("systemctl stop jobwarden-agent.socket")
    assert guest.run(bind).split() == ["bound"] * 3
    guest.run(f"systemctl start {AGENT} {EVALUATOR}")


def test_reload_takes_a_good_file_and_refuses_a_bad_one(guest):
    started = [guest.show(unit, "InvocationID") for unit in (AGENT, EVALUATOR)]
    guest.run(f"cp {CONFIG} /root/good.yaml; echo 'nonsense: 1' >>{CONFIG}; systemctl reload {EVALUATOR}")
    logged(guest, EVALUATOR, "the old config stays in force")
    guest.run(f"sed 's/^mode: enforce/mode: warn/' /root/good.yaml >{CONFIG}; systemctl reload {EVALUATOR}")
    logged(guest, EVALUATOR, f"reloaded: warn mode, rules: {RULE['name']}")

    for token, status in (("another", 401), ("open-sesame", 200)):
        guest.run(f"echo {token} >/etc/jobwarden/agent.token; systemctl reload {AGENT}")
        guest.until(f"({SCRAPE}) | grep -a 'HTTP/1.. {status}'")
    assert [guest.show(unit, "InvocationID") for unit in (AGENT, EVALUATOR)] == started


def test_root_can_pause_and_resume(guest):
    metrics = r"exec 3<>/dev/tcp/127.0.0.1/9822; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; cat <&3"
    for command, paused in (("pause", 1), ("resume", 0)):
        guest.run(f"jobwarden {command} --config {CONFIG}")
        guest.until(f"({metrics}) | grep -E '^jobwarden_evaluator_paused.* {paused}(.0)?$'")


def test_the_documented_backup_holds_the_actions(guest):
    manual = (ROOT / "docs/deployment.md").read_text()
    backup = re.search(r"## Back up.*?```sh\n(.*?)```", manual, re.DOTALL)[1]
    guest.run(backup)
    guest.run("mkdir /root/restored; cp /var/backups/jobwarden/ledger.sqlite /root/restored")
    guest.run(f"sed '$a state_dir: /root/restored' {CONFIG} >/root/restored.yaml")
    replayed = guest.run("jobwarden replay --config /root/restored.yaml --json").splitlines()
    assert [json.loads(line)["action"] for line in replayed] == ["cancel"] * 4


def test_the_watchdog_restarts_a_frozen_agent(guest):
    for unit in (AGENT, EVALUATOR):
        assert guest.show(unit, "NRestarts") == "0"
        fed = guest.show(unit, "WatchdogTimestampMonotonic")
        guest.until(f"[ $(systemctl show --value --property=WatchdogTimestampMonotonic {unit}) -gt {fed} ]")
    guest.run(f"kill -STOP {guest.show(AGENT, 'MainPID')}")
    logged(guest, AGENT, "Watchdog timeout")
    guest.until(f"[ $(systemctl show --value --property=NRestarts {AGENT}) = 1 ] && systemctl is-active {AGENT}")
    assert "jobwarden_job_gpu_busy_seconds_total" in guest.run(SCRAPE)
    assert guest.run("squeue -h -r -o %T").split() == ["RUNNING"] * 2
