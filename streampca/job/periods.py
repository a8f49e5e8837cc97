"""The partitions of `state`, in order of their values. Each is one or more of a source's."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Any, NamedTuple

from natsort import natsort_keygen

from streampca.errors import Error, listing, suggestion
from streampca.settings import State
from streampca.sources.paths import HIVE_NULL, Found
from streampca.storage.state import digest

_ISO_DATE = re.compile(r"(?<!\d)(\d{4})([-_]?)(0[1-9]|1[0-2])\2(0[1-9]|[12]\d|3[01])(?!\d)")
_OTHER_DATE = re.compile(r"(?<![\d.-])\d\d?([-/._])\d\d?\1(\d{4}|\d\d)(?![\d-])")
CALENDAR_KEYS = ("year", "month", "day", "hour")
_natural = natsort_keygen()


class Member(NamedTuple):
    name: str
    fingerprint: str | None
    value: Any  # of `input.partition_by`, or else None


@dataclass(frozen=True)
class Period:
    name: str
    value: Any
    members: tuple[str, ...]
    fingerprint: str


def periods_of(members: Iterable[Member], by: str | None, ordered: bool) -> list[Period]:
    """Group and sort by value, or else keep the input's order. `ordered` needs that to be sure."""
    groups: dict[str, list[Member]] = {}
    for member in members:
        groups.setdefault(f"{by}={member.value}" if by else member.name, []).append(member)
    periods = [
        Period(name, own[0].value, tuple(m.name for m in own), digest([m[:2] for m in own]))
        for name, own in groups.items()
    ]
    for period in periods if ordered else ():
        if match := _OTHER_DATE.search(
            str(period.value) if by else "/".join(Path(period.name).parts[-2:])
        ):
            raise Error(
                f"The partition {period.name} has the date {match[0]}, which can be read in two "
                "ways, so the newest cannot be told. Write dates as 2024-01-31."
            )
    return sorted(periods, key=lambda period: _rank(period.value)) if by else periods


def hive_value(file: Found, by: str | None) -> str | None:
    """Under year=2024/month=1/day=31, the day is all three."""
    if not by:
        return None
    if by not in file.hive:
        hint = (
            suggestion(by, file.hive)
            if file.hive
            else "Without such folders, each file is a partition."
        )
        raise Error(
            f"input.partition_by names {by!r}, but {file.path} lies in no {by}=… folder. {hint}"
        )
    larger = CALENDAR_KEYS[: CALENDAR_KEYS.index(by)] if by in CALENDAR_KEYS else ()
    parts = [file.hive[key] for key in (*larger, by) if key in file.hive]
    return "-".join(part.zfill(2) for part in parts) if parts[1:] else parts[0]


class Window(NamedTuple):
    fitted: Sequence[Period]
    scored: Sequence[Period]
    absent: str | None  # the day that was to be held out, if it is not there


def window(periods: Sequence[Period], state: State, fits: bool) -> Window:
    if state.as_of is not None:
        earlier = [period for period in periods if _is_by(period, state.as_of)]
        if periods and not earlier:
            raise Error(
                f"No partition is as early as {state.as_of}: the first is {periods[0].name}."
            )
        periods = earlier
    if len(periods) <= state.holdout and state.holdout and fits:
        raise Error(
            f"state.holdout is {state.holdout}, which leaves nothing to fit of the partitions "
            f"{listing(period.name for period in periods) or '(none)'}. Lower it, or set "
            "input.partition_by."
        )
    fitted = periods[: max(len(periods) - state.holdout, 0)]
    scored = periods[len(fitted) :] if state.holdout else periods
    absent = state.holdout and state.as_of and periods and not _is_at(periods[-1], state.as_of)
    return Window(fitted[-(state.last_partitions or 0) :], scored, state.as_of if absent else None)


def _rank(value: Any) -> tuple[Any, ...]:
    if value is None or value == HIVE_NULL:
        return (0,)
    if isinstance(value, str):
        return (1, float(value)) if re.fullmatch(r"-?\d+(\.\d+)?", value) else (2, _natural(value))
    return (2, _natural(str(value))) if isinstance(value, date) else (1, value)


def _is_at(period: Period, as_of: str) -> bool:
    if wanted := _ISO_DATE.match(as_of):
        return wanted.group(1, 3, 4) in (
            own.group(1, 3, 4) for own in _ISO_DATE.finditer(period.name)
        )
    return _rank(period.value) == _rank(as_of)


def _is_by(period: Period, as_of: str) -> bool:
    """A day includes its hours. A file's day is the last date in its path."""
    value, wanted = period.value, _ISO_DATE.match(as_of)
    if period.name.endswith(("=None", f"={HIVE_NULL}")):  # A null comes before every value.
        return True
    dates = list(_ISO_DATE.finditer(period.name if value is None else str(value)))
    if wanted and dates:
        days = [(match[1], match[3], match[4]) for match in (dates[-1], wanted)]
        if days[0] != days[1] or not as_of[wanted.end() :]:
            return days[0] <= days[1]
        times = (
            re.findall(r"\d+", text)
            for text in (dates[-1].string[dates[-1].end() :], as_of[wanted.end() :])
        )
        clock, latest = ([int(part) for part in time] for time in times)
        return clock[: len(latest)] <= latest
    own, last = _rank(value), _rank(as_of)
    if (
        value is None
        or isinstance(value, date | datetime)
        or bool(dates) != bool(wanted)
        or own[0] not in (0, last[0])
    ):
        raise Error(
            f"--as-of {as_of} cannot be compared with the partition {period.name}. Give a value of "
            "input.partition_by, or a date such as 2024-01-31 where the files' names hold one."
        )
    return own <= last
