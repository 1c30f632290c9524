import pytest

from jobwarden.config.loader import convert
from jobwarden.config.telemetry import TelemetryConfig
from jobwarden.model.errors import UsageError
from jobwarden.telemetry.connect import connect

URL = {"url": "https://127.0.0.1:1"}


@pytest.mark.parametrize(
    ("agents", "url"),
    [
        ({}, "http://n1:9821/metrics"),
        ({"port": "80", "tls": True}, "https://n1:80/metrics"),
        ({"ca_file": "ca.pem"}, "https://n1:9821/metrics"),
        ({"url": "http://{node}-ib:1/{node}"}, "http://n1-ib:1/n1"),
    ],
)
def test_an_agents_address(agents, url):
    assert convert({"agents": agents}, TelemetryConfig, "f").agents.url_of("n1") == url


@pytest.mark.parametrize(
    ("mapping", "complaint"),
    [
        ({"prometheus": {}}, "missing key `url`"),
        ({"prometheus": {"url": "localhost:9090"}}, "such as http://localhost:9090"),
        ({"prometheus": {"url": "http://localhost:ninety"}}, "Port"),
        ({"prometheus": {"url": "http://ana:secret@localhost"}}, "its own file"),
        ({"prometheus": {"url": "http://localhost", "ca_file": "ca.pem"}}, "https://"),
        ({"prometheus": URL | {"username": "ana"}}, "go together"),
        ({"prometheus": URL | {"username": "ana", "password_file": "p", "token_file": "t"}}, "not both"),
        ({"prometheus": URL | {"headers": {"A": "b\r\nC: d"}}}, "one ASCII line"),
        ({"prometheus": URL | {"lookback": "0"}}, "lookback"),
        ({"prometheus": URL | {"token_file": "/nonexistent"}}, "cannot read the secret"),
        ({"prometheus": URL | {"ca_file": __file__}}, "cannot use the CA file"),
        ({"agents": {"url": "http://{host}/metrics"}}, "placeholder"),
        ({"agents": {"port": "0"}}, "port"),
    ],
)
def test_a_bad_section_is_named(mapping, complaint):
    with pytest.raises(UsageError, match=complaint):
        connect(convert(mapping, TelemetryConfig, "f"), "lab")
