"""What an agent answers to `/metrics?view=readings` and `?view=usage`, in MessagePack.

The two ends may be of different releases: add fields with defaults, and no value to an enum. For that reason an agent
sends only the signals that the request names.
"""

from collections.abc import Iterable

from msgspec import Struct

from jobwarden.model.readings import Reading
from jobwarden.model.usage import NodeUsage

MESSAGEPACK = "application/vnd.msgpack"
MOST_JOBS_ASKED = 200


class ReadingsView(Struct, gc=False):
    cluster: str
    node: str
    readings: dict[str, Reading]  # by raw job id


class AgentUsage(Struct, kw_only=True, gc=False):
    """One run on one node. Times are Unix seconds by that node's clock."""

    key: str  # `RunState.key` when it was last read
    started: float
    first_read: float  # the run's age then; the timelines lack what came before
    step: float
    usage: NodeUsage
    last: Reading
    live: bool = False


class UsageView(Struct, gc=False):
    cluster: str
    node: str
    now: float
    runs: dict[str, list[AgentUsage]]  # by raw job id, oldest first
    evaluators: list[str] = []  # the others that have asked since the one named in the request last did


def readings_query(signals: Iterable[str]) -> str:
    """Without `knows=amd`, AMD jobs read as unproven, since an evaluator with no AMD support would cancel them."""
    return f"view=readings&knows=amd&signals={','.join(signals)}"
