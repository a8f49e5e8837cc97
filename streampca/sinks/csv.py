"""One CSV file, in UTF-8. A hidden file beside it holds the model's id."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streampca.core.workspace import Workspace
from streampca.errors import Error
from streampca.sinks.base import Results, Sink
from streampca.sinks.concatenation import concatenate, parts_folder
from streampca.sinks.tables import arrow_schema, check_columns, tables
from streampca.storage.locations import make_folder
from streampca.storage.stamps import csv_stamp, stamp_csv


class CsvSink(Sink):
    @staticmethod
    def is_ours(path: Path) -> bool:
        return csv_stamp(path) is not None

    def check(self) -> None:
        check_columns(self.layout)
        for field in arrow_schema(self.layout):
            kind = getattr(field.type, "storage_type", field.type)
            if pa.types.is_nested(kind) or "binary" in str(kind):
                raise Error(
                    f"Column {field.name!r} holds {field.type}, which CSV cannot store. "
                    "Write .parquet instead, or leave the column out."
                )

    def prepare(self) -> None:
        make_folder(parts_folder(self.path))

    def write(self, part: int, results: Iterable[Results], workspace: Workspace) -> None:
        with self.created(parts_folder(self.path) / str(part)) as file:
            for table in tables(self.layout, results, workspace):
                write_table(table, file, header=False)

    def finish(self) -> None:
        header = io.BytesIO()
        write_table(arrow_schema(self.layout).empty_table(), header, header=True)
        concatenate(self.path, header.getvalue(), len(self.layout.edges) - 1)
        stamp_csv(self.path, self.target, self.layout.model_id)


def write_table(table: pa.Table, file: IO[bytes], header: bool) -> None:
    """Write a table so that a spreadsheet runs none of its text as a formula."""
    texts = pa.string(), pa.large_string(), pa.string_view()
    columns = [_inert(column) if column.type in texts else column for column in table.columns]
    names = _inert(pa.array(table.column_names)).to_pylist() if header else table.column_names
    options = pa.csv.WriteOptions(include_header=header, batch_size=8192)
    pa.csv.write_csv(pa.table(columns, names=names), file, options)


def _inert(texts: pa.Array) -> pa.Array:
    texts = texts.cast(pa.large_string())
    guarded = pc.replace_substring_regex(texts, r"^(\s*[=+\-@]|[\t\r])", r"'\1")
    return pc.if_else(pc.match_substring_regex(texts, r"^[+-][\d.]+$"), texts, guarded)
