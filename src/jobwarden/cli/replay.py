"""`jobwarden replay`."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import pairwise, product
from pathlib import Path
from statistics import median
from typing import Any

import click
import msgspec
from msgspec.structs import replace
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from jobwarden.cli.options import evaluator_config_option, json_option
from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.loader import load
from jobwarden.evaluator.past import from_ledger, from_prometheus
from jobwarden.evaluator.replay import PastCycle, Replay
from jobwarden.ledger.database import FILE_NAME
from jobwarden.ledger.reader import Reader, read_ledger
from jobwarden.model.errors import JobwardenError, UsageError
from jobwarden.model.rule import Rule
from jobwarden.model.settings import Duration, Percent
from jobwarden.model.text import counted, printable
from jobwarden.model.units import format_duration, format_time, parse_since
from jobwarden.schedulers.connect import connect
from jobwarden.telemetry.history import history

MOST_VARIANTS = 100
MOST_STEPS = 1_000_000


class Past(msgspec.Struct):
    source: str
    start: float
    step: float
    count: int
    cycles: Iterator[PastCycle]


def _each(parse: Callable[[str], float]) -> Callable[[str], list[float]]:
    def parse_list(text: str) -> list[float]:
        values = [parse(part) for part in text.split(",")]
        if not all(values):
            raise ValueError("each must be above zero")
        return values

    return parse_list


@click.command("replay")
@evaluator_config_option
@click.option("--since", type=lambda text: parse_since(text, time.time()), metavar="T", help="Such as 7d or a date.")
@click.option("--source", type=click.Choice(["ledger", "prometheus"]), help="Default: whichever reaches back to T.")
@click.option("--step", type=Duration.parse, metavar="DURATION", help="Prometheus's resolution. Default: `interval`.")
@click.option("--below", type=_each(Percent.parse), metavar="LIST", help="Sweep thresholds, such as 5%,10%.")
@click.option("--over", type=_each(Duration.parse), metavar="LIST", help="Sweep windows, such as 30m,1h.")
@json_option
def command(
    config_path: Path,
    since: float | None,
    source: str | None,
    step: float | None,
    below: list[Percent] | None,
    over: list[Duration] | None,
    as_json: bool,
) -> None:
    """Show what a policy would have done to past jobs. It acts on nothing."""
    config = load(config_path, EvaluatorConfig)
    policies = _policies(config, below, over)
    with ExitStack() as stack:
        has_ledger = (config.state_path / FILE_NAME).exists()
        ledger = stack.enter_context(read_ledger(config.state_path)) if has_ledger else None
        past = _past(config, ledger, since, source, step or config.interval)
        replays = [Replay(rules, past.step, config.limits.cancels_per_hour) for rules in policies]
        resolution = f"{counted(past.count, 'cycle')} at a resolution of {format_duration(past.step)}"
        click.echo(f"From {past.source} since {format_time(past.start)}: {resolution}.", err=as_json)
        with click.progressbar(past.cycles, past.count, label="Replaying", file=sys.stderr) as cycles:
            for cycle in cycles:
                for replay in replays:
                    replay.play(cycle)
    if as_json:
        for line in _json_lines(replays, sweep=bool(below or over)):
            click.echo(msgspec.json.encode(line))
        return
    console = Console(highlight=False)
    if len(replays) == 1 and replays[0].fates:
        console.print(_jobs_table(replays[0]))
    console.print(_rules_table(replays))
    console.print("Regret: jobs that would have been cancelled, and later went on to work.")


def _policies(config: EvaluatorConfig, below: list[Percent] | None, over: list[Duration] | None) -> list[list[Rule]]:
    """The file's rules together or, in a sweep, each variant of each rule alone. All run as if enforced."""
    rules = [replace(rule, mode=None) for rule in config.rules]
    if not rules:
        raise UsageError("the file has no rules to replay")
    if not (below or over):
        return [rules]
    variants = [[replace(r, below=b, over=o)] for r in rules for b, o in product(below or [r.below], over or [r.over])]
    if len(variants) > MOST_VARIANTS:
        raise UsageError(f"a sweep may have at most {MOST_VARIANTS} variants, and this has {len(variants)}")
    return variants


def _past(config: EvaluatorConfig, ledger: Reader | None, since: float | None, source: str | None, step: float) -> Past:
    prometheus, now = config.telemetry.prometheus, time.time()
    kept = ledger.cycles() if ledger else []
    if source is None:
        source = "prometheus" if prometheus and (not kept or (since or now) < kept[0][2]) else "ledger"
    if source == "ledger":
        cycles = [cycle for cycle in kept if since is None or cycle[2] >= since]
        if ledger is None or len(cycles) < 2:
            raise JobwardenError(f"the ledger in {config.state_dir} has no readings of that time")
        step = median(after[1] - before[1] for before, after in pairwise(cycles))
        return Past("the ledger", cycles[0][2], step, len(cycles), from_ledger(ledger, [cycle[0] for cycle in cycles]))
    if prometheus is None:
        raise UsageError("the file has no `telemetry.prometheus`")
    start = since or now - config.retention.readings
    if not 0 < (count := int((now - start) / step) + 1) <= MOST_STEPS:
        raise UsageError(f"--since must be in the past, and at most {MOST_STEPS:,} times --step ago")
    status = ledger.status() if ledger else None
    cluster = config.scheduler.cluster or (status.cluster if status else connect(config.scheduler).cluster())
    return Past(
        "Prometheus", start, step, count, from_prometheus(history(prometheus, cluster, start, now, step), ledger)
    )


def _json_lines(replays: list[Replay], *, sweep: bool) -> Iterator[dict[str, Any]]:
    for replay in replays:
        for fate in replay.fates.values():
            rule = replay.policy.rules[fate.rule]
            action = {"action": "cancel" if fate.cancelled_at else "warn", "resolution": float(replay.policy.interval)}
            yield (
                msgspec.to_builtins(fate) | action | ({"below": rule.below + 0, "over": rule.over + 0} if sweep else {})
            )


def _table(words: tuple[str, ...], numbers: tuple[str, ...]) -> Table:
    table = Table(*words, box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in numbers:
        table.add_column(heading, justify="right")
    return table


def _jobs_table(replay: Replay) -> Table:
    table = _table(("Job", "User", "Rule", "Warned", "Cancelled"), ("GPU-h freed", "Regret"))
    for fate in sorted(replay.fates.values(), key=lambda fate: (not fate.regret, -fate.gpu_hours_freed)):
        times = (
            time.strftime("%d %b %H:%M", time.localtime(at)) if at else "" for at in (fate.warned_at, fate.cancelled_at)
        )
        names = (Text(printable(name)) for name in (fate.jobid, fate.user, fate.rule))
        table.add_row(*names, *times, f"{fate.gpu_hours_freed:,.1f}" if fate.cancelled_at else "", "yes" * fate.regret)
    return table


def _rules_table(replays: list[Replay]) -> Table:
    table = _table(("Rule",), ("Below", "Over", "Warned", "Owners", "Cancelled", "GPU-h freed", "Regret"))
    for replay in replays:
        for name, rule in replay.policy.rules.items():
            warned = [fate for fate in replay.fates.values() if name in fate.warnings]
            cancelled = [fate for fate in warned if fate.cancelled_at and fate.rule == name]
            freed, regret = sum(fate.gpu_hours_freed for fate in cancelled), sum(fate.regret for fate in cancelled)
            owners = len({fate.user for fate in warned})
            table.add_row(
                name, *map(str, (rule.below, rule.over, len(warned), owners, len(cancelled), f"{freed:,.1f}", regret))
            )
    return table
