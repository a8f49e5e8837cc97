"""A job's settings: validated once, then passed along as a frozen value."""

import os
import re
import reprlib
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from streampca.errors import Error, suggestion


def _as_tuple(value: object) -> object:
    return (value,) if isinstance(value, str | os.PathLike) else value


def _as_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _local(path: str) -> str:
    if "://" in path:
        raise ValueError("URLs are not supported; use a path on a mounted file system")
    return os.path.expanduser(path)


def _scheduler(name: str) -> str:
    if name in ("threads", "processes") or re.search(r":\d+$", name) or os.path.isfile(name):
        return name
    raise ValueError(
        "should be threads, processes, a scheduler's address (tcp://host:8786) "
        "or a scheduler file that exists"
    )


def _count_or_share(value: object) -> int | float | None:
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


Location = Annotated[str, Field(min_length=1), BeforeValidator(_as_text), AfterValidator(_local)]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_tuple)]


class Section(BaseModel):
    """Settings that refuse unknown keys. An empty section takes its defaults."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if isinstance(given, str | os.PathLike | list) and "path" in cls.model_fields:
            return {"path": given}
        if isinstance(given, Mapping):
            for key in given:
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key {key!r}. {_nearest_key(str(key), cls)}")
        return {} if given is None else given


class Reading(Section):
    """How to turn stored data into features and keys. A model remembers these."""

    variable: str | None = None
    columns: Names | None = None
    exclude: Names = ()
    keys: Names | None = None


class Input(Reading):
    path: Annotated[tuple[Location, ...], BeforeValidator(_as_tuple)] = ()


class Pca(Section):
    n_components: Annotated[int | float | None, PlainValidator(_count_or_share)] = 0.95
    center: bool = True
    standardize: bool = False
    whiten: bool = False
    solver: Literal["auto", "covariance"] = "auto"
    precision: Literal["auto", "float64"] = "auto"


class Monitor(Section):
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.99
    limits: Literal["auto", "theory"] = "auto"


class Output(Section):
    path: Location | None = None


class Compute(Section):
    scheduler: Annotated[str, BeforeValidator(_as_text), AfterValidator(_scheduler)] | None = None
    workers: Annotated[int, Field(ge=1)] | None = None
    memory: Annotated[ByteSize, Field(gt=0)] | None = None
    scratch: Location | None = None


class Job(Section):
    input: Input = Input()
    pca: Pca = Pca()
    monitor: Monitor = Monitor()
    model: Location | None = None
    output: Output = Output()
    compute: Compute = Compute()


S = TypeVar("S", bound=Section)


def validated(section: type[S], given: object) -> S:
    """Build settings from a mapping, or raise an error that spells keys as users type them."""
    try:
        return section.model_validate(given)
    except ValidationError as error:
        problems = [_explain(problem) for problem in error.errors()[:5]]
        # Not chained: pydantic's own message quotes the values, which may hold passwords.
        raise Error("\n".join(problems)) from None


def overlaid(stored: S, given: Section) -> S:
    """Return the `stored` settings, changed wherever `given` sets the same key."""
    changed = given.model_fields_set & type(stored).model_fields.keys()
    return stored.model_copy(update={key: getattr(given, key) for key in changed})


def _explain(problem: ErrorDetails) -> str:
    key = ".".join(part for part in problem["loc"] if isinstance(part, str)) or "the job"
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if problem["type"] == "model_type":
        message = "should hold keys with values, as in `key: value`"
    return f"In {key}: {message}" + ("" if message[-1] in ".?" else ".")


def _nearest_key(key: str, section: type[Section]) -> str:
    """Suggest a key of this section, unless the key belongs in another."""
    for name, field in Job.model_fields.items():
        inner = getattr(field.annotation, "model_fields", {})
        if key.removeprefix(f"{name}.") in inner:
            return f"Did you mean {key.removeprefix(f'{name}.')!r} under {name!r}?"
    return suggestion(key, section.model_fields)
