"""What an estimator has learnt. Adding rows is cheap: the solve waits until it is needed."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from streampca.core.model import Model, Recipe
from streampca.estimator.applying import Applier
from streampca.execution.passes import Gathered
from streampca.job.stages import solved
from streampca.settings import Compute, Job
from streampca.sources.base import Request


@dataclass(frozen=True)
class State:
    recipe: Recipe
    gathered: Gathered
    compute: Compute
    known: Model | None = None

    @classmethod
    def of(cls, model: Model, tally: Counter[str], compute: Compute) -> Self:
        return cls(model.recipe, Gathered(model.moments, tally, ()), compute, model)

    @cached_property
    def model(self) -> Model:
        return self.known or solved(self.recipe, self.gathered)

    @cached_property
    def applier(self) -> Applier:
        return Applier.of(self.model, Request(Job(compute=self.compute), self.recipe))
