"""A fitted model in Python, with scikit-learn's names."""

from typing import Any, Self

import numpy as np

from streampca.core.model import Model
from streampca.core.native import one_blas_thread
from streampca.core.schema import result_dtype
from streampca.core.scoring import Scorer
from streampca.core.workspace import Array, Workspace


class PCA:
    """A fitted model."""

    @classmethod
    def of(cls, model: Model) -> Self:
        pca = cls()
        pca._adopt(model)
        return pca

    def _adopt(self, model: Model) -> None:
        self.model_ = model
        self.components_ = model.components
        self.explained_variance_ = model.variances
        self.explained_variance_ratio_ = model.shares
        self.mean_ = model.offset[0]
        self.scale_ = model.scale
        self.n_components_ = model.n_components
        self.n_samples_ = model.moments.count
        self.q_limit_, self.t2_limit_ = model.limits.q, model.limits.t2

    def transform(self, X: Any) -> Array:
        rows = np.asarray(X)
        with one_blas_thread():
            return Scorer.of(self.model_, result_dtype(rows.dtype)).score(rows, Workspace()).scores
