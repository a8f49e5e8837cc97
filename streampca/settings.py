"""A job's settings: validated once, then passed along as a frozen value."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    PlainValidator,
    SecretStr,
    ValidationError,
    WrapValidator,
    model_validator,
)
from pydantic_core import ErrorDetails

from streampca import values
from streampca.errors import Error, suggestion
from streampca.values import Character, Location, Names, Select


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


class Csv(Section):
    """What is not set here is settled from the start of each file."""

    delimiter: Character | None = None
    decimal: Literal[".", ","] | None = None
    thousands: Annotated[str, Field(max_length=1), BeforeValidator(values.character)] | None = None
    quote: Annotated[str, Field(max_length=1)] | None = None
    encoding: Annotated[str, AfterValidator(values.encoding_name)] = "utf-8"
    header: bool | None = None
    skip_rows: Annotated[int, Field(ge=0)] | None = None
    total_row: bool | None = None
    text: Names = ()
    split: bool = True


class Reading(Section):
    """How to turn stored data into features and keys. A model remembers these."""

    variable: Annotated[Names, Field(min_length=1)] | None = None
    columns: Names | None = None
    exclude: Names = ()
    keys: Names | None = None
    csv: Csv = Csv()
    missing: Literal["error", "drop", "mean"] = "error"
    missing_values: Names = ()


class Sql(Section):
    url: SecretStr
    driver: str | None = None
    options: dict[str, SecretStr] = {}

    @property
    def scheme(self) -> str:
        return self.url.get_secret_value().partition(":")[0].lower()

    @property
    def file(self) -> str | None:
        """After three slashes comes the path, so an absolute one makes four."""
        if self.driver or self.scheme not in ("sqlite", "duckdb"):
            return None
        path = self.url.get_secret_value().partition(":///")[2]
        # People also write the path straight after sqlite://.
        is_absolute = not os.path.isdir(os.path.dirname(path) or ".") and os.path.isdir(
            f"/{os.path.dirname(path)}"
        )
        return os.path.abspath(f"/{path}" if is_absolute else os.path.expanduser(path))

    @property
    def place(self) -> str:
        """The database, without its user, password or parameters."""
        plain = re.split(r"[?;&]\w+=", self.url.get_secret_value().partition("://")[2])[0]
        return self.file or f"{self.driver or self.scheme}://{plain.rpartition('@')[2]}"

    @model_validator(mode="after")
    def _check_url(self) -> Self:
        wanted = r"\w+:///." if self.scheme in ("sqlite", "duckdb") else r"[\w+]+://"
        if not (self.driver or re.match(wanted, self.url.get_secret_value())):
            raise ValueError(
                "url should be as postgresql://user@host/db, duckdb:///file or sqlite:///file"
            )
        return self


class SqlInput(Sql):
    query: str | None = None
    table: str | None = None
    updated_column: str | None = None

    @model_validator(mode="after")
    def _check_rows(self) -> Self:
        if bool(self.query) == bool(self.table):
            raise ValueError("give either query or table")
        return self


class SqlOutput(Sql):
    table: Annotated[str, Field(min_length=1)]


def _in_one_place(section: "Input | Output") -> "Input | Output":
    if section.path and section.sql:
        raise ValueError("give either path or sql")
    return section


class Input(Reading):
    sql: SqlInput | None = None
    partition_by: str | None = None
    path: Annotated[tuple[Location, ...], BeforeValidator(values.as_tuple)] = ()
    select: Select = {}
    sample_dims: Annotated[Names, Field(min_length=1)] | None = None
    row_weights: str | None = None
    feature_weights: str | None = None

    _check_place = model_validator(mode="after")(_in_one_place)


class Pca(Section):
    n_components: Annotated[int | float | None, PlainValidator(values.count_or_share)] = 0.95
    center: bool = True
    center_by: str | None = None
    standardize: Annotated[bool | Literal["variable"], WrapValidator(values.standardizing)] = False
    whiten: bool = False
    normalize: bool = False
    solver: Literal["auto", "covariance", "gram", "krylov"] = "auto"
    precision: Literal["auto", "float64"] = "auto"

    @model_validator(mode="after")
    def _check_centring(self) -> Self:
        if self.center_by and not self.center:
            raise ValueError("center_by removes each group's mean, so center cannot be false")
        return self


class Limiting(Section):
    """How the limits are set. A model remembers these."""

    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.99
    limits: Literal["auto", "theory", "empirical"] = "auto"


Rate = Annotated[float, Field(ge=0, le=1)]


class Monitor(Limiting):
    contributions: Annotated[int, Field(ge=0, le=100)] = 0
    max_outlier_rate: Rate | None = None
    max_missing_rate: Rate | None = None
    max_drift: Annotated[float, Field(ge=0, le=90)] | None = None

    @property
    def has_gates(self) -> bool:
        return self.max_outlier_rate is not None or self.max_missing_rate is not None


class Output(Section):
    path: Location | None = None
    vector: Annotated[str, Field(min_length=1)] | None = None
    sql: SqlOutput | None = None
    mode: Literal["replace", "partitions"] = "replace"

    @property
    def name(self) -> str | None:
        return f"{self.sql.table} in {self.sql.place}" if self.sql else self.path

    _check_place = model_validator(mode="after")(_in_one_place)


class State(Section):
    path: Location | None = None
    last_partitions: Annotated[int, Field(ge=1)] | None = None
    holdout: Annotated[int, Field(ge=0)] = 0
    as_of: Annotated[str, BeforeValidator(str)] | None = None

    @property
    def is_ordered(self) -> bool:
        """Whether it matters which partitions are the newest."""
        return bool(self.last_partitions or self.holdout or self.as_of)

    @property
    def is_used(self) -> bool:
        return bool(self.path) or self.is_ordered


LocalPath = Annotated[str, BeforeValidator(values.as_text), AfterValidator(os.path.expanduser)]
_SLURM_MEMORY = 2_000_000_000


class Tls(Section):
    ca_file: LocalPath
    cert: LocalPath
    key: LocalPath | None = None  # unless it is in `cert`


class Compute(Section):
    scheduler: (
        Annotated[str, BeforeValidator(values.as_text), AfterValidator(values.scheduler_name)]
        | None
    ) = None
    workers: Annotated[int, Field(ge=1)] | None = None
    memory: Annotated[ByteSize, Field(gt=0)] | None = None
    scratch: LocalPath | None = None
    checkpoint_seconds: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = 10
    tls: Tls | None = None
    slurm: Annotated[dict[str, Any], BeforeValidator(values.slurm_options)] = {}

    @property
    def slurm_processes(self) -> int:
        """In each SLURM job."""
        return int(self.slurm.get("processes", self.slurm.get("cores", 1)))

    @property
    def slurm_memory(self) -> int:
        """For each worker that SLURM starts."""
        each = self.slurm["memory"] // self.slurm_processes if "memory" in self.slurm else None
        return int(min(filter(None, [self.memory, each]), default=_SLURM_MEMORY))


class Job(Section):
    input: Input = Input()
    pca: Pca = Pca()
    monitor: Monitor = Monitor()
    model: Location | None = None
    output: Output = Output()
    report: Location | None = None
    state: State = State()
    compute: Compute = Compute()

    @property
    def scores(self) -> bool:
        """Whether `run` has a use for the rows' scores."""
        return bool(self.output.name or self.report or self.monitor.has_gates)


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
    changes = {}
    for key in given.model_fields_set & type(stored).model_fields.keys():
        old, new = getattr(stored, key), getattr(given, key)
        changes[key] = overlaid(old, new) if isinstance(new, Section) else new
    return stored.model_copy(update=changes)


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
