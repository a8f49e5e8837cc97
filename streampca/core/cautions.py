"""What a reader of a model should know before trusting its components."""

import numpy as np

from streampca.core.calibration import is_overfitted
from streampca.core.model import Model
from streampca.errors import listing

_DOMINANT_SHARE = 0.9
_TIED = 1e-3


def cautions(model: Model) -> list[str]:
    """Describe dominant and constant features, and components that are empty or nearly tied."""
    name, d, spectrum = model.recipe.features.name, model.n_components, model.known_spectrum
    found = []
    shares = model.problem.energies / model.problem.total
    if (
        len(shares) > 1
        and shares.max() > _DOMINANT_SHARE
        and model.recipe.pca.standardize is not True
    ):
        found.append(
            f"{name(int(shares.argmax()))} holds {shares.max():.1%} of the variance. "
            "If the features have different units, set pca.standardize=true."
        )
    if constant := np.flatnonzero(model.margins.squares <= 0).tolist():
        found.append(f"Constant features: {listing(map(name, constant))}.")
    if empty := np.flatnonzero(model.variances == 0).tolist():
        found.append(
            f"Components without variance: {listing(f'pc{k + 1}' for k in empty)}. "
            f"The rows span only {d - len(empty):,} dimensions; lower pca.n_components."
        )
    nearby = spectrum[: d + 1]
    if tied := np.flatnonzero(nearby[1:] > (1 - _TIED) * nearby[:-1]).tolist():
        found.append(
            f"Nearly tied components: {listing((f'pc{k + 1} and pc{k + 2}' for k in tied), 3)}. "
            "Their directions may mix or swap from one fit to the next."
        )
    if model.limits.kind == "theory" and is_overfitted(model):
        found.append(
            "With so few rows for each feature, theory's limit for q is too tight for new rows. "
            "Fit with monitor.limits=auto, or use streampca calibrate."
        )
    return found
