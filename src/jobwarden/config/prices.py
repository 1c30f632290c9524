"""The `prices:` section of the evaluator's file."""

import re
from typing import Annotated

from msgspec import Meta, field

from jobwarden.model.gpu_names import PARTITION
from jobwarden.model.settings import Section

ANY_MODEL = "*"

Price = Annotated[float, Meta(ge=0, le=1e9)]


class Prices(Section, frozen=True, kw_only=True):
    currency: Annotated[str, Meta(max_length=16)] = ""
    cpu_hour: Price = 0.0
    gpu_hour: Annotated[dict[str, Price], Meta(max_length=200)] = field(default_factory=dict)  # by model

    def __post_init__(self) -> None:
        if not (self.cpu_hour or self.gpu_hour):
            raise ValueError("give `cpu_hour`, or `gpu_hour` with a price for each model, as in {H100: 2.50}")
        if not all(key == ANY_MODEL or _words(key) for key in self.gpu_hour):
            raise ValueError("gpu_hour: name a model in words, such as H100, or write '*' for any other")

    def of_gpu(self, model: str) -> float | None:
        """The price of the key with most words, all of which are in the model's name.

        A slice's name includes its card's, so it takes only a key that has MIG, or partition.
        """
        words = _words(model)
        fitting = [key for key in self.gpu_hour if _words(key) and _words(key) <= words]
        fitting = [key for key in fitting if words & {"mig", PARTITION} <= _words(key)]
        return self.gpu_hour.get(max(fitting, key=lambda key: len(_words(key)), default=ANY_MODEL))


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+(?:[.+][a-z0-9]+)*", name.lower()))
