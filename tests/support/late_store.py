"""Stands between an agent and Prometheus, as remote write does: samples arrive late, with their true timestamps."""

import threading
import time
import urllib.request
from collections import deque
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def delayed(agent, port, seconds):
    """Serves the page of the agent at HOST:PORT as it was so many seconds ago. Yields the address to scrape."""
    pages, stopping = deque(maxlen=1000), threading.Event()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def record():
        while not stopping.wait(0.5):
            with suppress(OSError), opener.open(f"http://{agent}/metrics", timeout=10) as reply:
                lines, now = reply.read().decode().splitlines(), time.time()
                pages.append((now, "".join(f"{line} {now * 1000:.0f}\n" for line in lines if line[:1] != "#")))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            old = [page for taken, page in list(pages) if taken <= time.time() - seconds]
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            self.wfile.write("".join(old[-1:]).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        for work in (record, server.serve_forever):
            threading.Thread(target=work, daemon=True).start()
        try:
            yield f"127.0.0.1:{port}"
        finally:
            stopping.set()
            server.shutdown()
