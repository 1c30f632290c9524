"""Reads the agent of the node that this job runs on."""

import contextlib
import time

import msgspec

from jobwarden.model.agent_views import MESSAGEPACK, ReadingsView, readings_query
from jobwarden.model.errors import UsageError
from jobwarden.model.metrics import METRICS
from jobwarden.model.readings import Mapping, Reading
from jobwarden.model.units import format_duration
from jobwarden.telemetry.agent_client import LARGEST_PAGE
from jobwarden.telemetry.base import TelemetryError
from jobwarden.telemetry.transport import TelemetryClient

_LONGEST_WAIT_FOR_JOB = 60.0  # the agent may put off its question to the scheduler by 30 s
_QUERY = readings_query(signal for signal, metric in METRICS.items() if metric.scope == "gpu")


class OwnAgent:
    """Raises UsageError if no agent answers."""

    def __init__(self, url: str, jobid: str, *, ca_file: str | None = None, token_file: str | None = None) -> None:
        self._url, self.jobid = f"{url}/metrics", jobid
        self._client = TelemetryClient(timeout=10, largest=LARGEST_PAGE, ca_file=ca_file, secret_file=token_file)
        self.newest: dict[str, Reading] = {}  # of each job on the node, by raw id
        self.history: list[Reading] = []  # of this job
        try:
            self._read()
        except TelemetryError as error:
            raise UsageError(
                f"cannot read this node's agent: {error}. Start it, or see --agent, --token-file and --ca-file"
            ) from error

    @property
    def clock(self) -> float:
        """This job's, when it was last read."""
        return self.history[-1].clock

    def wait_for_job(self) -> Reading:
        """Gives the agent time to find the job and its GPUs. The history begins with the reading that is returned."""
        give_up = time.monotonic() + _LONGEST_WAIT_FOR_JOB
        while time.monotonic() < give_up and not (self.history and _is_mapped(self.history[-1])):
            time.sleep(1)
            self.refresh()
        if not self.history:
            raise UsageError(
                f"the agent at {self._url} did not find job {self.jobid} in {format_duration(_LONGEST_WAIT_FOR_JOB)}. "
                "Run `jobwarden doctor` on this node"
            )
        del self.history[:-1]
        return self.history[0]

    def refresh(self) -> None:
        """An agent that stops answering shows as time that was not observed."""
        with contextlib.suppress(TelemetryError):
            self._read()

    def _read(self) -> None:
        reply = self._client.get(self._url, _QUERY)
        if reply.content_type != MESSAGEPACK:
            raise TelemetryError(f"{self._url} is not an agent, or is one of an earlier release")
        try:
            self.newest = msgspec.msgpack.decode(reply.body, type=ReadingsView).readings
        except msgspec.DecodeError as error:
            raise TelemetryError(f"{self._url} did not answer as an agent does") from error
        if own := self.newest.get(self.jobid):
            self.history.append(own)


def _is_mapped(reading: Reading) -> bool:
    return bool(reading.gpus) or reading.mapping is not Mapping.UNPROVEN
