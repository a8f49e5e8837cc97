"""Listing an input's partitions, and opening only some of them."""

from collections.abc import Sequence
from dataclasses import replace

from streampca.errors import Error
from streampca.execution.runtime import Runtime
from streampca.job import stages
from streampca.job.periods import Member, Period, hive_value, periods_of, window
from streampca.sources import open_source
from streampca.sources.base import Request, Source, fingerprint
from streampca.sources.paths import Inputs

# Each of their files is one partition that stands alone, so it need not be opened to be listed.
_SEPARATE_FILES = ("parquet", "csv", "npy", "npz", "anndata")


class Catalogue:
    def __init__(self, inputs: Inputs, request: Request, runtime: Runtime | None) -> None:
        self._inputs, self._request = inputs, request
        by, state = request.job.input.partition_by, request.job.state
        values = {str(file.path): hive_value(file, by) for file in inputs.files}
        self._whole: Source | None = None
        if inputs.format in _SEPARATE_FILES:
            members = [
                Member(str(f.path), fingerprint(f.path), values[str(f.path)]) for f in inputs.files
            ]
        else:
            self._whole = stages.opened(inputs, request, runtime).in_periods(request)
            members = [
                Member(
                    each.name,
                    each.fingerprint,
                    values.get(str(each.path), each.value) if by else None,
                )
                for each in self._whole.partitions
            ]
        self._fingerprints = {member.name: member.fingerprint for member in members}
        try:
            self.periods = periods_of(members, by, state.is_ordered)
            self.fitted, self.scored, self.absent = window(self.periods, state, not request.fitted)
        except Error:
            self.close()
            raise

    def close(self) -> None:
        if self._whole:
            self._whole.close()

    def source(self, periods: Sequence[Period]) -> Source:
        """These partitions, in this order."""
        names = [name for period in periods for name in period.members]
        source = self._whole or self._opened(set(names))
        own = {partition.name: partition for partition in source.partitions}
        for name in names:
            if own[name].fingerprint != self._fingerprints[name]:
                raise Error(f"{name} changed during the run. Run again once it is complete.")
        return replace(source, partitions=[own[name] for name in names])

    def _opened(self, names: set[str]) -> Source:
        """The first file with rows comes too: it settles the columns that others must match."""
        files = self._inputs.files
        for count in (1, len(files)):
            some = [f for place, f in enumerate(files) if place < count or str(f.path) in names]
            try:
                source = open_source(replace(self._inputs, files=some), self._request)
            except Error:
                if len(some) == len(files):
                    raise
            else:
                if source.partitions[0].rows:
                    break
        return source
