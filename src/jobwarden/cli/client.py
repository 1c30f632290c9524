"""How the commands find and ask the evaluator."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlencode

import click
import msgspec

from jobwarden.config.web import is_base_url
from jobwarden.model.api import API_HEADER, API_VERSION
from jobwarden.model.errors import JobwardenError, UsageError
from jobwarden.model.text import printable
from jobwarden.model.units import GIB
from jobwarden.system.commands import CommandError
from jobwarden.system.http_client import HttpClient, HttpError, HttpReply
from jobwarden.web import munge

SITE_FILE = Path("/etc/jobwarden/server")
DEFAULT_SERVER = "http://127.0.0.1:9822"
CONNECT_TIMEOUT = 5
LARGEST_REPLY = 2 * GIB

T = TypeVar("T")

server_option = click.option(
    "--server",
    envvar="JOBWARDEN_SERVER",
    metavar="URL",
    help=f"The evaluator. Default: $JOBWARDEN_SERVER, then {SITE_FILE}, then this host.",
)


class UnreachableError(JobwardenError):
    """No evaluator answered, so asking about another job is of no use."""


class NotOnRecordError(JobwardenError):
    """The evaluator has no such job, or none that the caller may see."""


class _Refusal(msgspec.Struct):
    error: str


def job_id(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,20}(?:[_+][0-9]{1,20}|\[[0-9]{1,20}\])?", text):
        raise UsageError(f"{printable(text, 40)!r} is not a job id such as 123, 123_4, 123+1 or 7302[4]")
    return text


def find_server(given: str | None) -> str:
    url, source = given, "--server or JOBWARDEN_SERVER"
    if not url and SITE_FILE.exists():
        lines = (line.partition("#")[0].strip() for line in SITE_FILE.read_text(errors="replace").splitlines())
        url, source = next(filter(None, lines), None), str(SITE_FILE)
    url = url or DEFAULT_SERVER
    if "://" not in url:
        url = f"http://{url}"
    if not is_base_url(url):
        raise UsageError(f"{source}: {printable(url, 80)!r} is not an address such as http://head:9822")
    return url.rstrip("/")


class EvaluatorClient:
    def __init__(self, server: str | None, timeout: float = 120) -> None:
        self.url = find_server(server)
        ca_file = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
        self._http = HttpClient(
            timeout=timeout,
            connect_timeout=CONNECT_TIMEOUT,
            largest=LARGEST_REPLY,
            ca_file=ca_file if self.url.startswith("https:") else None,
        )

    def get(self, route: str, query: Mapping[str, object], kind: type[T]) -> T:
        target = f"/api/v1/{route}?{urlencode({key: value for key, value in query.items() if value is not None})}"
        reply = self._send(target, {})
        if reply.status == 401 and reply.challenge == munge.SCHEME:
            try:
                proof = munge.credential(target)
            except CommandError as error:
                raise JobwardenError(f"the evaluator asks who you are, which takes MUNGE: {error}") from error
            reply = self._send(target, {"Authorization": f"{munge.SCHEME} {proof}"})
        try:
            if reply.status == 200:
                return msgspec.json.decode(reply.body, type=kind)
            message = msgspec.json.decode(reply.body, type=_Refusal).error
        except msgspec.DecodeError as error:
            raise UnreachableError(
                f"{self.url} did not answer as a jobwarden evaluator does (HTTP {reply.status})"
            ) from error
        if reply.status == 404 and message.startswith("The requested URL was not found"):
            raise JobwardenError(f"the evaluator at {self.url} is of an earlier release, which has no `{route}`")
        if reply.status == 400 and (unknown := re.search(r"unknown field (`\w+`)", message)):
            raise JobwardenError(
                f"the evaluator at {self.url} is of an earlier release, which cannot select by {unknown[1]}"
            )
        if reply.status == 404:
            raise NotOnRecordError(message)
        raise UsageError(message) if reply.status == 400 else JobwardenError(message)

    def _send(self, target: str, headers: dict[str, str]) -> HttpReply:
        """Follows no redirect and uses no web proxy, so that a credential goes to the evaluator alone."""
        try:
            return self._http.request(self.url + target, {API_HEADER: API_VERSION} | headers)
        except HttpError as error:
            raise UnreachableError(
                f"cannot reach the evaluator at {self.url}: {error} (--server or JOBWARDEN_SERVER names another)"
            ) from error


def print_json(value: object) -> None:
    click.echo(msgspec.json.encode(value))
