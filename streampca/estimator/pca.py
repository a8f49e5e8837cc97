"""The estimator."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import estimator_html_repr

from streampca.core.batch import BadRow, Batch, Groups
from streampca.core.density import Density
from streampca.core.digest import Digest
from streampca.core.grid import Grid
from streampca.core.model import Model
from streampca.core.schema import result_dtype
from streampca.core.scoring import Restorer
from streampca.core.workspace import Array, Workspace
from streampca.errors import Error
from streampca.estimator import inputs
from streampca.estimator.applying import Pick
from streampca.estimator.attributes import Attributes
from streampca.estimator.fitting import by_whole_rows, scan_of
from streampca.estimator.state import State
from streampca.execution import routes
from streampca.execution.routes import covariance
from streampca.execution.routes.common import FLOAT64, calibrated
from streampca.job import summary
from streampca.job.scoring import score_rows
from streampca.report import is_report, write_report
from streampca.settings import (
    Compute,
    Input,
    Job,
    Limiting,
    Monitor,
    Pca,
    Section,
    overlaid,
    validated,
)
from streampca.sources.base import Request
from streampca.storage import model_file
from streampca.storage.publish import staged

if TYPE_CHECKING:
    import xarray as xr

    from streampca.estimator.plotting import Plots

_SECTIONS: dict[str, type[Section]] = {
    "input": Input,
    "pca": Pca,
    "monitor": Monitor,
    "compute": Compute,
}


class PCA(Attributes, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Exact PCA of data of any size, as a scikit-learn transformer.

    `X` is a path or a list of them; a NumPy, Dask, Zarr or SciPy sparse array; an xarray object
    or an AnnData; a pandas, Polars, Arrow or Dask table; or an iterator of such blocks. Lazy
    input gives lazy output.

    Parameters
    ----------
    n_components : int, float or None
        A count, a share of the variance below 1, or None for all.
    center, center_by, standardize, whiten, normalize, solver, precision
        As under `pca` in a job file.
    columns, exclude, row_weights, missing, missing_values, select, csv, variable, sample_dims,
    feature_weights
        As under `input`. In a table, columns that identify a row are not features.
    confidence, limits
        As under `monitor`.
    workers, memory, scheduler
        As under `compute`. Memory that `X` itself takes is not counted.

    Attributes
    ----------
    components_ : (n_components, n_features)
    explained_variance_, explained_variance_ratio_, singular_values_ : (n_components,)
    mean_, scale_ : (n_features,)
        What is subtracted from each feature, and what it is then divided by.
    noise_variance_, n_components_, n_samples_, n_features_in_, feature_names_in_
        As in scikit-learn.
    q_limit_, t2_limit_ : float
        A row above either is an outlier.
    summary_ : dict
        The counts and warnings that a job would report.
    """

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        center: bool = True,
        center_by: str | None = None,
        standardize: bool | str = False,
        whiten: bool = False,
        normalize: bool = False,
        solver: str = "auto",
        precision: str = "auto",
        columns: Sequence[str] | None = None,
        exclude: Sequence[str] | None = None,
        row_weights: str | None = None,
        missing: str = "error",
        missing_values: Sequence[str | float] | None = None,
        select: dict[str, Any] | None = None,
        csv: dict[str, Any] | None = None,
        variable: str | Sequence[str] | None = None,
        sample_dims: str | Sequence[str] | None = None,
        feature_weights: str | None = None,
        confidence: float = 0.99,
        limits: str = "auto",
        workers: int | None = None,
        memory: int | str | None = None,
        scheduler: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.center = center
        self.center_by = center_by
        self.standardize = standardize
        self.whiten = whiten
        self.normalize = normalize
        self.solver = solver
        self.precision = precision
        self.columns = columns
        self.exclude = exclude
        self.row_weights = row_weights
        self.missing = missing
        self.missing_values = missing_values
        self.select = select
        self.csv = csv
        self.variable = variable
        self.sample_dims = sample_dims
        self.feature_weights = feature_weights
        self.confidence = confidence
        self.limits = limits
        self.workers = workers
        self.memory = memory
        self.scheduler = scheduler

    @classmethod
    def of(cls, model: Model) -> Self:
        """Wrap a fitted model, with the arguments that would fit it again."""
        recipe, pca = model.recipe, cls()
        stored = recipe.reading.model_dump(exclude_defaults=True) | recipe.pca.model_dump()
        stored |= recipe.monitor.model_dump()
        pca.set_params(**{key: stored[key] for key in pca.get_params().keys() & stored.keys()})
        pca._state = State(recipe, Counter(), Compute(), model)
        return pca

    def fit(self, X: Any, y: object = None) -> Self:
        """Fit to all of `X`. `y` is ignored."""
        job = self._job()
        with scan_of(X, Request(job), whole=True) as (scan, recipe):
            model, tally, _, sample = routes.fit(scan, recipe)
        model = replace(model, account=summary.account(tally, scan.plan.source.schema))
        self._state = State(recipe, tally, job.compute, model, sample)
        return self

    def partial_fit(self, X: Any, y: object = None) -> Self:
        """Add rows, however few. The result equals one fit to all the rows so far."""
        job, before = self._job(), getattr(self, "_state", None)
        if before and before.recipe.pca.center_by != job.pca.center_by:
            raise Error("center_by cannot change between calls of partial_fit. Call fit.")
        if job.pca.solver not in ("auto", "covariance"):
            raise Error(f"partial_fit needs moments, and the {job.pca.solver} solver keeps none.")
        earlier = before and before.gathered()
        request = Request(job, before and before.recipe, fitting=True)
        with scan_of(X, request, whole=False) as (scan, recipe):
            folded = covariance.gather(scan, FLOAT64, True, before.margins.count if before else 0)
        recipe = replace(
            recipe, reading=request.reading, pca=job.pca, monitor=overlaid(Limiting(), job.monitor)
        )
        tally = before.tally + folded.tally if before else folded.tally
        gathered = earlier.merge(folded.value) if earlier else folded.value
        self._state = State(recipe, tally, job.compute, gathered)
        return self

    def transform(self, X: Any) -> Any:
        """Return the scores: (n_samples, n_components), or for xarray along its own samples."""
        scores = self._fitted.applier.apply(X, Pick(), self.get_feature_names_out)
        numbers = range(1, self.n_components_ + 1)
        return (
            scores.rename("scores").assign_coords(component=numbers)
            if inputs.is_labelled(X)
            else scores
        )

    def fit_transform(self, X: Any, y: object = None) -> Any:
        """Fit to `X`, and return its scores."""
        if isinstance(X, Iterator) or inputs.is_a(X, "pyarrow", "RecordBatchReader"):
            raise Error("An iterator can be read only once. Call fit, then transform a new one.")
        return self.fit(X).transform(X)

    def inverse_transform(self, X: Any, groups: Sequence[object] | None = None) -> Any:
        """Return the rows that scores stand for, in the original units.

        With `center_by`, `groups` gives each row's group. Scores in an xarray array know their
        groups, and go back on the model's grid.
        """
        recipe = self.model_.recipe
        if inputs.is_labelled(X) and isinstance(recipe.features, Grid) and groups is None:
            from streampca.estimator.labelled import restored

            return restored(X, recipe.features, recipe.pca.center_by, self.inverse_transform)
        X = X.data if inputs.is_labelled(X) else X
        restore, kind = partial(_restore, Restorer.of(self.model_), groups), inputs.kind_of(X)
        if bool(self.model_.recipe.pca.center_by) != (groups is not None):
            raise Error("Give `groups` if the model was fitted with center_by, and only then.")
        if kind == "held":
            return restore(X)
        if kind == "stored" or groups is not None:
            raise Error("Use streampca reconstruct for stored scores, and for lazy ones in groups.")
        if kind == "stream":
            return map(restore, inputs.blocks_of(X))
        X = by_whole_rows(X if hasattr(X, "chunks") else X.to_dask_array())
        meta = restore(np.empty((0, X.shape[1]), X.dtype))
        return X.map_blocks(restore, chunks=(X.chunks[0], meta.shape[1:]), meta=meta)

    def diagnose(self, X: Any, contributions: int = 0) -> "xr.Dataset | Iterator[xr.Dataset]":
        """Return `scores`, `q`, `t2` and `outlier`; for a stream, one data set for each block.

        With `contributions`, each outlier also has `cause1`, `cause1_share`, and so on.
        """
        index = X.index if inputs.is_a(X, "pandas", "DataFrame") else getattr(X, "obs_names", None)
        found = self._statistics(
            X, validated(Monitor, {"contributions": contributions}).contributions
        )
        return (
            map(self._dataset, found)
            if isinstance(found, Iterator)
            else self._dataset(found, index)
        )

    def annotate(self, adata: Any) -> Any:
        """Write the results into an AnnData where scanpy expects them, and return it.

        An estimator that is not yet fitted is fitted on it first.
        """
        from streampca.estimator.annotating import annotate

        if not self.__sklearn_is_fitted__():
            self.fit(adata)
        annotate(adata, self.model_, self._statistics(adata))
        return adata

    def calibrate(self, X: Any) -> Self:
        """Set the limits from other, normal rows, at this estimator's `confidence`."""
        state, job = self._fitted, self._job()
        recipe = replace(state.recipe, monitor=overlaid(state.recipe.monitor, job.monitor))
        with scan_of(X, Request(Job(compute=job.compute), recipe), model=state.model) as (scan, _):
            model, _ = calibrated(scan, replace(state.model, recipe=recipe))
        self._state = replace(state, recipe=recipe, learnt=model)
        return self

    def report(self, path: str | os.PathLike[str], X: Any = None) -> None:
        """Write one HTML file about the model, and about the rows of `X` if it is given."""
        with staged(os.fspath(path), is_report) as page:
            scored, digest = ({}, None) if X is None else self._scored(X)
            write_report(page, self.model_, summary.of_stored_model(self.model_) | scored, digest)
            page.publish()

    @property
    def plot(self) -> "Plots":
        """The report's plots: `spectrum`, `loadings`, `scores`, `statistics` and `residuals`."""
        from streampca.estimator.plotting import Plots

        return Plots(self.model_, lambda X: self._scored(X)[1])

    def to_xarray(self) -> "xr.Dataset":
        """Return the model on the input's own labels: for a grid, as maps with NaN where masked."""
        from streampca.job.maps import to_xarray

        return to_xarray(self.model_)

    def score_samples(self, X: Any) -> Any:
        """Return each row's log-likelihood under probabilistic PCA (Tipping and Bishop, 1999)."""
        density, found = Density.of(self.model_), self._statistics(X)

        def likelihoods(columns: Any) -> Any:
            return density.log_likelihoods(columns[..., -3], columns[..., -2])

        return map(likelihoods, found) if isinstance(found, Iterator) else likelihoods(found)

    def score(self, X: Any, y: object = None) -> float:
        """Return the mean log-likelihood of the rows that can be scored."""
        found = self.score_samples(X)
        return float(
            np.nanmean(np.concatenate(list(found)) if isinstance(found, Iterator) else found)
        )

    def get_covariance(self) -> Array:
        """Return the covariance that the model implies, in the original units."""
        return Density.of(self.model_).covariance()

    def get_precision(self) -> Array:
        """Return the inverse of `get_covariance`."""
        return Density.of(self.model_).precision()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one file, which `streampca.load` and the commands open."""
        model_file.save(self.model_, os.fspath(path))

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> Array:
        """Name the scores as scikit-learn does: pca0, pca1, …"""
        # A table's keys and excluded columns are among its input names, but are no features.
        columns = {column.name for column in self._fitted.recipe.features.columns}
        if input_features is not None and columns <= set(input_features):
            input_features = None
        names: Array = super().get_feature_names_out(input_features)
        return names

    def _html_repr(self) -> str:  # What scikit-learn's notebook display calls.
        from streampca.report.page import overview

        try:
            return overview(self.model_, summary.of_stored_model(self.model_))
        except (NotFittedError, Error):
            return str(estimator_html_repr(self))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing != "error"
        return tags

    def _job(self) -> Job:
        given = {key: value for key, value in vars(self).items() if value is not None}
        given["n_components"] = self.n_components
        return validated(
            Job,
            {
                name: {key: given[key] for key in section.model_fields.keys() & given.keys()}
                for name, section in _SECTIONS.items()
            },
        )

    def _statistics(self, X: Any, causes: int = 0) -> Any:
        """A matrix, or a stream of them, of the scores and then q, t2 and outlier."""
        if inputs.kind_of(X) == "stream":
            X = inputs.blocks_of(X)
        pick = Pick(True, causes)
        found = self._fitted.applier.apply(
            X, pick, lambda: map(str, range(pick.width(self.n_components_)))
        )
        return found.to_dask_array() if hasattr(found, "to_dask_array") else found

    def _dataset(self, columns: Any, index: Any = None) -> "xr.Dataset":
        from streampca.estimator.diagnosis import dataset

        return dataset(self.model_, columns, index)

    def _scored(self, X: Any) -> tuple[dict[str, Any], Digest]:
        """Read `X` once, and return its summary and digest."""
        model, state = self.model_, self._fitted
        request = Request(Job(compute=state.compute, report="report.html"), state.recipe)
        with scan_of(X, request, model=model) as (scan, _):
            tally, scored, digest = score_rows(scan, model, None)
        assert digest is not None
        return summary.of_rows(tally, state.recipe.features) | scored, digest


def _restore(restorer: Restorer, groups: Sequence[object] | None, X: Any) -> Array:
    scores = inputs.as_matrix(X)
    inputs.check_width(scores.shape[1], len(restorer.weights))
    labelled = None
    if groups is not None:
        labels, codes = np.unique([str(group) for group in groups], return_inverse=True)
        labelled = Groups(labels.tolist(), codes)
    try:
        [rows] = restorer.restore(Batch(scores, None, labelled), Workspace())
    except BadRow as bad:
        raise bad.error(f"row {bad.row:,} (counting from 0) of X") from None
    return rows.astype(result_dtype(scores.dtype), copy=False)
