"""Fitting from stored summaries, reading only the partitions that have none."""

import hashlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from streampca.core.grid import Grid
from streampca.core.model import Model
from streampca.core.native import one_blas_thread
from streampca.core.schema import Features
from streampca.errors import Error, listing
from streampca.execution.passes import scanning
from streampca.execution.plan import Plan, plan_fit
from streampca.execution.routes.common import check_enough
from streampca.execution.routes.covariance import with_limits
from streampca.execution.routes.stored import save_summaries
from streampca.execution.runtime import Runtime
from streampca.job import stages
from streampca.job.catalogue import Catalogue
from streampca.job.periods import Period
from streampca.sources.base import Request
from streampca.storage.state import StateFolder, Stored, digest


class Incremental:
    def __init__(self, folder: StateFolder, catalogue: Catalogue, request: Request) -> None:
        self._folder, self._catalogue, self._request = folder, catalogue, request
        self._features = catalogue.source(()).schema.features
        self._basis, self.warnings = basis_of(request, self._features), list[str]()
        earlier, key = folder.notes().get("basis", self._basis), digest(self._basis)
        if changed := [name for name in self._basis if self._basis[name] != earlier.get(name)]:
            self.warnings.append(f"The state is rebuilt, since {listing(changed)} changed.")
        self._names = {p.name: digest(key, p.name, p.fingerprint) for p in catalogue.periods}
        self.read: list[Period] = []

    def plan(self) -> Plan:
        """Of reading the partitions that have no summary."""
        stored = self._folder.names()
        self.read = [p for p in self._catalogue.fitted if self._names[p.name] not in stored]
        source = self._catalogue.source(self.read)
        if source.schema.features != self._features:
            raise Error(
                f"The files disagree: the first has the features {self._features}, but with the "
                f"new ones they are {source.schema.features}. Name them in input.columns."
            )
        return plan_fit(
            source, self._request, source.rows, apart=self._summary_of_members(), stored_for="state"
        )

    def fit(self, plan: Plan, runtime: Runtime) -> tuple[Model, Counter[str]]:
        """Return the model and its tally, in which earlier runs read `rows_restored`."""
        folder, rows_read, read = self._folder, 0, list[Period]()
        while True:
            if self.read:
                with scanning(plan, self._request, runtime=runtime) as scan:
                    names, in_all = self._summary_of_members(), len(self._catalogue.fitted)
                    own = save_summaries(scan, folder, names, in_all)
                    rows_read += own["rows_read"] - own["rows_restored"]
            read += self.read
            if total := self._merged():
                break
            self.warnings.append(
                "Some of the state was damaged, so its partitions were read again."
            )
            plan = self.plan()
        self.read, recipe = read, stages.recipe_for(self._features, self._request)
        check_enough(total.moments.count, total.tally, recipe)
        model = Model.solved(
            recipe, total.moments, lambda n: plan.budget.slots(plan.footprint.solving(n))
        )
        tally = Counter(total.tally)
        tally["rows_restored"] = tally["rows_read"] - rows_read
        return with_limits(model, total.sample.evened()), tally

    def unscored(self, output: str, has_rows: bool) -> Sequence[Period]:
        """The partitions that an output lacks, or holds in an older form."""
        marks = self._marks(output) if has_rows else set()
        return [
            period for period in self._catalogue.scored if self._names[period.name] not in marks
        ]

    def mark_scored(self, output: str, owed: Sequence[Period]) -> None:
        """Once the output is published, it holds every partition but those still `owed`."""
        marks = self._marks(output) | {self._names[each.name] for each in self._catalogue.scored}
        marks = (marks & set(self._names.values())) - {self._names[period.name] for period in owed}
        self._folder.note(scored={"output": self._output_key(output), "partitions": sorted(marks)})

    def _marks(self, output: str) -> set[str]:
        done = self._folder.notes().get("scored", {})
        return set(done["partitions"]) if done.get("output") == self._output_key(output) else set()

    def _output_key(self, output: str) -> str:
        job = self._request.job
        return digest(
            output,
            job.pca.model_dump(exclude={"solver", "precision"}),
            job.input.keys,
            job.input.feature_weights,
        )

    def _summary_of_members(self) -> dict[str, str]:
        return {
            member: self._names[period.name] for period in self.read for member in period.members
        }

    def _merged(self) -> Stored | None:
        """The last run's total is kept, so that adding to it need not load every summary."""
        folder, fitted = self._folder, self._catalogue.fitted
        names = [self._names[period.name] for period in fitted]
        earlier, whole = folder.notes().get("merged", []), digest(sorted(names))
        parts, known = names, set(earlier)
        if earlier and known <= set(names) and digest(sorted(earlier)) in folder.names():
            parts = [digest(sorted(earlier)), *(name for name in names if name not in known)]
        total: Stored | None = None
        with one_blas_thread():
            for name in parts:
                if (stored := folder.load(name)) is None:
                    return None
                total = total.merge(stored) if total else stored
        if total is None:
            raise Error("The input has no rows. Check it, and input.select.")
        if parts != [whole]:
            folder.save(whole, total)
        folder.note(basis=self._basis, merged=names)
        folder.keep_only({whole, *self._names.values()})
        return total


def basis_of(request: Request, features: Features) -> dict[str, str]:
    """Digests of all that decides a partition's moments, beside its rows."""
    given, by = request.job.input, request.job.input.partition_by
    facts = {
        "the features": _identity(features),
        "pca.center_by": request.center_by,
        "input.select": {key: ends for key, ends in given.select.items() if key != by},
        "input.sql": given.sql
        and (given.sql.place, given.sql.query, given.sql.table, given.sql.updated_column),
    }
    keys = (
        "partition_by",
        "variable",
        "sample_dims",
        "csv",
        "missing",
        "missing_values",
        "row_weights",
    )
    facts |= {f"input.{key}": value for key, value in given.model_dump(include=set(keys)).items()}
    return {name: digest(value) for name, value in facts.items()}


def _identity(features: Features) -> object:
    if not isinstance(features, Grid):
        return [(column.name, column.shape) for column in features.columns]
    cells = hashlib.sha256()
    for field in features.fields:
        for array in (field.states, *(each.values for each in field.coordinates.values())):
            cells.update(np.ascontiguousarray(array).tobytes())
    return features.parts, cells.hexdigest()
