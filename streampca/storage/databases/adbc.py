"""Any database that has an ADBC driver."""

from collections.abc import Generator
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import pyarrow as pa
from adbc_driver_manager import dbapi

from streampca.errors import Error
from streampca.settings import Sql
from streampca.storage.databases.base import Database

_RESULTS = {"pc1", "q", "t2", "outlier"}


class Adbc(Database):
    def __init__(self, settings: Sql, writes: bool) -> None:
        name, url = settings.driver or settings.scheme, settings.url.get_secret_value()
        options = {key: value.get_secret_value() for key, value in settings.options.items()}
        package = f"adbc_driver_{name.removeprefix('adbc_driver_')}"
        self.connection: Any
        if package.isidentifier() and find_spec(package):
            driver = import_module(package).connect(
                url, **{"db_kwargs": options} if options else {}
            )
            connection = import_module("adbc_driver_manager").AdbcConnection(driver)
            self.connection = dbapi.Connection(driver, connection)
        else:  # A shared library, or a manifest that the driver manager can find.
            self.connection = dbapi.connect(driver=name, db_kwargs={"uri": url, **options})

    def close(self) -> None:
        self.connection.close()

    def execute(self, statement: str) -> None:
        with self.connection.cursor() as cursor:
            cursor.adbc_statement.set_sql_query(statement)
            cursor.adbc_statement.execute_update()

    def commit(self) -> None:
        self.connection.commit()

    def batches(
        self, query: str, schema: pa.Schema | None = None
    ) -> Generator[pa.RecordBatch, None, None]:
        with self.cursor() as cursor:
            cursor.execute(query)
            yield from cursor.fetch_record_batch()

    def cursor(self) -> Any:
        return self.connection.cursor()

    def header(self, rows: str) -> pa.Schema:
        # Some drivers learn the types only from rows.
        return self._header(f"SELECT * FROM {rows} LIMIT 1000")

    def literal(self, value: object) -> str:
        if "\\" in str(value):  # Dialects differ on what it means.
            raise Error(f"The partition {value!r} holds a backslash. Partition by another column.")
        return super().literal(value)

    def columns(self, table: str) -> list[str] | None:
        *groups, name = table.split(".")
        found = self.connection.adbc_get_objects(table_name_filter=name).read_all().to_pylist()
        for catalog in found:
            for schema in catalog["catalog_db_schemas"]:
                for each in schema["db_schema_tables"]:
                    if each["table_name"] == name and groups[-1:] in (
                        [],
                        [schema["db_schema_name"]],
                    ):
                        return [column["column_name"] for column in each["table_columns"]]
        return None

    def is_stamped(self, table: str) -> bool:
        """Standard SQL has no place for a stamp, so the columns must tell."""
        return set(self.columns(table) or ()) >= _RESULTS

    def stamp(self, table: str, model_id: str) -> None:
        pass

    def insert(self, table: str, rows: pa.RecordBatchReader, create: bool) -> None:
        *groups, name = table.split(".")
        place = dict(zip(["db_schema_name", "catalog_name"], reversed(groups), strict=False))
        with self.connection.cursor() as cursor:
            cursor.adbc_ingest(name, rows, "create" if create else "append", **place)

    def _header(self, query: str) -> pa.Schema:
        with self.cursor() as cursor:
            cursor.execute(query)
            return cursor.fetch_arrow_table().schema
