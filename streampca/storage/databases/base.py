"""What reading and writing ask of a database, in standard SQL."""

import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from typing import Any, ClassVar
from urllib.parse import unquote

import pyarrow as pa

from streampca.errors import Error
from streampca.settings import Sql

STAMP = re.compile(r"streampca model_id [0-9a-f]*")


class Database:
    shares_connection: ClassVar[bool] = False  # only one connection can see a fixed set of rows

    def __init__(self, settings: Sql, writes: bool) -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def execute(self, statement: str) -> None:
        raise NotImplementedError

    def commit(self) -> None:
        self.execute("COMMIT")

    def batches(
        self, query: str, schema: pa.Schema | None = None
    ) -> Generator[pa.RecordBatch, None, None]:
        """Stream a query's rows. `schema` is what `header` made of them, if it was asked."""
        raise NotImplementedError

    def header(self, rows: str) -> pa.Schema:
        """The columns of `rows`, which can follow FROM."""
        raise NotImplementedError

    def tuples(self, query: str) -> list[tuple[Any, ...]]:
        batches = self.batches(query)
        return [
            row for b in batches for row in zip(*(c.to_pylist() for c in b.columns), strict=True)
        ]

    def export_snapshot(self) -> str | None:
        """Fix the rows that this connection sees, and return how others can see the same."""
        return None

    def import_snapshot(self, snapshot: str) -> None:
        raise NotImplementedError

    def estimate(self, rows: str) -> int:
        return int(self.tuples(f"SELECT count(*) FROM {rows}")[0][0])

    def plain(self, field: pa.Field, exact: bool) -> tuple[str, pa.DataType]:
        """How to select a column in a type that Arrow can use, and that type."""
        return self.name(field.name), field.type

    def checksum(self, columns: Sequence[str]) -> str | None:
        """An aggregate that changes with any cell of these expressions, in any order of rows."""
        return None

    def name(self, identifier: str) -> str:
        return '"' + identifier.replace('"', '""') + '"'

    def table_name(self, table: str) -> str:
        return ".".join(map(self.name, table.split(".")))

    def literal(self, value: object) -> str:
        if isinstance(value, int | Decimal) or (isinstance(value, float) and abs(value) < 1e308):
            return str(value)
        return "'" + str(value).replace("'", "''") + "'"

    def among(self, column: str, values: Iterable[object]) -> str:
        """A condition that holds where a column has one of these values, which may be null."""
        given = list(values)
        known = ", ".join(self.literal(value) for value in given if value is not None)
        tests = [f"{column} IN ({known})"] * bool(known) + [f"{column} IS NULL"] * (None in given)
        return " OR ".join(tests) or "1 = 0"

    def lock(self, table: str) -> None:
        """Wait until no other run is writing a table, and keep others out until the commit."""

    def columns(self, table: str) -> list[str] | None:
        """None if there is no such table."""
        raise NotImplementedError

    def is_stamped(self, table: str) -> bool:
        raise NotImplementedError

    def stamp(self, table: str, model_id: str) -> None:
        raise NotImplementedError

    def insert(self, table: str, rows: pa.RecordBatchReader, create: bool) -> None:
        raise NotImplementedError


def restamped(comment: str | None, model_id: str) -> str:
    """A table's comment, with the model's id in it once."""
    return f"{STAMP.sub('', comment or '').strip()} streampca model_id {model_id}".strip()


@contextmanager
def guarded(settings: Sql, action: str) -> Iterator[None]:
    """Turn a driver's failure into an error that holds no password."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        if type(error).__module__ == "builtins" and not isinstance(error, OSError):
            raise
        text = " ".join(str(error).split())
        for secret in sorted(_secrets(settings), key=len, reverse=True):
            text = text.replace(secret, "***")
        # Not chained: the driver's own message may quote the URL.
        raise Error(f"Cannot {action} {settings.place}: {text[:600].rstrip('.')}.") from None


def _secrets(settings: Sql) -> set[str]:
    url = settings.url.get_secret_value()
    passwords = re.findall(r"://[^:/]*:(.*)@", url)
    passwords += re.findall(r"(?i)(?:password|pwd|token|secret|key)=([^&;]+)", url)
    # A driver cuts a password at any of these that was not escaped, and quotes the pieces.
    pieces = [
        piece for password in passwords for piece in re.split(r"[@/:?#%]", password) if piece[2:]
    ]
    options = [value.get_secret_value() for value in settings.options.values()]
    found = {*passwords, *map(unquote, passwords), *pieces, *(each for each in options if each[3:])}
    return (found | {url} if passwords else found) - {""}
