"""Parquet in key=value folders, of which a run replaces only those that it scored."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streampca.core.workspace import Workspace
from streampca.errors import Error, listing
from streampca.sinks.base import Results
from streampca.sinks.parquet import ParquetSink
from streampca.sinks.tables import arrow_schema, tables
from streampca.sources.paths import HIVE_NULL
from streampca.storage.locations import children, is_remote, open_file, store_of


class PartitionedSink(ParquetSink):
    def check(self) -> None:
        super().check()
        for old in self._earlier_files():
            with open_file(old) as file:
                names = pq.read_schema(file).names
            if old.parent.name.partition("=")[0] != self._prefix or names != self._schema.names:
                raise Error(
                    f"{self.target} has other columns or partitions than this job writes: "
                    f"{listing(names)}. Remove it to score all partitions anew, or choose another "
                    "path."
                )
            break

    def write(self, part: int, results: Iterable[Results], workspace: Workspace) -> None:
        runs = groupby(self._by_folder(tables(self.layout, results, workspace)), lambda run: run[0])
        for number, (folder, own) in enumerate(runs):
            if not is_remote(self.path):
                (self.path / folder).mkdir(exist_ok=True)
            path = self.path / folder / f"part-{part:05}-{number:05}.parquet"
            self._write(path, self._schema, (table for _, table in own))

    def finish(self) -> None:
        """Carry the other partitions over, so that the whole folder is still replaced at once."""
        # Noted first, since after a kill the carried ones would pass for scored.
        if not (note := self.path.with_name("scored.json")).exists():
            folders = children(self.path) if self.path.is_dir() else ()
            with self.created(note) as file:
                file.write(json.dumps([name for name, _ in folders]).encode())
        scored = set(json.loads(note.read_bytes()))
        for old in self._earlier_files():
            if old.parent.name not in scored:
                _share(old, self.path / old.parent.name / old.name)
        super().finish()

    @property
    def _prefix(self) -> str:
        return quote(str(self.layout.partition_by), safe="")

    @property
    def _schema(self) -> pa.Schema:
        schema = arrow_schema(self.layout)
        return schema.remove(schema.get_field_index(self.layout.partition_by))

    def _by_folder(self, every: Iterable[pa.Table]) -> Iterator[tuple[str, pa.Table]]:
        for table in every:
            values = table[self.layout.partition_by].combine_chunks()
            codes = np.asarray(values.dictionary_encode(null_encoding="encode").indices)
            rest = table.drop_columns(self.layout.partition_by)
            for start, stop in pairwise([0, *(np.flatnonzero(np.diff(codes)) + 1), len(codes)]):
                value = values[start].as_py()
                yield (
                    f"{self._prefix}={HIVE_NULL if value is None else quote(str(value), safe='')}",
                    rest[start:stop],
                )

    def _earlier_files(self) -> Iterator[Path]:
        for name, is_folder in children(self.target) if self.target.is_dir() else ():
            inside = (
                [self.target / name / each for each, _ in children(self.target / name)]
                if is_folder
                else [self.target / name]
            )
            yield from (path for path in inside if path.suffix == ".parquet")


def _share(old: Path, new: Path) -> None:
    if is_remote(old):
        store, key = store_of(old)
        store.cp_file(key, store_of(new)[1])
        return
    new.parent.mkdir(exist_ok=True)
    new.unlink(missing_ok=True)
    try:
        os.link(old, new)
    except OSError:  # Not every file system has links.
        shutil.copy2(old, new)
