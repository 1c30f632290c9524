"""What `replay` prints."""

import time
from collections.abc import Iterator
from typing import Any

import msgspec
from rich import box
from rich.table import Table
from rich.text import Text

from jobwarden.evaluator.replay.player import Replay
from jobwarden.model.text import printable


def json_lines(replays: list[Replay], *, sweep: bool) -> Iterator[dict[str, Any]]:
    for replay in replays:
        for fate in replay.fates.values():
            rule = replay.policy.rules[fate.rule]
            action = {"action": "cancel" if fate.cancelled_at else "warn", "resolution": float(replay.policy.interval)}
            variant = {key: value for key, value in rule.as_json().items() if key in ("below", "unit", "over")}
            yield msgspec.to_builtins(fate) | action | (variant if sweep else {})


def _table(words: tuple[str, ...], numbers: tuple[str, ...]) -> Table:
    table = Table(*words, box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in numbers:
        table.add_column(heading, justify="right")
    return table


def jobs_table(replay: Replay) -> Table:
    table = _table(("Job", "User", "Rule", "Warned", "Cancelled"), ("GPU-h freed", "Regret"))
    for fate in sorted(replay.fates.values(), key=lambda fate: (not fate.regret, -fate.gpu_hours_freed)):
        times = (
            time.strftime("%d %b %H:%M", time.localtime(at)) if at else "" for at in (fate.warned_at, fate.cancelled_at)
        )
        names = (Text(printable(name)) for name in (fate.jobid, fate.user, fate.rule))
        table.add_row(*names, *times, f"{fate.gpu_hours_freed:,.1f}" if fate.cancelled_at else "", "yes" * fate.regret)
    return table


def rules_table(replays: list[Replay]) -> Table:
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
