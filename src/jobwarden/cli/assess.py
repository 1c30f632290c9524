"""`jobwarden assess`."""

import gc
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
import msgspec
from msgspec.structs import replace
from rich.console import Console

from jobwarden.assess.anonymous import anonymise
from jobwarden.assess.build import Advance, from_store, from_summaries, rules_to_try
from jobwarden.assess.html import render_html
from jobwarden.assess.terminal import print_assessment
from jobwarden.cli.options import config_option
from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.loader import load
from jobwarden.config.telemetry import PrometheusConfig
from jobwarden.evaluator.replay.traced_past import MOST_STEPS, TracedPast
from jobwarden.model.errors import UsageError
from jobwarden.model.period import MOST_PARTS, Period
from jobwarden.model.settings import Duration
from jobwarden.model.units import DAY, MINUTE, parse_since
from jobwarden.telemetry.exporters import EXPORTERS

LONGEST_STEP = 5 * MINUTE
STEPS_A_WINDOW = 6


def _time(text: str) -> float:
    return parse_since(text, time.time())


@click.command("assess")
@click.option("--prometheus", "url", metavar="URL", help="The store. Default: the file's, or else sacct's summaries.")
@config_option
@click.option("--since", type=_time, default="30d", metavar="T", help="Such as 7d or a date. Default: 30d.")
@click.option("--until", type=_time, default="0s", metavar="T", help="Default: now.")
@click.option("--step", type=Duration.parse, metavar="DURATION", help="How often jobs are judged. Default: up to 5m.")
@click.option("--exporter", type=click.Choice(list(EXPORTERS)), help="Default: the one with the longest history.")
@click.option("--cluster", metavar="NAME", help="The `cluster` label, in a store that has several.")
@click.option("--no-sacct", is_flag=True, help="Read the store alone.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE", help="Also write a web page.")
@click.option("--anonymous", is_flag=True, help="Leave out names and job ids.")
def command(
    url: str | None,
    config_path: Path | None,
    since: float,
    until: float,
    step: float | None,
    exporter: str | None,
    cluster: str | None,
    no_sacct: bool,
    as_json: bool,
    html: Path | None,
    anonymous: bool,
) -> None:
    """Show what a cluster wastes and what a policy would free, from the history that it has."""
    config, period = load(config_path, EvaluatorConfig), Period(since, min(until, time.time()))
    if not 1 <= period.until - period.since < (MOST_PARTS - 1) * DAY:
        raise UsageError(f"--since must be in the past, before --until, and under {MOST_PARTS - 1:,} days from it")
    if html and not os.access(html if html.exists() else html.parent, os.W_OK):  # before the long wait
        raise UsageError(f"--html: cannot write {html}")
    gc.set_threshold(100_000)  # samples come by the million, with no cycles among them
    if store := _store(config, url, exporter):
        config = replace(config, scheduler=replace(config.scheduler, cluster=cluster or config.scheduler.cluster))
        rules = rules_to_try(config)
        if step is None:
            step = max(min(LONGEST_STEP, *(rule.over / STEPS_A_WINDOW for rule in rules)), config.interval)
        if not period.until - period.since <= MOST_STEPS * step:
            raise UsageError(f"the period may be at most {MOST_STEPS:,} times --step")
        past = TracedPast(config, store, rules, period, step, use_accounts=not no_sacct)
        with _progress(past.tracer.period, f"Reading {EXPORTERS[past.exporter].title}") as advance:
            found = from_store(config, past, advance, with_names=not anonymous)
    elif no_sacct or exporter or cluster or step is not None:
        raise UsageError("--no-sacct, --exporter, --cluster and --step need --prometheus URL")
    else:
        with _progress(period, "Reading the summaries in sacct") as advance:
            found = from_summaries(config, period, advance)
    if anonymous:
        anonymise(found, own_rules=bool(config.rules))
    if html:
        html.write_text(render_html(found), encoding="utf-8")
    if as_json:
        click.echo(msgspec.json.encode(found))
    else:
        print_assessment(found, Console(highlight=False))


def _store(config: EvaluatorConfig, url: str | None, exporter: str | None) -> PrometheusConfig | None:
    """The file's settings, such as its token, also apply to a URL that is given."""
    store = config.telemetry.prometheus
    if url is not None:
        try:
            store = replace(store, url=url) if store else PrometheusConfig(url=url)
            store.__post_init__()  # older versions of msgspec leave this out of `replace`
        except ValueError as error:
            raise UsageError(f"--prometheus: {str(error).removeprefix('url: ')}") from error
    return replace(store, exporter=exporter) if store and exporter else store


@contextmanager
def _progress(period: Period, label: str) -> Iterator[Advance]:
    with click.progressbar(length=1000, label=label, file=sys.stderr) as bar:

        def advance(reached: float) -> None:
            bar.update(min(round(1000 * (reached - period.since) / (period.until - period.since)), 1000) - bar.pos)

        yield advance
