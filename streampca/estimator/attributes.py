"""A fitted estimator's attributes, under scikit-learn's names."""

from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from streampca.core.density import Density
from streampca.core.model import Model
from streampca.core.workspace import Array
from streampca.estimator.state import State
from streampca.job import summary


class Attributes:
    _state: State

    @property
    def model_(self) -> Model:
        return self._fitted.model

    @property
    def components_(self) -> Array:
        return self.model_.components

    @property
    def explained_variance_(self) -> Array:
        return self.model_.variances

    @property
    def explained_variance_ratio_(self) -> Array:
        return self.model_.shares

    @property
    def singular_values_(self) -> Array:
        return np.sqrt(self.model_.variances * (self.model_.margins.weight - 1))

    @property
    def noise_variance_(self) -> float:
        return Density.of(self.model_).noise

    @property
    def mean_(self) -> Array:
        return np.asarray(self.model_.margins.mean[0] * self.model_.recipe.pca.center)

    @property
    def scale_(self) -> Array:
        return self.model_.scale

    @property
    def q_limit_(self) -> float:
        return self.model_.limits.q

    @property
    def t2_limit_(self) -> float:
        return self.model_.limits.t2

    @property
    def n_components_(self) -> int:
        return self.model_.n_components

    @property
    def n_samples_(self) -> int:
        return self._fitted.margins.count

    @property
    def n_features_in_(self) -> int:
        return len(self._fitted.recipe.features)

    @property
    def feature_names_in_(self) -> Array:
        features = self._fitted.recipe.features
        if not features.named:
            raise AttributeError("This PCA was fitted on features without names.")
        return np.array(features.names(), object)

    @property
    def summary_(self) -> dict[str, Any]:
        state = self._fitted
        return summary.of_model(state.model) | summary.of_rows(state.tally, state.recipe.features)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    @property
    def _fitted(self) -> State:
        try:
            return self._state
        except AttributeError:
            raise NotFittedError("This PCA is not fitted yet. Call fit first.") from None
