"""Connections to databases, with what differs between their dialects."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import TypeVar

from pydantic import SecretStr

from streampca.settings import Compute, Sql
from streampca.storage.databases.base import Database, guarded

S = TypeVar("S", bound=Sql)

_LARGE_BUDGET = 8_000_000_000
_MODULES = {
    "postgresql": "postgres",
    "postgres": "postgres",
    "duckdb": "duckdb",
    "sqlite": "sqlite",
}


def engine_bytes(compute: Compute) -> int:
    """What a database that runs in this process may hold."""
    return (compute.memory or _LARGE_BUDGET) // 8


def within_budget(settings: S, compute: Compute) -> S:
    if settings.scheme != "duckdb":
        return settings
    # Each of its threads needs buffers of its own.
    size = engine_bytes(compute)
    limits = {
        "memory_limit": f"{size}B",
        "threads": str(min(size // 200_000_000 + 1, os.cpu_count() or 1)),
    }
    options = {key: SecretStr(value) for key, value in limits.items()} | settings.options
    return settings.model_copy(update={"options": options})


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
