"""Connections to databases, with what differs between their dialects."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module

from streampca.settings import Sql
from streampca.storage.databases.base import Database, guarded

_MODULES = {
    "postgresql": "postgres",
    "postgres": "postgres",
    "duckdb": "duckdb",
    "sqlite": "sqlite",
}


def database_type(settings: Sql) -> type[Database]:
    """A named `driver` is always reached through ADBC, in standard SQL."""
    name = "adbc" if settings.driver else _MODULES.get(settings.scheme, "adbc")
    kind: type[Database] = getattr(import_module(f"{__name__}.{name}"), name.title())
    return kind


@contextmanager
def connected(settings: Sql, action: str, writes: bool = False) -> Iterator[Database]:
    """Yield a connection in a transaction. What is not committed by the end is discarded."""
    with guarded(settings, action):
        database = database_type(settings)(settings, writes)
    try:
        yield database
    finally:
        with suppress(Exception):  # A connection that was cut has already said so.
            database.close()
