"""Shorten query embeddings as the index's were, with NumPy alone. Copy this into a server."""

import numpy as np


class Projection:
    """Applies the .npz file that `streampca export` writes."""

    def __init__(self, path):
        with np.load(path) as stored:
            self.weights, self.bias = stored["weights"], stored["bias"]
            self.normalize = bool(stored["normalize"])

    def __call__(self, embeddings):
        scores = embeddings @ self.weights + self.bias
        if self.normalize:
            lengths = np.linalg.norm(scores, axis=-1, keepdims=True)
            scores /= np.where(lengths > 0, lengths, 1)
        return scores.astype(np.float32)
