"""A model as a Gaussian: probabilistic PCA (Tipping and Bishop, 1999)."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streampca.core.model import Model
from streampca.core.workspace import Array


@dataclass(frozen=True, eq=False)
class Density:
    """Each component has its own variance, and every other direction has `noise`."""

    components: Array
    variances: Array
    noise: float
    scale: Array

    @classmethod
    def of(cls, model: Model) -> Self:
        # As in scikit-learn: averaged over the directions that the rows could have spanned.
        rest = min(len(model.scale), model.margins.count) - model.n_components
        noise = model.tail.total / rest if rest > 0 else 0.0
        return cls(model.components, model.variances, noise, model.scale)

    def covariance(self) -> Array:
        return np.asarray(
            self._matrix(self.variances, self.noise) * np.outer(self.scale, self.scale)
        )

    def precision(self) -> Array:
        if self._is_singular:
            raise np.linalg.LinAlgError("The covariance is singular. Keep fewer components.")
        inverse = self._matrix(1 / self.variances, 1 / self.noise if self.noise else 0.0)
        return np.asarray(inverse / np.outer(self.scale, self.scale))

    def log_likelihoods(self, q: Any, t2: Any) -> Any:
        """These need only the two statistics. A singular covariance gives minus infinity."""
        if self._is_singular:
            return q * 0 - np.inf
        d, m = self.components.shape
        log_volume = np.log(self.variances).sum() + 2 * np.log(self.scale).sum()
        distances = t2
        if d < m:
            log_volume, distances = log_volume + (m - d) * np.log(self.noise), t2 + q / self.noise
        return -(distances + float(log_volume + m * np.log(2 * np.pi))) / 2

    @property
    def _is_singular(self) -> bool:
        d, m = self.components.shape
        return not self.variances.all() or (d < m and not self.noise)

    def _matrix(self, along: Array, elsewhere: float) -> Array:
        z = self.components
        return np.asarray(z.T * (along - elsewhere) @ z + elsewhere * np.eye(z.shape[1]))
