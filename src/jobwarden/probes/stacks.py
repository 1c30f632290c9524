"""Python stacks, read by py-spy without pausing the process."""

import os
import re
import shutil
import stat
import sysconfig
import time
from itertools import islice

import msgspec

from jobwarden.model.stuck import Frame
from jobwarden.probes import proc
from jobwarden.system.commands import CommandError, run_command

NOT_INSTALLED = "py-spy is not installed beside jobwarden"
_TIMEOUT = 5
_DEEPEST = 100
_LARGEST_SOURCE = 2**21
_PYTHON = re.compile(r"/(?:lib)?python[0-9.]*[a-z]?(?:\.so[0-9.]*)?(?: \(deleted\))?$", re.MULTILINE)


class _SpiedFrame(msgspec.Struct):
    name: str
    filename: str
    line: int


class PythonThread(msgspec.Struct):
    frames: list[_SpiedFrame]  # innermost first
    os_thread_id: int | None = None
    thread_name: str | None = None

    def stack(self) -> list[Frame]:
        return since_fork([Frame(each.name, each.filename, each.line) for each in reversed(self.frames[:_DEEPEST])])


def since_fork(stack: list[Frame]) -> list[Frame]:
    """A forked worker's stack begins with its parent's, which says nothing of the worker."""
    forks = [at for at, frame in enumerate(stack) if frame.file.endswith("/multiprocessing/popen_fork.py")]
    return (
        stack[forks[-1] + 1 :] if forks and any("_bootstrap" in each.function for each in stack[forks[-1] :]) else stack
    )


def py_spy() -> str | None:
    """Its wheel puts it beside our own command, which need not be on PATH."""
    folders = (sysconfig.get_path("scripts"), os.environ.get("PATH", ""), sysconfig.get_path("scripts", "posix_user"))
    return shutil.which("py-spy", path=os.pathsep.join(filter(None, folders)))


def is_python(pid: int) -> bool:
    return bool(_PYTHON.search(proc.read_text(f"/proc/{pid}/maps")))


def python_threads(pid: int) -> list[PythonThread]:
    """The newest thread first. Raises CommandError with the reason."""
    if not (program := py_spy()):
        raise CommandError(NOT_INSTALLED)
    argv = (program, "dump", "--nonblocking", "--json", "--full-filenames", f"--pid={pid}")
    for _ in range(3):  # a running process can change its stack while it is read
        reply = run_command(argv, timeout=_TIMEOUT, env={}, check=False)
        try:
            return msgspec.json.decode(reply.stdout, type=list[PythonThread])
        except (msgspec.DecodeError, UnicodeError):
            continue
    said = reply.stderr.decode(errors="replace").strip().partition("\n")[0].removeprefix("Error: ")
    raise CommandError(f"py-spy failed: {said[:200] or f'exit status {reply.returncode}'}")


def with_source(frame: Frame, pid: int) -> Frame:
    """Adds the line's text, unless the file was edited after the process began and may say something else now."""
    if frame.in_library or frame.line < 1:
        return frame
    path = f"/proc/{pid}/{'root' if frame.file.startswith('/') else 'cwd/'}{frame.file}"
    try:
        began = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + proc.started(f"/proc/{pid}")
        facts = os.stat(path)
        if not stat.S_ISREG(facts.st_mode) or facts.st_size > _LARGEST_SOURCE or facts.st_mtime > began + 0.02:
            return frame
        with open(path, encoding="utf-8", errors="replace") as file:
            return msgspec.structs.replace(frame, source=next(islice(file, frame.line - 1, None), "").strip()[:200])
    except (OSError, ValueError):
        return frame
