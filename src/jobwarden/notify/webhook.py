"""The incoming webhook of Slack or Mattermost. Its URL is a secret, so no message here quotes it."""

import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future

import msgspec

from jobwarden.config.notify import WebhookConfig
from jobwarden.model.action import Action, Kind, Outcome
from jobwarden.model.errors import UsageError
from jobwarden.model.text import printable
from jobwarden.model.units import MIB
from jobwarden.notify.base import DeliveryError, ServerDownError
from jobwarden.notify.deadline import in_background
from jobwarden.system.files import read_secret
from jobwarden.system.http_client import HttpClient, HttpError, HttpReply

LONGEST_TEXT = 3500  # Slack advises 4,000 characters at most

# In the order of the message, so that warnings are the first to be left out.
_WORDS = {
    Kind.HOLD: "Hold",
    Kind.HOLD_END: "End of hold",
    Kind.PAUSE: "Pause",
    Kind.RESUME: "Resume",
    Kind.PROTECT: "Protection",
    Kind.LIFT: "End of protection",
    Kind.HOLD_ARRAY: "Array hold",
    Kind.CANCEL: "Cancellation",
    Kind.REQUEUE_HOLD: "Requeue and hold",
    Kind.SIGNAL: "Signal",
    Kind.EXTENSION: "Extension",
    Kind.ALL_CLEAR: "All-clear",
    Kind.WARN: "Warning",
}
_LOOKALIKES = str.maketrans("@<>&`", "\uff20\u2039\u203a\uff06'")


class Webhook:
    def __init__(self, config: WebhookConfig, cluster: str) -> None:
        self._url = read_secret(config.url_file) if config.url_file else config.url or ""
        if not re.fullmatch(r"https?://(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::[0-9]{1,5})?(?:/[!-~]*)?", self._url):
            raise UsageError("webhook: the URL must have the form https://host/path")
        self._timeout, self._cluster = config.timeout, cluster
        self._http = HttpClient(timeout=config.timeout, largest=MIB, use_proxy=True)
        self._last: Future[HttpReply] | None = None

    def post(self, actions: Sequence[Action]) -> None:
        if self._last and not self._last.done():
            raise ServerDownError("the webhook has not yet answered the last message")
        body = msgspec.json.encode({"text": message(self._cluster, actions)})
        self._last = in_background(lambda: self._http.request(self._url, {"Content-Type": "application/json"}, body))
        try:
            status = self._last.result(self._timeout).status
        except (HttpError, TimeoutError) as error:
            raise ServerDownError(f"the webhook failed: {self._cause(error.__cause__ or error)}") from None
        if not 200 <= status < 300:
            raise DeliveryError(f"the webhook answered HTTP {status}")

    def _cause(self, cause: BaseException) -> str:
        """Quotes nothing of the reply, which may repeat the URL."""
        if isinstance(cause, HttpError):
            return str(cause)
        if isinstance(cause, TimeoutError):
            return f"no answer in {self._timeout}"
        return getattr(cause, "strerror", None) or type(cause).__name__


def message(cluster: str, actions: Sequence[Action]) -> str:
    text = f"jobwarden on {_inert(cluster)}"
    left_out: Counter[str] = Counter()
    for action in sorted(actions, key=lambda action: list(_WORDS).index(action.kind)):
        if left_out or len(text) + len(line := _line(action)) > LONGEST_TEXT:
            left_out[_heading(action)] += 1
        else:
            text += f"\n{line}"
    return text + "".join(f"\n{heading}: {count:,} more" for heading, count in left_out.items())


def _heading(action: Action) -> str:
    return _WORDS[action.kind] + ("" if action.outcome is Outcome.DONE else f" ({action.outcome})")


def _line(action: Action) -> str:
    parts = [f"job {_inert(action.jobid)} of {_inert(action.user or '?')}"] if action.jobid else []
    if verdict := action.verdict:
        parts.append(f"rule {_inert(verdict.rule)}, use {verdict.use_text}")
    if action.detail:
        parts.append(_inert(action.detail))
    return f"{_heading(action)}: {', '.join(parts)}" if parts else _heading(action)


def _inert(text: str) -> str:
    """A code span stops markup. Slack still finds mentions and links in one, so their punctuation is swapped."""
    plain = printable(text, 300).translate(_LOOKALIKES)
    return "`" + re.sub(r":(?=\S)", "\u2236", re.sub(r"\.(?=[^\W\d])", "\u2024", plain)) + "`"
