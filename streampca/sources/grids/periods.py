"""Cutting a growing array into stretches, so that `state` can tell which of them changed."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from streampca.sources.base import Samples
from streampca.sources.grids.bands import cuts
from streampca.sources.grids.source import Stretch
from streampca.sources.grids.steps import StepLabels


def periods(
    whole: Stretch, samples: Samples, n_features: int, steering: Sequence[str]
) -> Iterator[Stretch]:
    """A file is one. In Zarr, each has whole chunks, and is no smaller than its own summary."""
    first, step_rows = whole.pieces[0], math.prod(samples.inner)
    height = first.bands.height
    size = -(-n_features // (height * step_rows)) * height
    bounds = [(first.start, first.start + whole.n_steps)]
    for start, stop in bounds if whole.fingerprint else cuts(*bounds[0], size):
        low, high = start - first.start, stop - first.start
        if count := whole.count(low, high):
            pieces = tuple(piece._replace(start=piece.start + low) for piece in whole.pieces)
            kept = None if whole.kept is None else whole.kept[low:high]
            is_cut = not whole.fingerprint or len({piece.file.path for piece in pieces}) > 1
            own = replace(
                whole,
                rows=count * step_rows,
                pieces=pieces,
                n_steps=high - low,
                kept=kept,
                steps=(start, stop) if is_cut else None,
            )
            yield replace(own, fingerprint=_fingerprint(own, samples, steering))


def _fingerprint(stretch: Stretch, samples: Samples, steering: Sequence[str]) -> str:
    digest = hashlib.sha256(b"" if stretch.kept is None else stretch.kept.tobytes())
    for piece in stretch.pieces:
        steps, state = (piece.start, piece.start + stretch.n_steps), piece.file.fingerprint
        if not state:
            with piece.file.open() as store:
                array = store.array(piece.name)
                labels = StepLabels(store, piece.name, samples.dims[0])
                assert array is not None
                own = (
                    (0, 0, array.shape[0])
                    if piece.bands.axis is None
                    else (piece.bands.axis, *steps)
                )
                # Labels are judged by their values, since appending often rewrites their one chunk.
                values = [
                    labels.read(n, *steps)
                    for n in steering
                    if n not in samples.coordinates and piece is stretch.pieces[0]
                ]
                state = str(
                    (array.fingerprint(*own), [(v.values.tolist(), v.attributes) for v in values])
                )
        digest.update(str((state, steps, piece.packing, piece.bands.box)).encode())
    return digest.hexdigest()
