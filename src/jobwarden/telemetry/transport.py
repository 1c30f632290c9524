"""Requests to a store or an agent. Anything but a whole reply of status 200 is a TelemetryError."""

from collections.abc import Mapping
from urllib.parse import urlencode

from jobwarden.model.errors import UsageError
from jobwarden.model.text import printable
from jobwarden.system.files import read_secret
from jobwarden.system.http_client import HttpClient, HttpError, HttpReply, basic_authorization
from jobwarden.telemetry.base import TelemetryError

_LONGEST_QUERY_STRING = 4000  # proxies commonly refuse a request line of 8 kB


class TelemetryClient:
    def __init__(
        self,
        *,
        timeout: float,
        largest: int,
        ca_file: str | None,
        secret_file: str | None,
        username: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """The secret is the password of `username`, or else a bearer token."""
        self._secret_file, self._username, self._headers = secret_file, username, dict(headers or {})
        self._authorization()
        self._http = HttpClient(timeout=timeout, largest=largest, ca_file=ca_file)

    def get(self, url: str, query: str = "") -> HttpReply:
        return self._send(url, query)

    def ask(self, url: str, params: Mapping[str, str]) -> HttpReply:
        """Parameters that are too long for the URL go in a POST."""
        query = urlencode(params)
        if len(query) > _LONGEST_QUERY_STRING:
            return self._send(url, form=query.encode())
        return self._send(url, query=query)

    def _send(self, url: str, query: str = "", form: bytes | None = None) -> HttpReply:
        headers = self._headers | ({"Content-Type": "application/x-www-form-urlencoded"} if form else {})
        try:
            reply = self._http.request(f"{url}?{query}" if query else url, headers | self._authorization(), form)
        except (HttpError, UsageError) as error:
            raise TelemetryError(f"{url}: {error}") from error
        if reply.status != 200:
            said = reply.body[:300].decode(errors="replace").strip()
            raise TelemetryError(f"{url}: HTTP {reply.status} {printable(said, 300)}".strip())
        return reply

    def _authorization(self) -> dict[str, str]:
        """Read anew each time, so that a secret can be rotated."""
        if not self._secret_file:
            return {}
        secret = read_secret(self._secret_file)
        if self._username is None:
            return {"Authorization": "Bearer " + secret.encode().decode("latin-1")}
        return {"Authorization": basic_authorization(self._username, secret)}
