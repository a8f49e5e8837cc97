"""Times as the CF conventions store them: numbers of units since a date, in some calendar."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np

from streampca.core.workspace import Array

NOT_A_TIME = np.iinfo(np.int64).min
SEASONS = np.array(["DJF", "MAM", "JJA", "SON"])

_SECOND, _DAY = 10**6, 86_400 * 10**6
_MICROSECONDS = {
    **dict.fromkeys(["nanosecond", "ns"], 1e-3),
    **dict.fromkeys(["microsecond", "us"], 1),
    **dict.fromkeys(["millisecond", "msec", "ms"], 1_000),
    **dict.fromkeys(["second", "sec", "s"], _SECOND),
    **dict.fromkeys(["minute", "min"], 60 * _SECOND),
    **dict.fromkeys(["hour", "hr", "h"], 3_600 * _SECOND),
    **dict.fromkeys(["day", "d"], _DAY),
}
_SYNONYMS = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
_EPOCH = "microseconds since 1970-01-01"
_REFORM = np.datetime64("1582-10-15", "us").astype(int)
_DATE = re.compile(r"(\d{1,4})(?:-(\d\d?)(?:-(\d\d?)(?:[T ](\d\d?)(?::(\d\d)(?::(\d\d))?)?)?)?)?")


@dataclass(frozen=True)
class Clock:
    """An *instant* is a count of microseconds from 1970 in the clock's own calendar."""

    unit: float  # in microseconds
    origin: int
    calendar: str

    @classmethod
    def of(cls, attributes: Mapping[str, Any]) -> Self | None:
        """None unless the attributes define times. Months are no unit, except of 30 days each."""
        calendar = str(attributes.get("calendar", "standard")).lower()
        return cls._parsed(str(attributes.get("units")), _SYNONYMS.get(calendar, calendar))

    @classmethod
    @lru_cache(64)
    def _parsed(cls, units: str, calendar: str) -> Self | None:
        name, since, date = units.strip().partition(" since ")
        known = _MICROSECONDS | ({"month": 30 * _DAY} if calendar == "360_day" else {})
        if not (since and (unit := known.get(name.lower()) or known.get(name.lower()[:-1]))):
            return None
        try:
            start = _cftime("num2date", 0, f"seconds since {date}", calendar)
        except (ValueError, TypeError):
            return None
        return cls(unit, int(_cftime("date2num", start, _EPOCH, calendar)), calendar)

    @property
    def is_gregorian(self) -> bool:
        return self.calendar in ("standard", "proleptic_gregorian")

    @property
    def instant_attributes(self) -> dict[str, str]:
        return {"units": _EPOCH, "calendar": self.calendar}

    @property
    def resolution(self) -> str:
        return "ns" if self.unit < 1 else "us"

    def instants(self, values: Array) -> Array:
        if values.dtype.kind != "f":
            counts = values.astype(np.int64)
            elapsed = counts // 1_000 if self.unit < 1 else counts * int(self.unit)
            return np.where(counts == NOT_A_TIME, NOT_A_TIME, elapsed + self.origin)
        known = np.isfinite(values)
        counts = np.where(known, values, 0).astype(float)
        whole = np.floor(counts) if self.unit >= 1 else np.zeros(counts.shape)
        elapsed = whole.astype(np.int64) * int(self.unit)
        elapsed += np.rint((counts - whole) * self.unit).astype(np.int64)
        # A 24th of a day is no exact float, and 00:59:59.99999 would fall in the wrong hour.
        for step in (_SECOND, 60 * _SECOND):
            nearest = (elapsed + step // 2) // step * step
            close = abs(nearest - elapsed) <= np.spacing(abs(values)) * self.unit
            elapsed = np.where(close, nearest, elapsed)
        return np.where(known, elapsed + self.origin, NOT_A_TIME)

    def dates(self, values: Array) -> Array:
        """As datetime64 in a Gregorian calendar, and otherwise as ISO text or None."""
        instants = self.instants(values)
        known = instants != NOT_A_TIME
        if self.resolution == "ns" and self.is_gregorian and values.dtype.kind != "f":
            return np.where(known, values + 1_000 * self.origin, NOT_A_TIME).view("M8[ns]")
        if self.is_gregorian and (
            self.calendar != "standard" or (instants[known] >= _REFORM).all()
        ):
            return instants.view("M8[us]").astype(f"M8[{self.resolution}]")
        texts = np.full(values.shape, None)
        texts[known] = [date.isoformat() for date in self._dates(instants[known])]
        return np.asarray(texts, f"M8[{self.resolution}]" if self.is_gregorian else object)

    def part(self, instants: Array, name: str) -> Array:
        """The year, month, season or some such of each instant."""
        if name in ("hour", "minute"):
            minutes = instants % _DAY // (60 * _SECOND)
            return np.asarray(minutes // 60 if name == "hour" else minutes % 60)
        days, which = np.unique(instants // _DAY, return_inverse=True)
        fields = {
            "dayofyear": "dayofyr",
            "dayofweek": "dayofwk",
            "quarter": "month",
            "season": "month",
        }
        values = np.array(
            [getattr(day, fields.get(name, name)) for day in self._dates(days * _DAY)], int
        )
        if name in ("quarter", "season"):
            values = (values + 2) // 3 if name == "quarter" else SEASONS[values % 12 // 3]
        return np.asarray(values[which])

    def period(self, text: str) -> tuple[int, int]:
        """The first instant of a year, month, day or time, and the first after it."""
        if not (match := _DATE.fullmatch(text)):
            raise ValueError(text)
        fields = [int(field) for field in match.groups() if field]
        year, month, day, hour, minute, second = fields + [1, 1, 0, 0, 0][len(fields) - 1 :]
        if not (1 <= month <= 12 and 1 <= day <= 31):
            raise ValueError(text)
        next_month = self._instant(year + month // 12, month % 12 + 1, 1)
        try:
            start = self._instant(year, month, day, hour, minute, second)
        except ValueError:  # Users end a year on 31 December, even where it has 360 days.
            return next_month, next_month
        lengths = [self._instant(year + 1, 1, 1) - start, next_month - start, _DAY]
        return start, start + [*lengths, 3_600 * _SECOND, 60 * _SECOND, _SECOND][len(fields) - 1]

    def _instant(self, *fields: int) -> int:
        date = _cftime("datetime", *fields, calendar=self.calendar)
        return int(_cftime("date2num", date, _EPOCH, self.calendar))

    def _dates(self, instants: Array) -> Any:
        return _cftime("num2date", instants, _EPOCH, self.calendar) if len(instants) else []


def encoded(times: Array) -> tuple[Array, dict[str, str]]:
    """Turn datetime64 or cftime values into numbers, with the attributes of their clock."""
    if times.dtype.kind != "M":
        calendar = times.flat[0].calendar
        instants = np.asarray(_cftime("date2num", times, _EPOCH, calendar), np.int64)
        return instants, {"units": _EPOCH, "calendar": calendar}
    unit = "nano" if np.datetime_data(times.dtype)[0] == "ns" else "micro"
    counts = times.astype(f"M8[{'ns' if unit == 'nano' else 'us'}]").view(np.int64)
    return counts, {"units": f"{unit}seconds since 1970-01-01", "calendar": "proleptic_gregorian"}


def _cftime(function: str, *arguments: Any, **options: Any) -> Any:
    import cftime

    return getattr(cftime, function)(*arguments, **options)
