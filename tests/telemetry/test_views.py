"""The agent's MessagePack views, when they cannot be true or need TLS and a token."""

import math
from contextlib import closing

import msgspec
import pytest
import trustme
from msgspec.structs import replace

from jobwarden.agent.server import MetricsServer
from jobwarden.config.agent import AgentConfig
from jobwarden.config.loader import convert
from jobwarden.config.telemetry import AgentsConfig
from jobwarden.model.agent_views import MESSAGEPACK, AgentUsage, ReadingsView, UsageView
from jobwarden.model.metrics import RECORDED, Signal
from jobwarden.model.readings import GpuReading, Mapping, Reading
from jobwarden.model.usage import NodeUsage, PackedTimeline, Tally
from jobwarden.telemetry.agent_client import AgentClient
from jobwarden.telemetry.base import TelemetryError

GPU = GpuReading("GPU-0", "0", {Signal.GPU_BUSY: 1, Signal.GPU_OBSERVED: 9})
READING = Reading("n1", "e", 10, {Signal.CPU: 5}, (GPU,), Mapping.PROVEN)
NODE = NodeUsage(load=PackedTimeline(), memory=PackedTimeline(), clock=10)
RUN = AgentUsage(key="k", started=1e9, first_read=1, step=1, usage=NODE, last=READING, live=True)


@pytest.fixture
def ask():
    def ask(view, agent=(), **options):
        config = convert({"listen": "127.0.0.1:0", **dict(agent)}, AgentConfig, "test")
        with closing(MetricsServer(config, lambda query: (MESSAGEPACK, msgspec.msgpack.encode(view)))) as server:
            server.start()
            url = f"{'https' if 'ca_file' in options else 'http'}://127.0.0.1:{server.port}/metrics"
            client = AgentClient(convert({"url": url, "timeout": "1m", **options}, AgentsConfig, "test"), "lab", dict)
            return client.usage("n1", ["7"]) if isinstance(view, UsageView) else client.readings("n1", RECORDED)

    return ask


@pytest.mark.parametrize("value", [math.nan, math.inf, -1, 1e300])
def test_a_value_that_cannot_be_true_is_unknown(ask, value):
    odd = replace(READING, gpus=(replace(GPU, values=GPU.values | {Signal.GPU_BUSY: value}),))
    found = ask(ReadingsView("lab", "n1", {"7": odd, "8": replace(READING, clock=value)}))
    assert (list(found), found["7"][0].gpus[0].values) == (["7"], {Signal.GPU_OBSERVED: 9})


def test_an_agent_has_no_say_about_another_node_or_the_age_of_its_reading(ask):
    assert ask(ReadingsView("lab", "n1", {"7": replace(READING, node="n2", age=-100)})) == {"7": [READING]}
    for view in (ReadingsView("lab", "n2", {"7": READING}), UsageView("other", "n1", 1e9, {"7": [RUN]})):
        with pytest.raises(TelemetryError, match="says that it is node"):
            ask(view)


@pytest.mark.parametrize(
    "run",
    [
        replace(RUN, step=0),
        replace(RUN, started=math.nan),
        replace(RUN, usage=replace(NODE, clock=1e200)),
        replace(RUN, usage=replace(NODE, load=PackedTimeline(bytearray(3)))),
        replace(RUN, usage=replace(NODE, tallies={Signal.CPU: Tally(math.inf, 1, 1, 1, 1)})),
        {"key": 1},
    ],
)
def test_usage_that_cannot_be_true_is_refused(ask, run):
    with pytest.raises(TelemetryError):
        ask(UsageView("lab", "n1", 1e9, {"7": [run]}))


@pytest.mark.parametrize("view", [ReadingsView("lab", "n1", {"7": READING}), UsageView("lab", "n1", 1e9, {"7": [RUN]})])
def test_the_views_need_the_agents_tls_and_token(ask, tmp_path, view):
    authority = trustme.CA()
    ca_file, pem, token_file = (str(tmp_path / name) for name in ("ca", "pem", "token"))
    authority.cert_pem.write_to_path(ca_file)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    (tmp_path / "token").write_text("sesame")
    agent = {"tls": {"cert_file": pem, "key_file": pem}, "token_file": token_file}
    assert ask(view, agent, ca_file=ca_file, token_file=token_file)
    with pytest.raises(TelemetryError, match="401"):
        ask(view, agent, ca_file=ca_file)
    with pytest.raises(TelemetryError):
        ask(view, agent, token_file=token_file)
