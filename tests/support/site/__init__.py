"""A whole installation: real agents, evaluator, commands, metrics server and mail server, on a lab's scheduler.

with SlurmSite() as site:
    idle, busy = site.submit("ana", load=0), site.submit("ben", load=90)
    site.start()
    site.wait_for(idle, "cancel")
    site.audit(cancelled=[idle], untouched=[busy])
"""

from tests.support.site.base import CANCEL_AFTER, OVER, RULE
from tests.support.site.lsf import LsfSite
from tests.support.site.slurm import SlurmSite

__all__ = ["CANCEL_AFTER", "OVER", "RULE", "LsfSite", "SlurmSite"]
