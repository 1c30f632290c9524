"""The times at which a GPU went idle or back to work, and at which its power last fell."""

from jobwarden.model.usage import ActivityChange

IDLE_BELOW = 0.05  # of the time between two readings
MOST_CHANGES = 32
MOST_HIGHS = 64
_NEARLY = 0.95
_SHORTEST_BREAK = 120.0  # seconds; a shorter pause in work, or gap in the data, is forgotten once it is over
_SHORTEST_GAP = 5.0
_LONGEST_STEP = 150.0  # over a longer one, the totals do not tell when the work was done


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


def note_power(highs: list[tuple[float, float]], age: float, watts: float) -> None:
    """Keeps, for every level of power, when it was last reached, to within a twentieth of the level."""
    highest = watts
    while highs and highs[-1][1] * _NEARLY <= watts:
        highest = max(highest, highs.pop()[1])
    highs.append((age, highest))
    del highs[1 : -MOST_HIGHS + 1]
