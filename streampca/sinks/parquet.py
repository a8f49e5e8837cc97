"""A folder of Parquet parts whose names sort in row order."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from streampca.core.workspace import Workspace
from streampca.sinks.base import Results, Sink
from streampca.sinks.tables import arrow_schema, check_columns, tables
from streampca.storage.locations import children, make_folder
from streampca.storage.stamps import MODEL_ID, STAMP

_MARKER = "_SUCCESS"
_OURS = re.compile(rf"part(-\d{{5}})+\.parquet|{_MARKER}|\.DS_Store")


def _holds_only_parts(folder: Path) -> bool:
    return all(
        _holds_only_parts(folder / name) if is_folder and "=" in name else _OURS.fullmatch(name)
        for name, is_folder in children(folder)
    )


class ParquetSink(Sink):
    @staticmethod
    def is_ours(path: Path) -> bool:
        marker = path / _MARKER
        return (
            marker.is_file()
            and marker.read_bytes().startswith(f'{{"{STAMP}"'.encode())
            and _holds_only_parts(path)
        )

    def check(self) -> None:
        check_columns(self.layout)

    def prepare(self) -> None:
        make_folder(self.path)

    def write(self, part: int, results: Iterable[Results], workspace: Workspace) -> None:
        path, layout = self.path / f"part-{part:05}.parquet", self.layout
        self._write(path, arrow_schema(layout), tables(layout, results, workspace))

    def finish(self) -> None:
        stamp = {STAMP: {MODEL_ID: self.layout.model_id}}
        (self.path / _MARKER).write_text(json.dumps(stamp))

    def _write(self, path: Path, schema: pa.Schema, every: Iterable[pa.Table]) -> None:
        keys = self.layout.keys or pa.schema([])
        scalars = [variable.name for variable in self.layout.variables if not variable.shape]
        texts = [field.name for field in keys if not pa.types.is_primitive(field.type)]
        # Numbers barely compress, and nobody filters on a range of one score.
        with (
            self.created(path, pa.OSFile) as file,
            pq.ParquetWriter(
                file,
                schema,
                use_dictionary=[MODEL_ID] if MODEL_ID in schema.names else False,
                compression=dict.fromkeys(texts, "snappy") or "none",
                write_statistics=keys.names + scalars,
                write_batch_size=8192,
            ) as writer,
        ):
            for table in every:
                writer.write_table(table)
