"""The times at which a GPU went idle or back to work, at which it last showed work, and at which a level last fell."""

from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Values
from jobwarden.model.usage import ActivityChange, GpuUsage

IDLE_BELOW = 0.05  # of the time between two readings
MOST_CHANGES = 32
MOST_HIGHS = 64
_NEARLY = 0.95
_SHORTEST_BREAK = 120.0  # seconds; a shorter pause in work, or gap in the data, is forgotten once it is over
_SHORTEST_GAP = 5.0
_LONGEST_STEP = 150.0  # over a longer one, the totals do not tell when the work was done
_AT_REST = 0.01  # memory or arithmetic that is active for no more of the time shows no work
_MEMORY_BUSY, _MEMORY_OBSERVED, _PROFILED = Signal.GPU_MEMORY_BUSY, Signal.GPU_MEMORY_OBSERVED, Signal.GPU_PROFILED
_UNITS = (Signal.GPU_TENSOR, Signal.GPU_FP16, Signal.GPU_FP32, Signal.GPU_FP64, Signal.GPU_DRAM)


def note_activity(changes: list[ActivityChange], start: float, end: float, busy: float, observed: float) -> None:
    """Between two times, the GPU was `observed` for so many seconds and `busy` for so many."""
    seconds = end - start
    if observed <= 0 or observed < seconds / 2:
        if seconds < _SHORTEST_GAP:
            return
        state = None
    elif busy < IDLE_BELOW * min(observed, _LONGEST_STEP):
        state = False
    else:
        state = True if seconds <= _LONGEST_STEP or observed - busy < _SHORTEST_BREAK else None
    if changes and changes[-1].busy is state:
        return
    short = len(changes) > 1 and start - changes[-1].at < _SHORTEST_BREAK
    if short and changes[-2].busy is state and state is not None and not changes[-1].busy:
        changes.pop()
    else:
        changes.append(ActivityChange(start, state))
        del changes[:-MOST_CHANGES]


def note_work(gpu: GpuUsage, age: float, growth: Values) -> None:
    """`growth` is that of the GPU's counters up to this run time. A kernel that only waits keeps these at rest."""
    if (watched := growth.get(_MEMORY_OBSERVED)) and (busy := growth.get(_MEMORY_BUSY)) is not None:
        span = gpu.memory_watched
        gpu.memory_watched = span[0] if span and age - watched - span[1] < _SHORTEST_BREAK else age - watched, age
        if busy > _AT_REST * watched:
            gpu.worked_at = age
    if (profiled := growth.get(_PROFILED)) and any(growth.get(unit, 0.0) > _AT_REST * profiled for unit in _UNITS):
        gpu.worked_at = age


def note_level(highs: list[tuple[float, float]], age: float, level: float) -> None:
    """Keeps, for every level, when it was last reached, to within a twentieth of it."""
    highest = level
    while highs and highs[-1][1] * _NEARLY <= level:
        highest = max(highest, highs.pop()[1])
    highs.append((age, highest))
    del highs[1 : -MOST_HIGHS + 1]
