"""What each feature is divided by: standardizing, and then its weight."""

import numpy as np

from streampca.core.moments import Margins
from streampca.core.schema import Features
from streampca.core.workspace import Array
from streampca.settings import Pca

# A feature without weight keeps this share of the largest deviation. That moves no variance
# beyond rounding, and lets its entries in the components still say how it follows the scores.
_FAINT = 1e-9


def scale_of(margins: Margins, features: Features, pca: Pca) -> Array:
    variances = margins.variances
    weights = np.ones(len(features)) if features.weights is None else features.weights
    totals = variances if pca.standardize else np.zeros_like(variances)
    if pca.standardize == "variable":
        starts = features.variable_starts
        totals = np.add.reduceat(variances * weights**2, starts[:-1]).repeat(np.diff(starts))
    divisors = np.sqrt(np.where(totals > 0, totals, 1.0))
    if weights.all():
        return np.asarray(divisors / weights)
    deviations = np.sqrt(variances)
    faint = _FAINT * ((deviations * weights / divisors).max() or 1.0)
    sizes = deviations if pca.center else np.hypot(deviations, margins.mean[0])
    return np.asarray(
        np.divide(divisors, weights, out=np.where(sizes > 0, sizes, 1) / faint, where=weights > 0)
    )
