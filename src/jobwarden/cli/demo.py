"""`jobwarden demo`."""

import signal

import click

from jobwarden.demo.story import play
from jobwarden.model.settings import Address


@click.command("demo")
@click.option("--serve", is_flag=True, help="Keep the web pages up until Ctrl-C.")
@click.option(
    "--listen", type=Address.parse, default="127.0.0.1:9822", metavar="HOST:PORT", help="Where to serve them."
)
def command(serve: bool, listen: Address) -> None:
    """Play the whole loop on a simulated cluster. It needs no root, GPU or scheduler."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up
    play(listen if serve else None)
