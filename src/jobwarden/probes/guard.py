"""A GPU driver behind a child process, since a call into a wedged driver has no timeout and may never return."""

import contextlib
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence

import msgspec

from jobwarden.probes.gpus import GpuDrain
from jobwarden.probes.guard_child import Reply
from jobwarden.system.clock import Clock, SystemClock

_KILL_AFTER = (
    60.0  # seconds before a silent child is killed; without persistence mode, a healthy driver is slow to start
)
_MOST_STUCK = 2  # children that outlived SIGKILL, as one inside a wedged driver does
_LONGEST_BACK_OFF = 60.0
_LOOK_FOR_DRIVER_EVERY = 300.0
_decode = msgspec.json.Decoder(Reply).decode


class _Child:
    def __init__(self, command: Sequence[str], env: Mapping[str, str] | None) -> None:
        self.asked_at: float | None = None  # set while a reply is due
        self._received = b""
        self._channel, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", *command],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=env,
                start_new_session=True,  # Ctrl-C is for the parent
            )

    def ask(self, now: float) -> None:
        self._channel.sendall(b"?", socket.MSG_NOSIGNAL)
        self.asked_at = now

    def reply(self, timeout: float) -> Reply | None:
        give_up = time.monotonic() + timeout
        while not self._received.endswith(b"\n"):
            self._channel.settimeout(max(give_up - time.monotonic(), 0.001))
            try:
                part = self._channel.recv(1 << 16)
            except TimeoutError:
                return None
            if not part:
                raise ConnectionError("it ended without an answer")
            self._received += part
        line, self._received, self.asked_at = self._received, b"", None
        return _decode(line)

    def end(self) -> None:
        self.process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(1)
        self._channel.close()


class GuardedSource:
    """A `GpuSource`. A drain waits `deadline` seconds at most, or `first_deadline` when it takes hold of the driver."""

    vendor: str  # these three are for messages
    interface: str
    tool: str  # the vendor's command that lists GPUs
    child: Sequence[str]  # a module that calls `guard_child.serve`, and its arguments

    def __init__(
        self,
        *,
        deadline: float = 3.0,
        first_deadline: float = 15.0,
        env: Mapping[str, str] | None = None,
        clock: Clock | None = None,
    ) -> None:
        self._deadline, self._first_deadline, self._env = deadline, first_deadline, env
        self._clock = clock or SystemClock()
        self._silent = GpuDrain(problem=f"the {self.vendor} driver does not answer")
        self._child: _Child | None = None
        self._stuck: list[_Child] = []
        self._saw_gpus = False
        self._back_off = 0.0
        self._retry_at = float("-inf")
        self._until_retry = GpuDrain()

    @property
    def pids(self) -> set[int]:
        """The pids of our child processes, which nobody else may wait for."""
        return {child.process.pid for child in (self._child, *self._stuck) if child}

    def drain(self) -> GpuDrain:
        try:
            return self._read(self._child, self._deadline) if self._child else self._start()
        except (OSError, msgspec.DecodeError) as error:
            return self._fail(GpuDrain(problem=f"the {self.interface} reader failed: {error}"))

    def close(self) -> None:
        self._end_child()
        self._back_off, self._retry_at = 0.0, float("-inf")

    def _start(self) -> GpuDrain:
        if self._clock.monotonic() < self._retry_at:
            return self._until_retry
        self._stuck = [child for child in self._stuck if child.process.poll() is None]
        if len(self._stuck) >= _MOST_STUCK:
            stuck = f"{len(self._stuck)} {self.interface} readers"
            return GpuDrain(problem=f"{stuck} are stuck in the {self.vendor} driver")
        self._child = _Child(self.child, self._env)
        return self._read(self._child, self._deadline if self._back_off else self._first_deadline)

    def _read(self, child: _Child, deadline: float) -> GpuDrain:
        now = self._clock.monotonic()
        # A hang delays one drain only. The late reply is thrown away, because it does not describe the present.
        if child.asked_at is not None and child.reply(0) is None:
            return self._fail(self._silent) if now - child.asked_at > _KILL_AFTER else self._silent
        child.ask(now)
        reply = child.reply(deadline)
        return self._accept(reply) if reply else self._silent

    def _accept(self, reply: Reply) -> GpuDrain:
        if not reply.installed and not self._saw_gpus:
            return self._rest(GpuDrain(), _LOOK_FOR_DRIVER_EVERY)
        if reply.drain.problem and not reply.drain.samples:
            return self._fail(reply.drain)  # after a driver upgrade, only a new process loads the new library
        self._saw_gpus |= bool(reply.drain.samples)
        if (
            self._clock.monotonic() > self._retry_at + _LONGEST_BACK_OFF
        ):  # the child has run for long, so this is no crash loop
            self._back_off = 0.0
        return reply.drain

    def _fail(self, drain: GpuDrain) -> GpuDrain:
        self._back_off = min(self._back_off * 2 or 1.0, _LONGEST_BACK_OFF)
        return self._rest(drain, self._back_off)

    def _rest(self, drain: GpuDrain, seconds: float) -> GpuDrain:
        self._end_child()
        self._retry_at, self._until_retry = self._clock.monotonic() + seconds, drain
        return drain

    def _end_child(self) -> None:
        child, self._child = self._child, None
        if child:
            child.end()
            if child.process.returncode is None:
                self._stuck.append(child)
