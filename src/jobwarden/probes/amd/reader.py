"""One whole GPU, from one drain to the next."""

from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Values
from jobwarden.probes.amd.cards import Card
from jobwarden.probes.amd.sysfs import read, read_number, read_word
from jobwarden.probes.amd.table import Field, Table, parse_table
from jobwarden.probes.gpus import NOISE, power_used

_SNAPSHOT_COVERS = 1 / 6  # seconds; a guess, since AMD does not publish the window of its percentages
_LONGEST_ESTIMATE = 5.0  # seconds for which one look at power, or at a sleeping card, may stand
_TICK = 0.001
_SLACK = 1.1  # by which the firmware's clock and ours may differ
_TICKS_LATE = 1000  # by which a table may be older than its read
_JOULES = 2**-16  # in one unit of the energy counter
_MOST_WATTS = 5000  # more means that the counter began again
_SIGNS_OF_LIFE: tuple[Field, ...] = ("ticks", "energy", "stamp")  # each grows on an idle card too; best first


class CardReader:
    def __init__(self, card: Card) -> None:
        self._card = card
        self.needs_polling = False  # the card has no working accumulator, so it must be polled between drains
        self._read_at: float | None = None
        self._looked_at = 0.0
        self._table = Table()
        self._slow_levels: Values = {}
        self._busy = self._observed = 0.0  # by the snapshots since the last read

    def read(self, now: float, refresh: bool) -> tuple[Values, Values]:
        """Growth and levels. Power and heat are read if `refresh`. Growth begins after the first read, or a failure."""
        since, earlier, limit = self._read_at, self._table, self._slow_levels.get(Signal.GPU_POWER_LIMIT)
        self._read_at, self._table, self.needs_polling = None, Table(), False
        elapsed = 0.0 if since is None else now - since
        if read_word(f"{self._card.directory}/power/runtime_status") == "suspended":  # a read would wake it, or fail
            self._slow_levels = {}
            growth = {Signal.GPU_BUSY: 0.0, Signal.GPU_OBSERVED: min(elapsed, _LONGEST_ESTIMATE)}
        else:
            self.poll(now)
            self._table = parse_table(read(f"{self._card.directory}/gpu_metrics"))
            if refresh or not self._slow_levels:
                self._slow_levels = self._power_and_heat()
            growth = self._growth(earlier, elapsed, limit) if elapsed > 0 else {}
        levels = self._slow_levels | self._memory()
        self._read_at, self._busy, self._observed = now, 0.0, 0.0
        return growth if elapsed > 0 else {}, levels

    def poll(self, now: float) -> None:
        since, self._looked_at = self._looked_at, now
        if (share := self._snapshot("gpu_busy_percent")) is not None:
            seconds = min(now - since, _SNAPSHOT_COVERS)
            self._busy += share * seconds
            self._observed += seconds

    def _growth(self, earlier: Table, elapsed: float, limit_before: float | None) -> Values:
        before = earlier.counts
        grown = {field: count.since(before[field]) for field, count in self._table.counts.items() if field in before}
        if next((grown[field] for field in _SIGNS_OF_LIFE if field in grown), None) == 0:
            return {}  # the firmware has stopped, and the percentages come from the same table
        return self._activity(grown, elapsed) | self._energy(grown, elapsed, limit_before)

    def _activity(self, grown: dict[Field, int], elapsed: float) -> Values:
        sampled = self._busy / self._observed if self._observed else 0.0
        counted = _mean(grown, "busy", elapsed)
        self.needs_polling = bool(self._observed) and (counted is None or (counted == 0 and sampled >= NOISE))
        seconds = _counted_seconds(grown, elapsed)
        growth: Values = {}
        if observed := min(self._observed, elapsed) if counted is None else seconds:
            share = max(sampled, counted or 0.0, self._table.video)
            growth = {Signal.GPU_BUSY: share * observed, Signal.GPU_OBSERVED: observed}
        if (memory := _mean(grown, "memory_busy", elapsed)) is None:
            memory, seconds = self._snapshot("mem_busy_percent"), min(elapsed, _LONGEST_ESTIMATE)
        if memory is not None:
            growth |= {Signal.GPU_MEMORY_BUSY: memory * seconds, Signal.GPU_MEMORY_OBSERVED: seconds}
        return growth

    def _energy(self, grown: dict[Field, int], elapsed: float, limit_before: float | None) -> Values:
        limit, watts = self._slow_levels.get(Signal.GPU_POWER_LIMIT), self._slow_levels.get(Signal.GPU_POWER)
        joules = grown.get("energy", 0) * _JOULES
        if self._card.counts_energy and 0 < joules < _MOST_WATTS * max(elapsed, 1):
            seconds = _counted_seconds(grown, elapsed)
            return {Signal.GPU_ENERGY: joules} | power_used(joules, seconds, limit if limit == limit_before else None)
        return {} if watts is None else {Signal.GPU_ENERGY: watts * min(elapsed, _LONGEST_ESTIMATE)}

    def _snapshot(self, file: str) -> float | None:
        percent = read_number(f"{self._card.directory}/{file}")
        return percent / 100 if percent is not None and percent <= 100 else None

    def _memory(self) -> Values:
        used, total = (read_number(f"{self._card.directory}/mem_info_vram_{part}") for part in ("used", "total"))
        if self._card.has_own_memory and total and used is not None and used <= total:
            return {Signal.GPU_MEMORY: used, Signal.GPU_MEMORY_TOTAL: total}
        return {}

    def _power_and_heat(self) -> Values:
        power = self._sensor("power1_average") or self._sensor("power1_input")
        microwatts = {Signal.GPU_POWER: power, Signal.GPU_POWER_LIMIT: self._sensor("power1_cap")}
        levels = {signal: value / 1e6 for signal, value in microwatts.items() if value and value < _MOST_WATTS * 1e6}
        if (millidegrees := self._sensor("temp2_input")) and millidegrees < 200_000:
            levels[Signal.GPU_TEMPERATURE] = millidegrees / 1000
        return levels

    def _sensor(self, file: str) -> int | None:
        """One that fails does not cost the card its activity."""
        try:
            return read_number(f"{self._card.sensors()}/{file}")
        except OSError:
            return None


def _counted_seconds(grown: dict[Field, int], elapsed: float) -> float:
    """The accumulators say nothing of the time in which the firmware's clock stood still."""
    return min(elapsed, grown["ticks"] * _TICK * _SLACK) if "ticks" in grown else elapsed


def _mean(grown: dict[Field, int], field: Field, elapsed: float) -> float | None:
    """An accumulator's share of the time. None where there is none, or it has begun again."""
    ticks = grown.get("ticks", elapsed / _TICK)
    if field not in grown or ticks > elapsed / _TICK * _SLACK + _TICKS_LATE:
        return None
    return min(grown[field] / 100 / ticks, 1.0) if grown[field] / 100 <= ticks * _SLACK + _TICKS_LATE else None
