"""What an estimator has learnt. Adding rows is cheap: the solve waits until it is needed."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from streampca.core.model import Model, Recipe
from streampca.core.moments import Margins
from streampca.core.sample import Sample
from streampca.errors import Error
from streampca.estimator.applying import Applier
from streampca.execution.routes.common import check_enough
from streampca.execution.routes.covariance import Gathered, with_limits
from streampca.settings import Compute, Job
from streampca.sources.base import Request


@dataclass(frozen=True)
class State:
    recipe: Recipe
    tally: Counter[str]
    compute: Compute
    learnt: Model | Gathered  # the second until a result is needed
    sample: Sample | None = None  # of the rows behind a model that was fitted here

    def gathered(self) -> Gathered:
        """What more rows can be added to. Where earlier rows left no sample, none is kept."""
        if isinstance(self.learnt, Gathered):
            return self.learnt
        return Gathered(
            self.learnt.stored_moments("partial_fit"), self.sample or Sample.expecting(0, None)
        )

    def __getstate__(self) -> dict[str, object]:
        """A pickled estimator is a stored model, so it holds no rows."""
        try:
            learnt: Model | Gathered = self.model
        except Error:
            learnt = Gathered(self.gathered().moments, Sample.expecting(0, None))
        return vars(State(self.recipe, self.tally, self.compute, learnt))

    @property
    def margins(self) -> Margins:
        learnt = self.learnt
        return learnt.moments.margins if isinstance(learnt, Gathered) else learnt.margins

    @cached_property
    def model(self) -> Model:
        if isinstance(self.learnt, Model):
            return self.learnt
        check_enough(self.margins.count, self.tally, self.recipe)
        return with_limits(Model.solved(self.recipe, self.learnt.moments), self.learnt.sample)

    @cached_property
    def applier(self) -> Applier:
        return Applier.of(self.model, Request(Job(compute=self.compute), self.recipe))
