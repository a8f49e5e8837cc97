"""xarray objects: their labels come off on the way in, and go back on on the way out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
import xarray as xr

from streampca.core.grid import Grid
from streampca.core.workspace import Array
from streampca.job.maps import labels_of
from streampca.sources.base import Request
from streampca.sources.grids.source import GridSource
from streampca.sources.xarray import as_dataset, xarray_source


@dataclass(frozen=True)
class Labelled:
    dataset: xr.Dataset  # of the selected samples
    source: GridSource
    names: list[str]

    @classmethod
    def of(cls, X: Any, request: Request) -> Self:
        source, dataset = xarray_source(X, request), as_dataset(X)
        if (outer := source.schema.samples.dims[0]) not in dataset.dims:
            dataset = dataset.expand_dims(outer)
        for stretch in source.partitions:
            first = stretch.pieces[0]
            steps: Any = slice(first.start, first.start + stretch.n_steps)
            steps = steps if stretch.kept is None else first.start + np.flatnonzero(stretch.kept)
            inner = {
                d: own for d, own in first.placement.inner.items() if len(own) < dataset.sizes[d]
            }
            dataset = dataset.isel({outer: steps, **inner})
        return cls(dataset, source, [p.name for each in source.partitions for p in each.pieces])

    @property
    def dims(self) -> tuple[str, ...]:
        return self.source.schema.samples.dims

    @property
    def is_lazy(self) -> bool:
        return any(self.dataset[name].chunks for name in self.names)

    def blocks(self) -> tuple[list[Any], list[int]]:
        """Delayed data sets of whole steps, and the number of rows in each."""
        from dask.delayed import delayed

        outer, dataset = self.dims[0], self.dataset
        first = next(dataset[name] for name in self.names if dataset[name].chunks)
        across = {dim: -1 for dim in dataset.dims if dim != outer}
        if any(len(sizes) > 1 for dim, sizes in first.chunksizes.items() if dim != outer):
            first = first.chunk({dim: across.get(dim, "auto") for dim in first.dims})
        heights = first.chunksizes[outer]
        arrays = {name: dataset[name].variable for name in self.names}
        cells = (v.chunk({d: across.get(d, heights) for d in v.dims}).data for v in arrays.values())
        unused = set(dataset.data_vars) - set(self.source.schema.label_names)
        rest = dataset.drop_vars(unused).compute()
        layouts = {n: (v.dims, v.attrs) for n, v in arrays.items()}
        blocks = [
            delayed(
                partial(
                    _assembled, rest.isel({outer: slice(*edges)}, missing_dims="ignore"), layouts
                )
            )(*own)
            for edges, *own in zip(
                pairwise([0, *accumulate(heights)]),
                *(each.to_delayed().ravel() for each in cells),
                strict=True,
            )
        ]
        step_rows = int(np.prod(self.source.schema.samples.inner))
        return blocks, [height * step_rows for height in heights]

    def applied(self, work: Callable[[Any], Array], meta: Array) -> xr.DataArray:
        """Give each sample a row of results, along a last dimension called `component`."""
        if self.is_lazy:
            import dask.array as da
            from dask.delayed import delayed

            parts = zip(*self.blocks(), strict=True)
            rows = da.concatenate(
                [da.from_delayed(delayed(work)(b), (n, meta.shape[1]), meta=meta) for b, n in parts]
            )
        else:
            rows = work(self.dataset)
        shape = [self.dataset.sizes[dim] for dim in self.dims]
        return xr.DataArray(
            rows.reshape(*shape, meta.shape[1]),
            _along(self.dataset, self.dims),
            (*self.dims, "component"),
        )


def restored(given: Any, grid: Grid, center_by: str | None, inverse: Callable[..., Any]) -> Any:
    """Put the rows that scores stand for on the grid: an array, or a data set of several."""
    scores = given["scores"] if isinstance(given, xr.Dataset) else given
    if "component" not in scores.dims:
        scores = scores.rename({scores.dims[-1]: "component"})
    scores = scores.transpose(..., "component")
    samples, groups = scores.isel(component=0, drop=True), None
    if center_by:
        scores = scores.compute()
        groups = scores[center_by].broadcast_like(samples).transpose(*samples.dims).values.ravel()
    rows, maps = inverse(scores.data.reshape(-1, scores.shape[-1]), groups), {}
    for number, field in enumerate(grid.fields):
        spread, cells = partial(_spread, grid, number), (field.states.size,)
        flat = (
            rows.map_blocks(spread, chunks=(rows.chunks[0], cells), meta=rows._meta)
            if scores.chunks
            else spread(rows)
        )
        maps[field.name] = xr.DataArray(
            flat.reshape(*samples.shape, *field.states.shape),
            _along(samples, samples.dims) | labels_of(field.coordinates.values()),
            (*samples.dims, *field.dims),
            field.name,
            dict(field.attributes),
        )
    return xr.Dataset(maps) if len(maps) > 1 else maps[grid.fields[0].name]


def _spread(grid: Grid, number: int, rows: Array) -> Array:
    return grid.map(number, rows).reshape(len(rows), -1)


def _along(labelled: Any, dims: Sequence[Any]) -> Any:
    others = [name for name, each in labelled.coords.items() if not set(each.dims) <= set(dims)]
    return labelled.drop_vars(others).coords


def _assembled(rest: xr.Dataset, layouts: dict[str, Any], *cells: Array) -> xr.Dataset:
    pairs = zip(layouts.items(), cells, strict=True)
    return rest.assign({name: (dims, own, attributes) for (name, (dims, attributes)), own in pairs})
