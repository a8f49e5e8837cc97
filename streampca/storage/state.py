"""A job's state: a private folder of summaries, each named by a digest of what it summarizes.

Such a name is never reused for other rows, and a file appears only when it is whole. So a
killed run leaves nothing wrong behind, and the next goes on from what it finished.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from filelock import FileLock, Timeout

from streampca.core.batch import Batch, Groups
from streampca.core.gaps import Gaps
from streampca.core.moments import Means, Moments
from streampca.core.sample import Piece, Sample
from streampca.core.sparse import Sparse
from streampca.core.workspace import Array
from streampca.errors import Error, writing
from streampca.storage import archive
from streampca.storage.locations import children, created, is_remote, locate

FORMAT_VERSION = 1
_NOTES, _LOCK = "streampca-state.json", ".lock"
_SPARSE = "starts", "features", "values"
_OURS = re.compile(rf"[0-9a-f]{{32}}\.npz|\.draft-\w+|{_NOTES}|{_LOCK}|\.DS_Store")


class Stored(NamedTuple):
    """The summary of one or more partitions."""

    moments: Moments
    sample: Sample
    tally: Counter[str]

    def merge(self, other: Self) -> Self:
        moments, sample = self.moments.merge(other.moments), self.sample.merge(other.sample)
        return type(self)(moments, sample, self.tally + other.tally)

    def flattened(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Facts and arrays, in a layout that later versions keep reading."""
        (moments, sample, tally), means = self, self.moments.means
        facts = {"rows": moments.count, "groups": means.labels, "tally": tally}
        arrays = {"scatter": moments.triangle, "weights": means.weights, "means": means.values}
        for group, gaps in means.gaps.items():
            arrays |= {f"gaps/{group}/{name}": array for name, array in vars(gaps).items()}
        if sample.pieces:
            arrays["hashes"], (rows, weights, groups) = Piece.joined(sample.pieces)
            arrays |= (
                dict(zip(_SPARSE, rows.arrays, strict=True))
                if isinstance(rows, Sparse)
                else {"rows": rows}
            )
            if weights is not None:
                arrays["row_weights"] = weights
            if groups:
                places = {label: place for place, label in enumerate(means.labels)}
                arrays["row_groups"] = np.array([places[each] for each in groups.labels])[
                    groups.codes
                ]
        return facts | {"sample": (sample.size, sample.cut)}, arrays

    @classmethod
    def rebuilt(cls, facts: dict[str, Any], arrays: dict[str, Array]) -> Self:
        labels, m = tuple(facts["groups"]), arrays["means"].shape[2]
        names = "features", "observed", "cross", "pairs"
        with_gaps = (group for group in range(len(labels)) if f"gaps/{group}/cross" in arrays)
        gaps = {g: Gaps(*(arrays[f"gaps/{g}/{name}"] for name in names)) for g in with_gaps}
        means = Means(labels, arrays["weights"], arrays["means"], gaps)
        sample = Sample(*facts["sample"])
        if (hashes := arrays.get("hashes")) is not None:
            rows = (
                arrays["rows"]
                if "rows" in arrays
                else Sparse(arrays["starts"], arrays["features"], arrays["values"], m)
            )
            groups = Groups(labels, arrays["row_groups"]) if "row_groups" in arrays else None
            whole = Piece(hashes, Batch(rows, arrays.get("row_weights"), groups))
            sample = Sample(sample.size, sample.cut, (whole,), len(hashes))
        moments = Moments(facts["rows"], means, arrays["scatter"], np.zeros((2, m)))
        return cls(moments, sample, Counter(facts["tally"]))


def digest(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class StateFolder:
    path: Path

    def names(self) -> set[str]:
        return {name.removesuffix(".npz") for name in self._listing() if name.endswith(".npz")}

    def notes(self) -> dict[str, Any]:
        """They only spare work, so damaged ones count as none."""
        try:
            notes = dict(json.loads((self.path / _NOTES).read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return {}
        if notes.get("format_version", 0) > FORMAT_VERSION:
            raise Error(
                f"The state in {self.path} was written by a newer streampca. Upgrade streampca."
            )
        return notes

    def note(self, **changes: Any) -> None:
        notes = self.notes() | changes | {"format_version": FORMAT_VERSION}
        with writing(self.path), created(self.path / _NOTES, self.path, private=True) as file:
            file.write(json.dumps(notes).encode())

    def save(self, name: str, stored: Stored) -> None:
        with writing(self.path):
            archive.write(self.path / f"{name}.npz", *stored.flattened())

    def load(self, name: str) -> Stored | None:
        """None if the file is damaged, and then it is removed."""
        path = self.path / f"{name}.npz"
        try:
            return Stored.rebuilt(*archive.read(path))
        except Error:
            raise
        except archive.DAMAGE:
            path.unlink()
            return None

    def keep_only(self, names: Collection[str]) -> None:
        with writing(self.path):
            for name in self._listing():
                if name.startswith(".draft-") or (name.endswith(".npz") and name[:-4] not in names):
                    (self.path / name).unlink(missing_ok=True)

    def check_ours(self) -> None:
        if self.path.is_file() or not all(map(_OURS.fullmatch, self._listing())):
            raise Error(
                f"state.path is {self.path}, which holds other things. Give state a folder of its "
                "own."
            )

    def _listing(self) -> list[str]:
        try:
            return [name for name, _ in children(self.path)]
        except FileNotFoundError:
            return []


@contextmanager
def claimed(location: str) -> Iterator[StateFolder]:
    """Keep other runs out. The system frees the lock when its process dies."""
    folder = StateFolder(locate(location))
    with ExitStack() as stack:
        with writing(folder.path):
            folder.check_ours()
            if not is_remote(folder.path):
                folder.path.mkdir(0o700, parents=True, exist_ok=True)
                try:
                    stack.enter_context(FileLock(folder.path / _LOCK, blocking=False))
                except Timeout:
                    raise Error(
                        f"Another run is using the state in {folder.path}. Wait for it to end."
                    ) from None
        yield folder
