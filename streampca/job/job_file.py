"""From a YAML file or a mapping, plus overrides, to validated settings."""

import os
import re
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from streampca.errors import Error, reading
from streampca.settings import Job, validated

_MOST_BYTES = 1 << 20
_MOST_LEVELS = 8
_VARIABLE = re.compile(r"\$\{(\w+)\}")

JobLike = str | os.PathLike[str] | Mapping[str, Any]


class _Loader(yaml.BaseLoader):
    """Leaves every value as text for its setting to interpret, so a column may be `no` or `007`."""

    def construct_scalar(self, node: Any) -> Any:
        is_null = node.style is None and node.value in ("", "~", "null", "Null", "NULL")
        return None if is_null else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                problem = f"the key {key.value!r} appears twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value if isinstance(key, yaml.ScalarNode) else None)
        return super().construct_mapping(node, deep)


def read_job(job: JobLike | None, overrides: Iterable[tuple[str, Any]] = ()) -> Job:
    """Validate a job. Each override is a dotted key and a value that wins over the job's."""
    given = job if job is None or isinstance(job, Mapping) else _read_file(Path(job))
    for key, value in overrides:
        given = _with(given, key.split("."), value)
    return validated(Job, _expanded(given, {}))


def assignment(text: str) -> tuple[str, Any]:
    """Parse the argument of --set."""
    key, equals, value = text.partition("=")
    if not equals:
        raise Error(f"--set {key} has no value. Write it as in --set pca.whiten=true.")
    structured = value.lstrip().startswith(("[", "{", "'", '"')) or value in ("", "null")
    return key.strip(), _parsed(value, f"--set {key}") if structured else value


def _read_file(path: Path) -> Any:
    with reading(f"the job file {path}"), path.open("rb") as file:
        content = file.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise Error(f"The job file {path} is over 1 MiB. Is it data, given in a job's place?")
    return _parsed(content, str(path))


def _parsed(content: bytes | str, origin: str) -> Any:
    # Errors are not chained: YAML's own quote the line, which may hold a password.
    try:
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise Error(
            f"{origin}{place}: {error.problem}. Indent with spaces, and put quotes around "
            "values that begin with * or hold a colon or a brace."
        ) from None
    except yaml.reader.ReaderError as error:
        raise Error(
            f"{origin} is not plain text at position {error.position} ({error.reason}). "
            "Save it as UTF-8."
        ) from None
    except RecursionError:
        raise Error(f"{origin} nests more than {_MOST_LEVELS} levels deep. Flatten it.") from None


def _with(settings: Any, keys: list[str], value: Any) -> Any:
    if not keys:
        return value
    if not isinstance(settings, Mapping):
        settings = {} if settings is None else {"path": settings}
    return {**settings, keys[0]: _with(settings.get(keys[0]), keys[1:], value)}


def _expanded(value: Any, done: dict[int, Any], level: int = 0) -> Any:
    """Replace ${NAME} in values. `done` keeps YAML's aliases from multiplying the work."""
    if isinstance(value, str):
        return _VARIABLE.sub(_from_environment, value)
    if not isinstance(value, Mapping | list | tuple):
        return value
    if level > _MOST_LEVELS:
        raise Error(f"The job nests more than {_MOST_LEVELS} levels deep. Flatten it.")
    if id(value) not in done:
        done[id(value)] = (
            {key: _expanded(each, done, level + 1) for key, each in value.items()}
            if isinstance(value, Mapping)
            else [_expanded(each, done, level + 1) for each in value]
        )
    return done[id(value)]


def _from_environment(match: re.Match[str]) -> str:
    if match[1] not in os.environ:
        raise Error(f"The job uses {match[0]}, which is not set. Export {match[1]}, and run again.")
    return os.environ[match[1]]
