"""Runs `torch_load.py` in a Python that has PyTorch."""

import contextlib
import queue
import subprocess
import threading
from importlib.resources import files
from typing import IO, cast

import msgspec

from jobwarden.model.errors import JobwardenError, UsageError
from jobwarden.model.text import printable
from jobwarden.model.units import MINUTE, format_duration

_MARK = b"jobwarden:"  # sets a reply apart from what PyTorch or a container prints
_LONGEST_START = 5 * MINUTE  # PyTorch may load from a slow file system
# `python -c` imports from the working directory, where other users may have put files. Old Pythons have no `-P`.
_SAFE_PATH = "import sys; sys.path = list(filter(None, sys.path))\n"


class LoadFacts(msgspec.Struct, frozen=True):
    torch: str  # its version
    gpus: int
    pid: int
    uuid: str = ""  # PyTorch's, with no prefix


class _Finished(msgspec.Struct):
    busy: float


class TorchLoad:
    """Raises UsageError unless the Python has PyTorch and sees one GPU."""

    def __init__(self, python: str, dtype: str = "float16") -> None:
        # As text, since a Python in a container may not see our files.
        source = files(__package__).joinpath("torch_load.py").read_text()
        try:
            self._process = subprocess.Popen(
                [python, "-c", _SAFE_PATH + source, dtype],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # Ctrl-C is for the parent
            )
        except OSError as error:
            raise UsageError(f"cannot run {python}: {error.strerror}. Name a Python with --python") from error
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies: queue.Queue[bytes | None] = queue.Queue()  # None once it has ended
        self._complaint = "it printed nothing"
        threading.Thread(target=self._listen, daemon=True).start()
        try:
            self.facts = self._wait_until_ready(python)
        except BaseException:
            self.close()
            raise

    def start(self, duty: float, seconds: float) -> None:
        with contextlib.suppress(BrokenPipeError):  # `wait` says why it ended
            self._requests.write(f"{duty} {seconds}\n".encode())
            self._requests.flush()

    def wait(self, timeout: float) -> float | None:
        """The seconds for which the GPU worked, or None if the load still runs."""
        try:
            reply = self._replies.get(timeout=timeout)
        except queue.Empty:
            return None
        if reply is None:
            raise JobwardenError(f"the load failed: {self._complaint}")
        return msgspec.json.decode(reply, type=_Finished).busy

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._requests.close()  # ends a Python behind a wrapper script too
        self._process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)

    def _wait_until_ready(self, python: str) -> LoadFacts:
        try:
            reply = self._replies.get(timeout=_LONGEST_START)
        except queue.Empty:
            raise UsageError(f"{python} did not start the load in {format_duration(_LONGEST_START)}") from None
        if reply is None and "No module named 'torch'" in self._complaint:
            raise UsageError(f"{python} has no PyTorch. Activate a Python that has it, or name one with --python")
        if reply is None:
            raise UsageError(f"{python} could not start the load: {self._complaint}")
        facts = msgspec.json.decode(reply, type=LoadFacts)
        if not facts.gpus:
            raise UsageError(
                f"PyTorch {facts.torch} sees no GPU. It must be built for CUDA or ROCm, and the job must hold a GPU"
            )
        if facts.gpus > 1:
            raise UsageError(
                f"PyTorch sees {facts.gpus} GPUs, and verify checks one at a time. "
                "Ask for one, or choose one with CUDA_VISIBLE_DEVICES"
            )
        return facts

    def _listen(self) -> None:
        with cast(IO[bytes], self._process.stdout) as output:
            for line in output:
                text = line.decode(errors="replace").strip()
                if line.startswith(_MARK):
                    self._replies.put(line.removeprefix(_MARK))
                elif "Error: " in text or (text and "Error: " not in self._complaint):  # advice follows a CUDA error
                    self._complaint = printable(text, 300)
        self._replies.put(None)
