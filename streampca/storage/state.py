"""A job's state: a private folder of summaries, each named by a digest of what it summarizes.

Such a name is never reused for other rows, and a file appears only when it is whole. So a
killed run leaves nothing wrong behind, and the next goes on from what it finished.
"""

import hashlib
import io
import json
import os
import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self
from uuid import uuid4

import numpy as np
from filelock import FileLock, Timeout

from streampca.core.batch import Batch, Groups
from streampca.core.gaps import Gaps
from streampca.core.moments import Means, Moments
from streampca.core.sample import Piece, Sample
from streampca.core.sizes import block_rows
from streampca.core.sparse import Sparse
from streampca.core.workspace import Array
from streampca.errors import Error, reading, writing
from streampca.storage.locations import children, is_remote, locate

FORMAT_VERSION = 1
_NOTES, _LOCK = "streampca-state.json", ".lock"
_OURS = re.compile(rf"[0-9a-f]{{32}}\.npz|\.draft-\w+|{_NOTES}|{_LOCK}|\.DS_Store")


class Stored(NamedTuple):
    """The summary of one or more partitions."""

    moments: Moments
    sample: Sample
    tally: Counter[str]

    def merge(self, other: Self) -> Self:
        moments, sample = self.moments.merge(other.moments), self.sample.merge(other.sample)
        return type(self)(moments, sample, self.tally + other.tally)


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
        self._put(
            _NOTES, json.dumps(self.notes() | changes | {"format_version": FORMAT_VERSION}).encode()
        )

    def save(self, name: str, stored: Stored) -> None:
        np.savez(content := io.BytesIO(), allow_pickle=False, **_arrays(stored))
        self._put(f"{name}.npz", content.getbuffer())

    def load(self, name: str) -> Stored | None:
        """None if the file is damaged, and then it is removed."""
        path = self.path / f"{name}.npz"
        with reading(path):
            content = path.read_bytes()
        try:
            with np.load(io.BytesIO(content)) as arrays:
                return _stored(dict(arrays))
        except (zipfile.BadZipFile, ValueError, LookupError, EOFError, OSError, RuntimeError):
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

    def _put(self, name: str, content: Any) -> None:
        with writing(self.path):
            if is_remote(self.path):
                (self.path / name).write_bytes(bytes(content))
                return
            draft = self.path / f".draft-{uuid4().hex}"
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(content)
            draft.replace(self.path / name)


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


def _arrays(stored: Stored) -> dict[str, Any]:
    (moments, sample, tally), means = stored, stored.moments.means
    facts = {
        "rows": moments.count,
        "groups": means.labels,
        "tally": tally,
        "sample": (sample.size, sample.cut),
    }
    arrays = {"scatter": moments.triangle, "weights": means.weights, "means": means.values}
    for group, gaps in means.gaps.items():
        arrays |= {f"gaps/{group}/{name}": array for name, array in vars(gaps).items()}
    if batches := list(sample.batches()):
        arrays["hashes"] = np.concatenate([piece.hashes for piece in sample.pieces])
        arrays |= _row_arrays([batch.rows for batch in batches])
        if batches[0].weights is not None:
            arrays["row_weights"] = np.concatenate([batch.row_weights for batch in batches])
        if batches[0].groups:
            places = {label: place for place, label in enumerate(means.labels)}
            groups = filter(None, (batch.groups for batch in batches))
            arrays["row_groups"] = np.array(
                [places[own.labels[c]] for own in groups for c in own.codes]
            )
    return arrays | {"facts": np.frombuffer(json.dumps(facts).encode(), np.uint8)}


def _row_arrays(parts: list[Any]) -> dict[str, Array]:
    if not all(isinstance(rows, Sparse) for rows in parts):
        return {"rows": np.concatenate([r.dense() if isinstance(r, Sparse) else r for r in parts])}
    return {
        "starts": np.concatenate([[0], *(np.diff(rows.starts) for rows in parts)]).cumsum(),
        "features": np.concatenate([rows.features for rows in parts]),
        "values": np.concatenate([rows.values for rows in parts]),
    }


def _stored(arrays: dict[str, Array]) -> Stored:
    facts, m = json.loads(arrays["facts"].tobytes()), arrays["means"].shape[2]
    labels, names = tuple(facts["groups"]), ("features", "observed", "cross", "pairs")
    with_gaps = (group for group in range(len(labels)) if f"gaps/{group}/cross" in arrays)
    gaps = {group: Gaps(*(arrays[f"gaps/{group}/{name}"] for name in names)) for group in with_gaps}
    means = Means(labels, arrays["weights"], arrays["means"], gaps)
    sample = Sample(*facts["sample"])
    if "hashes" in arrays:
        rows = (
            arrays["rows"]
            if "rows" in arrays
            else Sparse(arrays["starts"], arrays["features"], arrays["values"], m)
        )
        groups = Groups(labels, arrays["row_groups"]) if "row_groups" in arrays else None
        whole, hashes = Batch(rows, arrays.get("row_weights"), groups), arrays["hashes"]
        cuts = (
            slice(low, low + block_rows(m, 8)) for low in range(0, len(hashes), block_rows(m, 8))
        )
        pieces = tuple(Piece(hashes[cut], whole.take(cut)) for cut in cuts)
        sample = Sample(sample.size, sample.cut, pieces, len(hashes))
    return Stored(
        Moments(facts["rows"], means, arrays["scatter"], np.zeros((2, m))),
        sample,
        Counter(facts["tally"]),
    )
