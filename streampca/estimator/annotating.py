"""Results in the places where scanpy looks for them."""

from typing import Any

import numpy as np

from streampca.core.model import Model
from streampca.core.workspace import Array
from streampca.sources.anndata.held import HeldAnnData
from streampca.sources.anndata.source import MAIN, RAW, gene_names


def annotate(adata: Any, model: Model, found: Array) -> None:
    """`found` holds each cell's scores, and then its q, t2 and outlier flag."""
    recipe, names = model.recipe, gene_names(HeldAnnData(adata), "var", adata.n_vars)
    places = {
        name: j
        for j, name in enumerate(recipe.features.names() if recipe.features.named else names)
    }
    which = np.array([places.get(name, -1) for name in names])
    [layer], columns = recipe.reading.variable or (MAIN,), recipe.reading.columns or ()
    mask = columns[0] if len(columns) == 1 and columns[0] in adata.var else None
    adata.obsm["X_pca"] = np.ascontiguousarray(found[:, :-3])
    adata.varm["PCs"] = np.where(which[:, None] >= 0, model.components.T[which], 0)
    adata.obs["pca_q"], adata.obs["pca_t2"] = found[:, -3], found[:, -2]
    adata.obs["pca_outlier"] = found[:, -1] > 0
    settings: dict[str, Any] = {
        "zero_center": recipe.pca.center,
        "use_highly_variable": mask == "highly_variable",
    }
    settings |= {"mask_var": mask} if mask else {}
    settings |= {} if layer in (MAIN, RAW) else {"layer": layer}
    adata.uns["pca"] = {
        "variance": np.array(model.variances),
        "variance_ratio": model.shares,
        "params": settings,
        "model_id": model.id,
    }
