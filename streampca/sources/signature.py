"""Telling whether a source holds the same rows as it did in another run."""

from streampca.errors import reading
from streampca.sources.base import Source
from streampca.storage.locations import file_states
from streampca.storage.state import digest


def signature(source: Source, since: float) -> str | None:
    """A digest of the source as it was at the time `since`, or None if that cannot be told.

    It lists each Zarr array that is read, so it may be slow.
    """
    if (files := source.files()) is None:
        return None
    states = {}
    for path, fingerprint in files.items():
        if fingerprint is None:
            with reading(path):
                listed = sorted(file_states(path))
            if any(changed > since for _, _, changed in listed):
                return None
            fingerprint = digest(listed)
        states[str(path)] = fingerprint
    return digest(states, [(each.name, each.rows) for each in source.partitions])
