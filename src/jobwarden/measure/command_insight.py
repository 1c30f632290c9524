"""Where a command waits, and which of its Python lines keep it busy."""

import os
import random
import re
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from typing import BinaryIO

from jobwarden.model.stuck import Frame, HotLine, Look, NodeLook, own_frame
from jobwarden.probes.headroom import has_room_to_look
from jobwarden.probes.look import look_at
from jobwarden.probes.stacks import is_python, py_spy, since_fork, with_source
from jobwarden.report.stuck_groups import build_look

_FIRST_LOOK = 3.0  # seconds into a wait
_LONGEST_GAP = 60.0  # between two looks at one wait
_LOOK_WITHIN = 2.0  # signals are not passed on meanwhile
_STOPPED_AFTER = 5.0  # a command that fails this soon after a wait was probably stopped in it

_FIRST_BURST, _LONGEST_BURST = 2, 30  # seconds
_RATE = 25  # samples a second
_ENOUGH_SAMPLES = 25
_HOT, _MOST_LINES = 0.05, 5
_FRAME = re.compile(r"(.*?) \((.*):([0-9]+)\)")


class WaitWatch:
    """Looks at the command during its waits, since at its end there is nothing left to see."""

    def __init__(self, host: str, jobid: str) -> None:
        self._host, self._jobid = host, jobid
        self._total = self._current = 0.0  # seconds of waiting
        self._due = _FIRST_LOOK
        self._longest: tuple[float, Look] | None = None  # with how long that wait had lasted
        self._latest: Look | None = None  # of the last wait that was looked at
        self._since_latest = 0.0  # seconds from that wait's end

    def note(self, seconds: float, pids: list[int], *, waiting: bool) -> None:
        if not waiting or not pids:
            self._current, self._due = 0.0, _FIRST_LOOK
            self._since_latest += seconds
            return
        self._total += seconds
        self._current += seconds
        if self._current >= self._due and has_room_to_look():
            self._due = self._current + min(self._current, _LONGEST_GAP)
            node = NodeLook(node=self._host, processes=look_at(pids, _LOOK_WITHIN))
            if node.processes:
                self._latest, self._since_latest = build_look(self._jobid, time.time(), [node]), 0.0
                if not self._longest or self._current >= self._longest[0]:
                    self._longest = self._current, self._latest

    def result(self, elapsed: float, *, failed: bool) -> Look | None:
        """The wait that the command was stopped in, or else its longest if it mostly waited."""
        if failed and self._latest and self._since_latest < _STOPPED_AFTER:
            return self._latest
        return self._longest[1] if self._longest and self._total >= elapsed / 2 else None


class LineWatch:
    """Has py-spy follow one busy Python process at a time, drawn by its share of the CPU time."""

    def __init__(self) -> None:
        self.pids: set[int] = set()  # py-spy's, while it runs
        self._program = py_spy()
        self._output: BinaryIO | None = None
        self._target, self._weight = 0, 1.0
        self._unreadable: set[int] = set()
        self._samples = 0
        self._lines: dict[Frame, float] = {}
        self._sources: dict[Frame, Frame] = {}

    def note(self, age: float, busy: Mapping[int, float]) -> None:
        """`busy` has the CPU time that each busy process has used since the last call."""
        self._collect()
        if self.pids or not self._program or age < _FIRST_BURST / 2:
            return
        python = {pid: used for pid, used in busy.items() if pid not in self._unreadable and is_python(pid)}
        if python and has_room_to_look():
            (self._target,) = random.choices(list(python), list(python.values()))
            self._weight = sum(python.values()) / python[self._target]  # it stands for the others too
            self._start(self._program, int(min(max(age / 4, _FIRST_BURST), _LONGEST_BURST)))

    def result(self) -> list[HotLine]:
        self.stop()
        if self._samples < _ENOUGH_SAMPLES:
            return []
        total = sum(self._lines.values())
        hottest = sorted(self._lines.items(), key=lambda line: -line[1])[:_MOST_LINES]
        return [HotLine(self._sources[frame], count / total) for frame, count in hottest if count >= _HOT * total]

    def stop(self) -> None:
        """On SIGINT py-spy writes what it has."""
        for number in (signal.SIGINT, signal.SIGKILL):
            give_up = time.monotonic() + 1
            for pid in self.pids:
                os.kill(pid, number)
            while self.pids and time.monotonic() < give_up:
                time.sleep(0.01)
                self._collect()

    def _start(self, program: str, seconds: int) -> None:
        """In a session of its own, so that Ctrl-C does not reach it."""
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        ours, theirs = self._output.fileno(), self._output.fileno() + 3
        argv = [program, "record", "--nonblocking", "--full-filenames", "--format=raw", f"--rate={_RATE}"]
        argv += [f"--duration={seconds}", f"--pid={self._target}", f"--output=/proc/self/fd/{theirs}"]
        silent = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0) for number in range(3)]
        actions = [(os.POSIX_SPAWN_DUP2, ours, theirs), *silent]
        self.pids = {os.posix_spawn(program, argv, {}, file_actions=actions, setsid=True, setsigmask=())}

    def _collect(self) -> None:
        if not self._output or not any(os.waitpid(pid, os.WNOHANG)[0] for pid in self.pids):
            return
        self.pids = set()
        with self._output:
            lines = count_lines(self._output.read().decode(errors="replace"))
        if not lines:
            self._unreadable.add(self._target)
        self._samples += lines.total()
        for frame, count in lines.items():
            self._lines[frame] = self._lines.get(frame, 0) + count * self._weight
            if frame not in self._sources:
                self._sources[frame] = with_source(frame, self._target)


def count_lines(recording: str) -> Counter[Frame]:
    """Samples by the innermost line of the owner's. A row of the recording is `outer;...;inner COUNT`."""
    lines = Counter[Frame]()
    for frames, count in re.findall(r"^(.+) ([0-9]+)$", recording, re.MULTILINE):
        matches = filter(None, map(_FRAME.fullmatch, frames.split(";")))
        if stack := since_fork([Frame(each[1], each[2], int(each[3])) for each in matches]):
            own = own_frame(stack)  # a comprehension has a frame of its own, on the line of the one around it
            lines[next(frame for frame in stack if (frame.file, frame.line) == (own.file, own.line))] += int(count)
    return lines
