"""The kinds of value that settings take, and the forms in which people write them."""

import codecs
import os
import re
import reprlib
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
)


def as_tuple(value: object) -> object:
    return (value,) if isinstance(value, str | os.PathLike | Real) else value


def as_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def location(path: str) -> str:
    if "://" not in path:
        return os.path.expanduser(path)
    url = urlsplit(path)
    if url.password or "=" in url.query:
        raise ValueError(
            "a URL may not hold a password or a token, since it appears in messages; "
            "give credentials through the environment"
        )
    return url.path if url.scheme == "file" else path


def bounds(value: object) -> object:
    pair = value if isinstance(value, list | tuple) else (value, value)
    if len(pair) != 2:
        raise ValueError("should be one value, or the two ends of a range as in [1980, 2010]")
    return [None if end is None else str(end) for end in pair]


def character(value: object) -> object:
    names = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " "}
    return names.get(value, value) if isinstance(value, str) else value


def encoding_name(name: str) -> str:
    try:
        b"".decode(name)
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError("is no known encoding; try utf-8, utf-16, latin-1 or cp1252") from None


def scheduler_name(name: str) -> str:
    if (
        name in ("threads", "processes", "slurm")
        or re.search(r":\d+$", name)
        or os.path.isfile(name)
    ):
        return name
    raise ValueError(
        "should be threads, processes, slurm, a scheduler's address (tcp://host:8786) "
        "or a scheduler file that exists"
    )


def slurm_options(given: object) -> object:
    """dask-jobqueue checks its own keys. These few are also needed to plan."""
    if not isinstance(given, Mapping):
        return {} if given is None else given
    options = {str(key).replace("-", "_"): value for key, value in given.items()}
    if fixed := options.keys() & {"security", "protocol", "n_workers"}:
        raise ValueError(
            f"{min(fixed)} cannot be set: the workers always use TLS, and compute.workers counts "
            "them"
        )
    if isinstance(options.get("walltime"), int):
        raise ValueError('walltime needs quotes, as in "01:30:00", or YAML reads it as a number')
    for key, kind in {"cores": PositiveInt, "processes": PositiveInt, "memory": ByteSize}.items():
        if key in options:
            try:
                options[key] = TypeAdapter(kind).validate_python(options[key])
            except ValidationError as error:
                raise ValueError(f"{key}: {error.errors()[0]['msg'].lower()}") from None
    return options


def standardizing(value: object, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(value)
    except ValidationError:
        raise ValueError("should be true, false or variable") from None


def count_or_share(value: object) -> int | float | None:
    number = value
    if isinstance(value, str):
        try:
            number = int(value) if value.isdecimal() else float(value)
        except ValueError:
            number = False
    if number is None:
        return None
    if isinstance(number, Integral):
        if int(number) >= 1 and not isinstance(value, bool):
            return int(number)
    elif isinstance(number, Real) and 0 < float(number) < 1:
        return float(number)
    raise ValueError(
        f"{reprlib.repr(value)} is neither a count (1 or more) nor a share of the variance "
        "(between 0 and 1)"
    )


Location = Annotated[str, Field(min_length=1), BeforeValidator(as_text), AfterValidator(location)]
Names = Annotated[tuple[str, ...], BeforeValidator(as_tuple)]
Character = Annotated[str, Field(pattern=r"^[\t -~]$"), BeforeValidator(character)]
Bounds = Annotated[tuple[str | None, str | None], BeforeValidator(bounds)]
Select = dict[str, Bounds]
