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

    model_: Model

    @classmethod
    def of(cls, model: Model) -> Self:
        pca = cls()
        pca.model_ = model
        return pca

    def transform(self, X: Any) -> Array:
        rows = np.asarray(X)
        with one_blas_thread():
            return Scorer.of(self.model_, result_dtype(rows.dtype)).score(rows, Workspace()).scores
