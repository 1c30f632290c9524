"""The world, with the recorder, a real mail server, and GPUs that give their power and memory activity."""

from msgspec.structs import replace

from jobwarden.evaluator.recorder.recorder import Recorder
from jobwarden.ledger.hangs import list_hangs
from jobwarden.ledger.period_usage import usage_in
from jobwarden.ledger.suspects import list_suspects
from jobwarden.model.metrics import Signal
from jobwarden.model.period import Period
from jobwarden.model.units import GIB, parse_duration
from jobwarden.notify.notifications import Notifications
from jobwarden.telemetry.base import AgentAnswer, UsageSources
from tests.support.runs import Source
from tests.support.world import World

ALWAYS = Period(0, 4e9)

# Gauges, and rates of counters, by the value of their Signal.
CARD = {"power_limit": 700, "vram_observed": 1}
TRAINS = {"load": 0.98, "power": 600, "vram_busy": 0.4, "vram": 60 * GIB}
HANGS = {"load": 1.0, "power": 110, "vram_busy": 0.0, "vram": 60 * GIB}
IDLES = {"load": 0.0, "power": 70, "vram_busy": 0.0, "vram": 0.4 * GIB}


class Watched(World):
    def __init__(self, state_dir, server, *rules, **config):
        self.server, self._cards = server, {}
        super().__init__(state_dir, *rules, **{"email": server.config(time_zone="UTC", timeout="1m")} | config)

    def start(self, *states, **fields):
        fake = self.submit(*[0.0] * len(states), **fields)
        fake.lacks = set(Signal)  # the states give all but its use and its memory's size
        self._cards[fake.job.raw_id] = [Source({}) for _ in states]
        self.set(fake, *states)
        return fake

    def set(self, fake, *states):
        """One state for each GPU. None leaves a signal out."""
        fake.loads = [state["load"] for state in states]
        for card, state in zip(self._cards[fake.job.raw_id], states, strict=True):
            card.signals = {Signal(name): value for name, value in (CARD | state).items() if name != "load"}

    def play(self, fake, *stages):
        for duration, *states in stages:
            self.set(fake, *states)
            self.run(duration)

    def run(self, duration):
        for _ in range(round(parse_duration(duration) / (interval := self.evaluator.interval + 0))):
            self.advance(interval)
            for card in (card for cards in self._cards.values() for card in cards):
                card.read = card.values(0, interval)
            self.evaluator.run_once()
            self.recorder.run_once()

    def restart(self):
        super().restart()
        self.recorder = Recorder(self._wiring(), self.ledger, self.evaluator.time, self.health)

    def reload(self, *rules, **config):
        super().reload(*rules, **config)
        self.recorder.wiring = self._wiring()

    def _wiring(self):
        wiring = super()._wiring()
        return replace(wiring, notifier=Notifications(wiring.config, "lab"), usage=UsageSources(agents=self))

    def ended_between(self, since, until):
        return []

    def usage(self, jobs_on):
        live = {node: {} for node in jobs_on}
        for raw_id, readings in self._scrape().items():
            for reading in (each for each in readings if each.node in live):
                cards = self._cards[raw_id]
                gpus = tuple(replace(gpu, values=gpu.values | cards[int(gpu.index)].read) for gpu in reading.gpus)
                live[reading.node][raw_id] = replace(reading, gpus=gpus)
        return {node: AgentAnswer(self.clock.wall(), readings) for node, readings in live.items()}

    def hang_mails(self):
        return [mail for mail in self.server.mails if "hung" in mail.subject]

    def hangs(self):
        return list_hangs(self.ledger, ALWAYS, 100, scope=None).rows

    def suspects(self):
        return list_suspects(self.ledger, ALWAYS)

    def sums(self, period=ALWAYS):
        return usage_in(self.ledger, period)[0]
