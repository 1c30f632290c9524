class FakeClock:
    def __init__(self, wall=1_800_000_000.0):
        self.wall_time, self.uptime, self.boot_id = wall, 1000.0, "first"

    def wall(self):
        return self.wall_time

    def monotonic(self):
        return self.uptime

    def boot(self):
        return self.boot_id

    def advance(self, seconds):
        self.wall_time += seconds
        self.uptime += seconds
