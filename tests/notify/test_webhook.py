import json
import logging
import re
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.loader import convert
from jobwarden.model.action import Action, Kind, Outcome
from jobwarden.model.errors import UsageError
from jobwarden.notify.base import DeliveryError
from jobwarden.notify.notifications import Notifications
from tests.notify.examples import notice
from tests.support.waiting import free_port

SECRET = "T0/B0/hush"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.posts.append((self.path, self.headers["Content-Type"], json.loads(body)))
        while self.server.reply is None and not self.server.over.wait(0.05):
            self.wfile.write(b"H")
        self.wfile.write(self.server.reply or b"")


@pytest.fixture
def chat(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.reply, server.over = [], b"HTTP/1.0 200 OK\r\n\r\nok", threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/{SECRET}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.over.set()
        server.shutdown()


def poster(**webhook):
    return Notifications(convert({"webhook": {"timeout": "1m", **webhook}}, EvaluatorConfig, "test"), "grace")


def test_one_message_for_a_cycle(chat, tmp_path):
    (tmp_path / "url").write_text(chat.url + "\n")
    failed = notice("8", Kind.CANCEL).action
    failed.outcome = Outcome.FAILED
    poster(url_file=str(tmp_path / "url")).post([notice("7").action, failed])
    text = (
        "jobwarden on `grace`\n"
        "Cancellation (failed): job `8` of `ana`, rule `idle-gpu`, use 2%\n"
        "Warning: job `7` of `ana`, rule `idle-gpu`, use 2%"
    )
    assert chat.posts == [(f"/{SECRET}", "application/json", {"text": text})]


def test_a_flood_is_counted_and_hides_no_hold(chat):
    hold = Action(at=0, kind=Kind.HOLD, outcome=Outcome.DONE, detail="all quiet")
    poster(url=chat.url).post([*(notice(f"7_{n}").action for n in range(5000)), hold])
    text = chat.posts[0][2]["text"]
    assert len(text) < 4000
    assert "Hold: `all quiet`" in text
    assert text.endswith(f"Warning: {5000 - text.count('Warning: job'):,} more")


def test_untrusted_text_neither_mentions_nor_links(chat):
    odd = "` @channel <!here> [x](https://x.test) www.x.test &lt;\n# big"
    poster(url=chat.url).post([Action(at=0, kind=Kind.WARN, outcome=Outcome.DONE, jobid=odd, user=odd, detail=odd)])
    text = chat.posts[0][2]["text"]
    assert not re.search(r"[@<>&]|://|\.test", text)
    assert re.sub("`[^`\n]*`", "_", text) == "jobwarden on _\nWarning: job _ of _, _"


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        (b"HTTP/1.0 404 /T0/B0/hush\r\n\r\n", "HTTP 404"),
        (b"HTTP/1.0 302 Found\r\nLocation: /elsewhere\r\n\r\n", "HTTP 302"),
        (b"POST /T0/B0/hush what\r\n", "BadStatusLine"),
        (None, "no answer in 0.5s"),
    ],
)
def test_a_failure_never_shows_the_url(chat, caplog, reply, complaint):
    caplog.set_level(logging.DEBUG)
    chat.reply = reply
    with pytest.raises(DeliveryError, match=complaint) as raised:
        poster(url=chat.url, timeout="1m" if reply else "0.5s").post([notice().action])
    assert SECRET not in "".join(traceback.format_exception(raised.value)) + caplog.text


def test_the_post_goes_through_the_proxy_of_the_environment(chat, monkeypatch):
    url = f"http://127.0.0.1:{free_port()}/{SECRET}"
    monkeypatch.setenv("http_proxy", f"127.0.0.1:{chat.server_port}")
    with pytest.raises(DeliveryError, match="Connection refused"):
        poster(url=url).post([notice().action])
    monkeypatch.setenv("no_proxy", "other.example")
    poster(url=url).post([notice().action])
    assert [path for path, *_ in chat.posts] == [url]


@pytest.mark.parametrize("url", ["chat.example.org/hush", "ftp://chat.example.org/hush", "https://a/ hush"])
def test_a_bad_url_is_refused_and_not_quoted(url):
    with pytest.raises(UsageError, match="https://host/path") as raised:
        poster(url=url)
    assert "hush" not in str(raised.value)
