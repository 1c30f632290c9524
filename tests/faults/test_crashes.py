"""kill -9 at the exact points between intent, mail, scancel and outcome."""

import pytest

from tests.support.site import SlurmSite
from tests.support.site.base import NOTICE, WARNING
from tests.support.site.daemon import PATIENCE

pytestmark = pytest.mark.cluster


def crash(site):
    assert site.evaluator.process.wait(PATIENCE) == -9
    site.mail.on_recipient = site.mail.on_message = None
    return [(action.kind, action.outcome) for action in site.ledger_actions()]


def test_a_crash_at_each_step_loses_no_record():
    with SlurmSite() as site:
        busy, idle = site.submit("ben", load=90), site.submit("ana", load=0)
        site.mail.on_recipient = site.evaluator.kill
        site.start()
        assert crash(site) == [("warn", "intended")]
        assert not site.mail.mails

        site.mail.on_message = lambda mail: site.evaluator.kill()
        site.evaluator.start()
        assert crash(site) == [("warn", "unknown"), ("warn", "intended")]
        assert len(site.mails(idle, WARNING)) == 1

        # It never heard that the mail was accepted, so it warns again.
        history = [("warn", "unknown"), ("warn", "unknown"), ("warn", "done")]
        site.around_scancel("before", "kill -9 $PPID; exit")
        site.evaluator.start()
        assert crash(site) == [*history, ("cancel", "intended")]
        assert site.lab.state(idle) == "RUNNING"

        site.around_scancel("after", "kill -9 $PPID")
        site.evaluator.start()
        assert crash(site) == [*history, ("cancel", "intended")]
        site.lab.wait_for(idle, "CANCELLED")

        site.mail.on_recipient = site.evaluator.kill
        site.evaluator.start()
        assert crash(site) == [*history, ("cancel", "done")]
        assert not site.mails(idle, NOTICE)

        site.evaluator.start()
        site.audit(cancelled=[idle], untouched=[busy])


def test_an_intent_to_cancel_is_not_carried_out_on_a_job_that_woke_up_meanwhile():
    with SlurmSite() as site:
        job = site.submit("ana", load=0)
        site.around_scancel("before", "kill -9 $PPID; exit")
        site.start()
        assert crash(site)[-1] == ("cancel", "intended")
        site.load(job, 90)
        site.agents["node1"].until(lambda: site.agents["node1"].metric("job_gpu_busy_seconds_total"), "the work")
        site.evaluator.start()
        site.wait_for(job, "all_clear")
        site.outwait_deadline()
        site.audit()
