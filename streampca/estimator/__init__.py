"""The scikit-learn front: the same passes, over whatever a program holds."""

from streampca.estimator.pca import PCA

__all__ = ["PCA"]
