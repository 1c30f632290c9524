"""Starts a command as if we were not there: it keeps our input, output, terminal and signals."""

import contextlib
import ctypes
import os
import signal
import time
from collections.abc import Collection, Sequence

import psutil

from jobwarden.model.errors import JobwardenError
from jobwarden.probes.process_tree import high_water_mark

_PR_SET_CHILD_SUBREAPER = 36
_SI_KERNEL = 0x80
_MARK_ERROR = 4096  # KiB; the kernel counts pages in batches
_FORWARDED = {
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGWINCH, signal.SIGCONT),
}
_AWAITED = {*_FORWARDED, signal.SIGCHLD}
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


class CannotStart(JobwardenError):
    """Exits as a shell does."""

    def __init__(self, program: str, error: OSError) -> None:
        super().__init__(f"cannot run {program}: {error.strerror}")
        self.exit_code = 127 if isinstance(error, FileNotFoundError) else 126


class CommandProcess:
    """Takes over this process's signals for good, and adopts the command's orphans so that they stay in the tree."""

    def __init__(self, argv: Sequence[str]) -> None:
        self.returncode: int | None = None  # negative for a signal
        self.interrupted = False  # by Ctrl-C at the terminal
        self.reaped_cpu = 0.0
        self.largest = 0  # the most memory that one ended process had, where that can be told
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        try:
            self.pid = os.posix_spawnp(argv[0], list(argv), os.environ, setsigmask=mask, setsigdef=_IGNORED_BY_PYTHON)
        except OSError as error:
            raise CannotStart(argv[0], error) from error
        # The kernel starts the command's high-water mark at ours, so only a higher one is its own.
        # Our `ru_maxrss` will not do, since it holds the mark of whatever started us.
        self._inherited_kibibytes = high_water_mark(os.getpid()) // 1024 + _MARK_ERROR

    def wait(self, seconds: float, strangers: Collection[int]) -> None:
        """Passes signals on until the time is up or the command ends. `strangers` are our other children."""
        give_up = time.monotonic() + seconds
        while not self._reap(self.pid) and (left := give_up - time.monotonic()) > 0:
            received = signal.sigtimedwait(_AWAITED, left)
            if received and received.si_signo in _FORWARDED:
                self._forward(received)
        for orphan in psutil.Process().children():
            if orphan.pid != self.pid and orphan.pid not in strangers:
                with contextlib.suppress(ChildProcessError):  # a late look has waited for its py-spy
                    self._reap(orphan.pid)
        while self.returncode is not None and (received := signal.sigtimedwait({signal.SIGINT}, 0)):
            self.interrupted |= received.si_code == _SI_KERNEL

    def _forward(self, received: signal.struct_siginfo) -> None:
        """A terminal signals the command too, and a second Ctrl-C would cut its clean-up short."""
        hang_up = received.si_signo == signal.SIGHUP and os.getsid(0) == os.getpid()  # goes to the leader alone
        if received.si_code == _SI_KERNEL and not hang_up:
            self.interrupted |= received.si_signo == signal.SIGINT
        elif received.si_pid != self.pid:
            try:
                os.kill(self.pid, received.si_signo)
            except PermissionError:
                return  # it has changed user, as sudo does

    def _reap(self, pid: int) -> bool:
        ended, status, used = os.wait4(pid, os.WNOHANG)
        if ended:
            self.reaped_cpu += used.ru_utime + used.ru_stime
            if used.ru_maxrss > self._inherited_kibibytes:
                self.largest = max(self.largest, used.ru_maxrss * 1024)
            if pid == self.pid:
                self.returncode = os.waitstatus_to_exitcode(status)
        return bool(ended)
