"""Real nginx on loopback, with the shipped config: a sign-in, and a path prefix."""

import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.needs import need_program
from tests.support.waiting import until

SHIPPED = Path(__file__).parents[2] / "deploy/nginx/jobwarden.conf"
PASSWORD, SECRET = "open-sesame", "a-secret-of-the-proxy"

_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    {temp_paths}
    server {{
        listen 127.0.0.1:{port};
        {locations}
    }}
}}
"""


def web_settings(directory, port, **more):
    """The evaluator's `web` section for the proxy on `port`."""
    (directory / "proxy.secret").write_text(SECRET)
    proxy = {"secret_file": str(directory / "proxy.secret")}
    return {"url": f"http://127.0.0.1:{port}/jobwarden", "proxy": proxy, "admins": ["ops"], **more}


@contextmanager
def nginx(directory, port, evaluator_port, users):
    directory.mkdir()
    (directory / "passwd").write_text("".join(f"{user}:{{PLAIN}}{PASSWORD}\n" for user in users))
    locations = SHIPPED.read_text().replace("THE-SECRET", SECRET).replace(":9822", f":{evaluator_port}")
    locations = locations.replace("/etc/nginx/jobwarden.passwd", str(directory / "passwd"))
    temp_paths = " ".join(f"{name}_temp_path {name};" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (directory / "nginx.conf").write_text(_CONFIG.format(port=port, locations=locations, temp_paths=temp_paths))
    with subprocess.Popen([need_program("nginx"), "-p", directory, "-c", "nginx.conf", "-e", "stderr"]) as server:

        def listens():
            assert server.poll() is None, "nginx did not start"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            until(listens, "nginx")
            yield
        finally:
            server.terminate()
