"""The evaluator's HTTP side. It reads the ledger and changes nothing."""

import logging
import socket
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, Self
from wsgiref.types import StartResponse, WSGIEnvironment

from waitress import wasyncore
from waitress.server import create_server

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.ledger.records import RunRecord
from jobwarden.model.errors import UsageError
from jobwarden.system.network import listen_on
from jobwarden.web.app import create_app
from jobwarden.web.links import job_path
from jobwarden.web.site import Site

LARGEST_HEAD = 32 * 1024  # the request line and headers; a sign-in proxy's cookies can be large
LARGEST_BODY = 1024  # no route reads one
MOST_CONNECTIONS = 200
IDLE_TIMEOUT = 30
THREADS = 4


class WebServer:
    """Serves from threads of its own while it is entered."""

    def __init__(self, config: EvaluatorConfig, metrics: Callable[[], bytes], *, made_up: bool = False) -> None:
        """If the jobs are `made_up`, as the demo's are, anyone may see the admins' pages."""
        self._site, self._made_up = Site.load(config), made_up
        self._app = create_app(metrics)
        self.refresh: Callable[[list[RunRecord]], list[RunRecord]] = list  # brings runs' usage up to date
        self._channels: dict[int, Any] = {}
        self._stopping = threading.Event()
        self.port = config.listen.port  # once entered, the real one, also when 0 was asked for

    def __enter__(self) -> Self:
        listener = listen_on(self._site.config.listen)
        self.port = listener.getsockname()[1]
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns of every request that has to wait
        self._server: Any = create_server(
            self._answer,
            map=self._channels,
            sockets=[listener],
            threads=THREADS,
            ident="jobwarden",
            max_request_header_size=LARGEST_HEAD,
            max_request_body_size=LARGEST_BODY,
            connection_limit=MOST_CONNECTIONS + 3,  # it counts two sockets of its own, and a newcomer must fit
            channel_timeout=IDLE_TIMEOUT,
        )
        self._thread = threading.Thread(target=self._serve, name="web", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._server.pull_trigger()
        self._thread.join()
        self._server.task_dispatcher.shutdown()
        wasyncore.close_all(self._channels)

    def reload(self, config: EvaluatorConfig) -> None:
        for key in ("listen", "state_dir"):
            if getattr(config, key) != getattr(self._site.config, key):
                raise UsageError(f"{key}: a change needs a restart")
        self._site = Site.load(config)

    @property
    def url(self) -> str:
        """Where a browser finds the overview, without the last slash."""
        config = self._site.config
        if config.web.url:
            return config.web.url.rstrip("/")
        host = socket.gethostname() if config.listen.host in ("0.0.0.0", "::") else config.listen.host
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"

    def link(self, jobid: str, run_id: int) -> str | None:
        """The page of one run, for a mail to its owner."""
        site, url = self._site, f"{self.url}/{job_path(jobid, run_id)}"
        if site.signer is None:
            return url
        return f"{url}&token={site.signer.token(jobid, run_id, int(time.time() + site.config.web.link_lifetime))}"

    def _serve(self) -> None:
        while not self._stopping.is_set():
            # With poll, since select fails once the process has over 1,024 files open.
            wasyncore.loop(timeout=1, use_poll=True, map=self._channels, count=1)
            self._make_room()

    def _make_room(self) -> None:
        """Past the limit, closes the connection that has kept us waiting longest, so that a new one never waits."""
        if len(self._server.active_channels) > MOST_CONNECTIONS:
            *earlier, _newcomer = self._server.active_channels.values()
            if waiting := [channel for channel in earlier if not channel.requests]:
                min(waiting, key=_waited_for_since).handle_close()

    def _answer(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        """Takes off the path prefix, if a proxy has not."""
        site = environ["jobwarden.site"] = self._site
        environ["jobwarden.refresh"], environ["jobwarden.made_up"] = self.refresh, self._made_up
        prefix, path = site.config.web.prefix, environ["PATH_INFO"]
        if prefix and path == prefix:
            start_response("308 Permanent Redirect", [("Location", f"{prefix}/"), ("Content-Length", "0")])
            return []
        if path.startswith(f"{prefix}/"):
            environ["PATH_INFO"] = path.removeprefix(prefix)
        return self._app(environ, start_response)


def _waited_for_since(channel: Any) -> float:
    """Taking in an answer counts as progress. Sending a request byte by byte does not."""
    return float(channel.last_activity if channel.total_outbufs_len else channel.creation_time)
