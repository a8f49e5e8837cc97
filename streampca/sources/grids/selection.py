"""Selecting by labels, whatever their order and whichever way longitudes are counted."""

import numpy as np

from streampca.core.clock import NOT_A_TIME, Clock
from streampca.core.coordinates import TOLERANCE, Coordinate
from streampca.core.workspace import Array
from streampca.errors import Error


def selected(coordinate: Coordinate, low: str | None, high: str | None) -> Array:
    """Whether each label lies in a range, both ends included."""
    values = coordinate.values
    if values.dtype.kind not in "fiu":
        import pyarrow as pa

        from streampca.sources import labels

        batch = pa.record_batch({coordinate.name: values.ravel().tolist()})
        return labels.selected(batch, {coordinate.name: (low, high)}).reshape(values.shape)
    clock = Clock.of(coordinate.attributes)
    try:
        if clock:
            instants = clock.instants(values)
            after = instants >= clock.period(low)[0] if low else instants != NOT_A_TIME
            return np.asarray(after & (instants < clock.period(high)[1]) if high else after)
        whole = values.dtype.kind != "f" and all(end.isdigit() for end in (low, high) if end)
        ends = [(int(end) if whole else float(end)) if end else None for end in (low, high)]
    except ValueError:
        kind = "times: write them as 1980, 1980-01 or 1980-01-31" if clock else "numbers"
        units = coordinate.attributes.get("units")
        raise Error(
            f"input.select cannot compare {coordinate.name} with {low} and {high}. It holds {kind}"
            + (f" of {units}." if units and not clock else ".")
        ) from None
    return _within(coordinate, *ends)


def nothing_selected(coordinate: Coordinate, low: str | None, high: str | None) -> Error:
    values = coordinate.values
    order = np.argsort(values.ravel())[: np.count_nonzero(values == values)]
    first, last = (coordinate.label(np.unravel_index(at, values.shape)) for at in order[[0, -1]])
    wanted = low if low == high else f"{low or 'the start'} to {high or 'the end'}"
    return Error(
        f"input.select keeps nothing: {coordinate.name} runs from {first} to {last}, and has no "
        f"label at {wanted}. Widen it."
    )


def _within(coordinate: Coordinate, low: float | None, high: float | None) -> Array:
    values = coordinate.values
    if low is not None and high is not None and coordinate.is_a("longitude"):
        # Eastwards from the first to the second, across the seam if need be.
        slack, width = 360 * TOLERANCE, high - low if high >= low else (high - low) % 360
        return np.asarray((values.astype(float) - low + slack) % 360 <= width + 2 * slack)
    if low is not None and high is not None:
        low, high = sorted((low, high))
    inside = values == values
    # 0.1 finds the float32 that is nearest to it, and a float64 that arithmetic has blurred.
    slack = 0 if values.dtype.kind != "f" else TOLERANCE if values.itemsize < 8 else 1e-12
    if low is not None:
        inside &= values >= (np.float64(low - slack * abs(low)) if slack else low)
    if high is not None:
        inside &= values <= (np.float64(high + slack * abs(high)) if slack else high)
    return np.asarray(inside)
