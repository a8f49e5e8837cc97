"""A model beside the one that it replaces: the same signs, and how far it has moved."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streampca.core.model import Model
from streampca.core.native import one_blas_thread


class Drift(NamedTuple):
    angles: list[float]  # the principal angles between the subspaces, in degrees, falling
    mean_shift: float  # as a share of the earlier rows' root mean square distance from their mean
    most_shifted: str  # the feature that adds most to that
    variance_ratio: float  # of the totals, in the earlier model's units


def following(model: Model, previous: Model) -> tuple[Model, Drift]:
    """Flip each component that points against its nearest earlier one.

    Raises `Error` if the features differ.
    """
    order = model.recipe.features.order_in(previous.recipe.features, "The previous model")
    with one_blas_thread():
        overlaps = model.components @ previous.components[:, order].T
        cosines = np.linalg.svd(overlaps, compute_uv=False)
    nearest = overlaps[np.arange(len(overlaps)), np.abs(overlaps).argmax(axis=1)]
    # A component that is new has nothing to follow, and keeps the usual sign.
    signs = np.where(nearest < -0.1, -1.0, 1.0)
    flipped = (
        replace(model, components=model.components * signs[:, None]) if (signs < 0).any() else model
    )

    scale, spread = previous.scale[order], float(previous.problem.spreads.sum()) or 1.0
    shift = (model.margins.mean - previous.margins.mean[:, order]).sum(axis=0) / scale
    return flipped, Drift(
        np.degrees(np.arccos(cosines.clip(max=1)))[::-1].tolist(),
        float(np.sqrt((shift**2).sum() / spread)),
        model.recipe.features.name(int(np.abs(shift).argmax())),
        float((model.margins.variances / scale**2).sum() / spread),
    )
