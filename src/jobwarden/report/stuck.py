"""A look at a job's processes, and a command's hottest lines, as 80-column text."""

from collections import Counter, defaultdict
from itertools import groupby

from rich.text import Text

from jobwarden.model.stuck import Frame, Group, HotLine, Look, Process, Thread, own_frame
from jobwarden.model.text import counted, listed, printable
from jobwarden.model.units import format_percent, format_time
from jobwarden.report.glyphs import WIDTH, cell, page, prose
from jobwarden.report.lines import title

_MOST_GROUPS, _MOST_FRAMES, _MOST_THREADS = 8, 10, 4
_BUSY = 0.1  # of a CPU
_INDENT = "   "
_IDLING = (
    "futex",
    "sleep",
    "signal",
    "events",
    "unknown",
    "pipe",
    "gpu",
    "stopped",
)  # what libraries' threads always do


def render_look(look: Look, name: str) -> Text:
    heading = [title(f"Job {look.jobid}", name, "RUNNING", "green"), *prose(f"Seen on {format_time(look.at)}")]
    closing = "This is one moment, and the job was not paused. If a second look shows the same, it is likely stuck."
    return page(heading, *look_sections(look), prose(closing, style="dim") if look.groups else [])


def look_sections(look: Look, heading: str = "") -> list[list[Text]]:
    """With a heading, that stands in place of the summary."""
    launchers = [group for group in look.groups if group.role == "launcher"]
    shown = [group for group in look.groups if group.role != "launcher"]
    if not shown:
        shown, launchers = launchers, []
    sections = [[Text(f"{heading}, as of {format_time(look.at)}", "bold")] if heading else _summary(look, shown)]
    sections += [_group(number, group) for number, group in enumerate(shown[:_MOST_GROUPS], 1)]
    notes = _limits(look)
    if rest := shown[_MOST_GROUPS:]:
        notes.insert(0, f"Not shown: {_processes(sum(len(group.members) for group in rest))}. `--json` has them all.")
    if launchers:
        names = sorted({printable(group.example.name) for group in launchers})
        notes.insert(0, f"Not shown, since they only start or serve the others: {listed(names, 8)}.")
    return [*sections, [line for note in notes for line in prose(note, style="dim")]]


def hot_section(lines: list[HotLine]) -> list[Text]:
    section = [Text("The Python lines that took the most time", "bold")] if lines else []
    for hot in lines:
        section.append(Text(f"{format_percent(hot.share):>6}  {_place(hot.frame)}"))
        section += [Text(" " * 10 + printable(hot.frame.source), "cyan")] if hot.frame.source else []
    return section


def _processes(count: int) -> str:
    return f"{count:,} process" + ("" if count == 1 else "es")


def _summary(look: Look, groups: list[Group]) -> list[Text]:
    sentences = []
    if groups:
        members = {(place.node, place.pid) for group in groups for place in group.members}
        seen = [each for node in look.nodes for each in node.processes if (node.node, each.pid) in members]
        busy = sum((each.busy_cpus or 0) >= _BUSY or each.threads[0].wait.kind == "running" for each in seen)
        if len(seen) == 1:
            sentences.append("Its process is using a CPU." if busy else "Its process is using next to no CPU.")
        else:
            sentences.append(
                f"Of its {len(seen):,} processes, {busy or 'none'} {'are' if busy > 1 else 'is'} using a CPU."
            )
    if odd := [place for group in groups if group.odd for place in group.members]:
        sentences.append(f"{_processes(len(odd))} {'are' if odd[1:] else 'is'} not where the others are: start there.")
    if killed := [node.node for node in look.nodes if node.oom_kills]:
        count = _processes(sum(node.oom_kills or 0 for node in look.nodes))
        sentences.append(f"The kernel has killed {count} of the job for lack of memory, on {listed(killed, 5)}.")
    if empty := [node.node for node in look.nodes if not node.processes and not node.problem]:
        sentences.append(f"No process of the job was found on {listed(empty, 5)}.")
    lines = prose(" ".join(sentences))
    problems = defaultdict(list)
    for node in look.nodes:
        if node.problem:
            problems[node.problem].append(node.node)
    for problem, nodes in problems.items():
        lines += prose(f"Could not look at {listed(nodes, 5)}: {problem}.", style="yellow")
    return lines


def _group(number: int, group: Group) -> list[Text]:
    process, several = group.example, len(group.members) > 1
    main = process.threads[0]
    mark = "THE ODD ONE" + "S" * several if group.odd else f"{len(group.members):,} alike" if several else ""
    name = cell(f"{number}. {process.command or process.name}", WIDTH - len(mark) - 1, "bold")
    lines = [Text.assemble(name, " ", (mark, "bold red" if group.odd else ""))]
    lines += prose(_members(group), _INDENT, _INDENT, "dim")
    cpu = f" It uses {format_percent(process.busy_cpus)} of a CPU." if (process.busy_cpus or 0) >= _BUSY else ""
    lines += prose(f"{'The first' if several else 'It'} {main.wait.text}.{cpu}", _INDENT, _INDENT, "bold")
    if group.role != "worker" or not group.hint or not all(frame.in_library for frame in main.stack):
        lines += _stack(main.stack)
    lines += _other_threads(process)
    if process.connections and main.wait.kind != "socket":
        lines += prose(f"Network: {listed(process.connections, 4)}", _INDENT, _INDENT + "  ")
    return lines + prose(group.hint, _INDENT + "→ ", _INDENT + "  ")


def _members(group: Group) -> str:
    ranks = sorted({place.rank for place in group.members if place.rank is not None})
    nodes = listed(list(dict.fromkeys(place.node for place in group.members)), 4)
    what = "Worker" if group.role == "worker" else "Process"
    if group.members[1:]:
        what += "s" if group.role == "worker" else "es"
    pids = listed([str(place.pid) for place in group.members], 4)
    if not ranks:
        return f"{what} {pids} on {nodes}"
    runs = ([rank for _, rank in run] for _, run in groupby(enumerate(ranks), lambda pair: pair[1] - pair[0]))
    spans = listed([f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs], 12)
    return f"Rank{'s' if ranks[1:] else ''} {spans} on {nodes} ({what.lower()} {pids})"


def _place(frame: Frame) -> str:
    inside = "" if frame.function == "<module>" else f" in {printable(frame.function, 40)}"
    return f"{printable(frame.short_file[-45:])}:{frame.line}{inside}"


def _stack(stack: list[Frame]) -> list[Text]:
    """The owner's frames, and of a library only where it was entered and where the thread is now."""
    if not stack:
        return []
    last = len(stack) - 1
    kept = [
        at
        for at, frame in enumerate(stack)
        if not frame.in_library or at == last or (at > 0 and not stack[at - 1].in_library)
    ][-_MOST_FRAMES:]
    lines, own = [Text(_INDENT + "Python is here, innermost call last:")], own_frame(stack)
    for before, at in zip([-1, *kept], kept, strict=False):
        frame = stack[at]
        lines += [Text(_INDENT + "  ...", "dim")] if at > before + 1 else []
        lines.append(Text(f"{_INDENT}  {_place(frame)}", "dim" if frame.in_library else ""))
        if frame is own and frame.source:
            lines.append(Text(f"{_INDENT}    > {printable(frame.source)}", "cyan"))
    return lines


def _other_threads(process: Process) -> list[Text]:
    """Those in the owner's code come first, then those at work. Libraries' idle threads are left out."""

    def dull(thread: Thread) -> tuple[bool, bool]:
        in_own_code = any(not frame.in_library for frame in thread.stack)
        return not in_own_code, thread.wait.kind != "running"

    doings = Counter(
        thread.wait.text + (f", at {_place(own_frame(thread.stack))}" if thread.stack else "")
        for thread in sorted(process.threads[1:], key=dull)
        if any(not frame.in_library for frame in thread.stack) or thread.wait.kind not in _IDLING
    )
    lines = []
    for doing, count in list(doings.items())[:_MOST_THREADS]:
        who = "Another thread" if count == 1 else f"Each of {counted(count, 'other thread')}"
        lines += prose(f"{who} {doing}.", _INDENT, _INDENT + "  ")
    return lines


def _limits(look: Look) -> list[str]:
    everyone = [process for node in look.nodes for process in node.processes]
    notes = [f"A Python stack is missing: {why}." for why in sorted({each.no_stack for each in everyone} - {""})[:3]]
    if barred := sum(process.ptrace_barred for process in everyone):
        notes.append(
            f"Reading the memory of {_processes(barred)} is not allowed here (ptrace is barred), so there is no "
            "Python stack and less detail. An administrator can check `kernel.yama.ptrace_scope`."
        )
    return notes
