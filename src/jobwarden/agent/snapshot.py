"""All that one scrape shows."""

from msgspec import Struct

from jobwarden.model.readings import Reading, Values
from jobwarden.probes.gpus import Device
from jobwarden.schedulers.node import Grant


class JobSnapshot(Struct, frozen=True, gc=False):
    jobid: str
    grant: Grant | None
    reading: Reading


class Snapshot(Struct, frozen=True):
    cluster: str
    node: str
    jobs: list[JobSnapshot]
    devices: dict[str, Device]
    values: Values  # the node's own
    sources: dict[str, bool]
    ended: dict[str, Reading] = {}  # the last readings of jobs that ended lately, by raw id
