"""Telling the kinds of `X` apart, without importing the libraries that they come from."""

import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from sklearn.utils import check_array

from streampca.core.schema import result_dtype
from streampca.core.workspace import Array
from streampca.errors import Error
from streampca.job.stages import selected_inputs
from streampca.settings import Input, validated
from streampca.sources import open_source
from streampca.sources.base import Request, Source
from streampca.sources.memory import array_source

# Stored data is read by workers; held data is in memory; a stream can be read only once.
Kind = Literal["stored", "held", "labelled", "dask", "stream"]


def is_a(X: object, module: str, *names: str) -> bool:
    """If its library has not been imported, `X` cannot be one of its types."""
    library = sys.modules.get(module)
    return library is not None and isinstance(X, tuple(getattr(library, n) for n in names))


def kind_of(X: Any) -> Kind:
    if isinstance(X, np.ndarray):
        return "held"
    if _paths(X) or is_a(X, "zarr", "Array"):
        return "stored"
    if is_labelled(X):
        return "labelled"
    if is_a(X, "dask.array", "Array") or is_a(X, "dask.dataframe", "DataFrame"):
        return "dask"
    lazy_table = (
        is_a(X, "polars", "LazyFrame")
        or is_a(X, "pyarrow", "RecordBatchReader")
        or is_a(X, "pyarrow.dataset", "Dataset", "Scanner")
    )
    return "stream" if lazy_table or isinstance(X, Iterator) else "held"


def is_labelled(X: Any) -> bool:
    return is_a(X, "xarray", "DataArray", "Dataset")


def is_sparse(X: Any) -> bool:
    return is_a(X, "scipy.sparse", "sparray", "spmatrix")


def blocks_of(X: Any) -> Iterator[Any]:
    """The blocks of a stream."""
    for method in ("collect_batches", "to_batches"):
        if hasattr(X, method):
            X = getattr(X, method)()
            break
    yield from X


def is_table(X: Any) -> bool:
    """Whether the columns have names. pandas' default labels 0, 1, 2 are none."""
    if is_a(X, "pandas", "DataFrame"):
        return any(isinstance(name, str) for name in X.columns)
    return is_a(X, "polars", "DataFrame") or is_a(X, "pyarrow", "Table", "RecordBatch")


def as_matrix(X: Any) -> Array:
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "fiub" and X.shape[1]:
        return X
    if isinstance(X, np.ma.MaskedArray):  # scikit-learn would read the cells under the mask.
        X = np.ma.filled(X.astype(result_dtype(X.dtype)), np.nan)
    # Non-finite cells are found later, at no cost, and named.
    matrix: Array = check_array(X, ensure_all_finite=False, ensure_min_samples=0, estimator="PCA")
    return matrix


def open_input(X: Any, request: Request) -> Source:
    """Open stored or held data. With a model in `request`, check that the features are its own."""
    if is_a(X, "zarr", "Array") and is_a(X.store, "zarr.storage", "LocalStore"):
        X = X.store.root / X.path
    if paths := _paths(X):
        given = {**request.job.input.model_dump(exclude_unset=True), "path": paths}
        request = replace(
            request, job=request.job.model_copy(update={"input": validated(Input, given)})
        )
        source = open_source(selected_inputs(request), request)
    elif is_labelled(X):
        from streampca.sources.xarray import xarray_source

        source = xarray_source(X, request)
    elif is_sparse(X):
        from streampca.sources.matrices.held import sparse_source

        source = sparse_source(X, request)
    elif is_a(X, "anndata", "AnnData"):
        from streampca.sources.anndata.held import HeldAnnData
        from streampca.sources.anndata.source import annotated_source
        from streampca.sources.matrices.source import HeldMatrixSource

        source = annotated_source([HeldAnnData(X)], request, HeldMatrixSource)
    elif is_table(X):
        from streampca.sources.frames import frame_source

        source = frame_source(X.rename(columns=str) if _has_other_labels(X) else X, request)
    else:
        source = array_source(X if is_a(X, "zarr", "Array") else as_matrix(X), request)
    if request.fitted:
        check_width(len(source.schema.features), len(request.fitted.features))
        request.fitted.features.order_in(source.schema.features, "X")
    return source


def check_width(given: int, fitted: int) -> None:
    if given != fitted:
        raise Error(f"X has {given} features, but PCA is expecting {fitted} features as input.")


def _has_other_labels(X: Any) -> bool:
    return is_a(X, "pandas", "DataFrame") and not all(isinstance(name, str) for name in X.columns)


def _paths(X: Any) -> list[Any]:
    several = X if isinstance(X, list | tuple) else [X]
    return list(several) if all(isinstance(each, str | os.PathLike) for each in several) else []
