"""Time, behind a Protocol so that tests can step it."""

import time
from pathlib import Path
from typing import Protocol


class Clock(Protocol):
    def wall(self) -> float:
        """Unix seconds. For showing to people, since it can jump."""

    def monotonic(self) -> float:
        """Seconds that compare between processes for as long as `boot` stays the same."""

    def boot(self) -> str: ...


class SystemClock:
    def wall(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.clock_gettime(time.CLOCK_BOOTTIME)

    def boot(self) -> str:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
