"""The assessment as text."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from jobwarden.assess import wording
from jobwarden.assess.record import Assessment


def print_assessment(found: Assessment, console: Console) -> None:
    def say(text: str = "", style: str = "") -> None:
        console.print(Text(text, style))

    say(wording.title(found), "bold")
    say(wording.basis(found))
    say()
    for label, hours, share in wording.totals(found):
        say(f"{label:24}{hours:>12}{share:>7}".rstrip())
    say()
    for table in (*wording.group_tables(found), wording.worst_table(found), wording.policy_table(found)):
        if table.rows:
            say(table.title, "bold")
            console.print(_table(table))
            say()
    for outcome in found.policies:
        say(f"{outcome.name}: {outcome.description}")
    say(wording.REGRET)
    say("\nHow to read this", "bold")
    for note in wording.all_notes(found):
        say(note)
    say("\nSuggestion", "bold")
    for reason in found.suggestion.reasons:
        say(reason)
    say()
    console.out(found.suggestion.yaml, end="")  # never wrapped, so that it can be pasted


def _table(source: wording.TextTable) -> Table:
    table = Table(*source.words, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in source.numbers:
        table.add_column(heading, justify="right")
    for row in source.rows:
        table.add_row(*map(Text, row))
    return table
