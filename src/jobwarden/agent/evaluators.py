"""Lets two evaluators that act on one cluster learn of each other, since both ask the same agents."""

MOST_KEPT = 8
LONGEST_NAME = 100


class Evaluators:
    def __init__(self) -> None:
        self._names: list[str] = []  # in the order in which they last asked

    def since_last_request(self, name: str) -> list[str]:
        """The others that have asked since this one last did. So one that has only taken over sees none."""
        if not (name := name[:LONGEST_NAME]):
            return []
        others = self._names[self._names.index(name) + 1 :] if name in self._names else []
        self._names = [*(each for each in self._names if each != name), name][-MOST_KEPT:]
        return others
