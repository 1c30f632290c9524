"""Faults at random, overlapping, while jobs of known truth run. `make soak` plays many more, and longer."""

import math
import os
import random
import time
from contextlib import ExitStack

import pytest

from tests.faults import troubles
from tests.support.prometheus import prometheus
from tests.support.site import SlurmSite

pytestmark = pytest.mark.cluster

SEEDS, ROUNDS = (12, 40) if os.environ.get("SOAK") else (2, 6)

# At most one of each group at a time.
GROUPS = [
    [troubles.evaluator_killed],
    [troubles.agent_killed, troubles.agent_killed, troubles.agent_state_lost, troubles.agent_state_damaged],
    [troubles.slurmctld_down, troubles.slurmctld_slow, troubles.slurmctld_nonsense],
    [troubles.mail_down, troubles.mail_slow, troubles.mail_nonsense, troubles.recipient_refused],
    [troubles.clock_ahead, troubles.clock_behind, troubles.driver_hung],
]
PROMETHEUS = [troubles.prometheus_down, troubles.prometheus_slow, troubles.prometheus_nonsense]


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("seed", range(SEEDS))
def test_working_jobs_outlast_a_storm_and_idle_ones_do_not(seed):
    rng, groups, began = random.Random(seed), list(GROUPS), time.monotonic()
    with SlurmSite(prolog=seed % 4 > 1) as site:
        if seed % 2:
            site.serve_metrics(prometheus)
            groups.append([*PROMETHEUS, troubles.prometheus_stuck])
        working = [site.submit("ben", load=load) for load in (90, 30, 12)]
        idle = [site.submit("ana", load=load) for load in (0, 0)]
        site.start(scheduler={"timeout": "5s"}, email=site.mail.config(timeout="3s"))
        site.wait_for_verdict(working[0], status="clear")

        for round_ in range(ROUNDS):
            chosen = [GROUPS[round_ % 2], *rng.sample(groups[2:], rng.randrange(3))]
            with ExitStack() as faults:
                for group in rng.sample(chosen, len(chosen)):
                    faults.enter_context(rng.choice(group)(site))
                    time.sleep(rng.uniform(0, 2))
            time.sleep(rng.choice([rng.uniform(0, 3), rng.uniform(3, 10 if ROUNDS < 10 else 25)]))
            if round_ % 4 == 3 and len(working) + sum(not site.was_cancelled(job) for job in idle) < 7:
                idle.append(site.submit("cy", load=0))

        # A gap ends a warning, and the wait for the next doubles, from two windows of 8 s. One may follow the storm.
        warnings = 2 + int(math.log2((time.monotonic() - began) / 16 + 1))
        # Each of them, and the notice, is repeated if the evaluator dies while it is on its way.
        site.audit(cancelled=idle, untouched=working, most_mails=2 * (warnings + 1))
        assert all(len({mail.subject for mail in site.mails(job)}) <= max(5, warnings + 1) for job in idle)
        assert len(site.cli_json("jobs", "--all")) == len(working + idle)
