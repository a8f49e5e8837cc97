"""Choosing an AnnData's matrix, its genes, and the columns that label its cells."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa

from streampca.core.schema import Column, Features
from streampca.core.workspace import Array
from streampca.errors import Error, listing, suggestion
from streampca.sources.agreement import Headers
from streampca.sources.arrays import Shape, array_schema, refuse_settings
from streampca.sources.base import Request, Schema, Source
from streampca.sources.columns import matching
from streampca.sources.matrices.source import Matrix, MatrixFile, MatrixSource

OBS_NAMES = "obs_names"
MAIN, RAW = "X", "raw"


class Annotated(Protocol):
    """A frame is `obs`, `var` or `raw/var`. Its index is its first column."""

    @property
    def path(self) -> Path: ...

    @property
    def fingerprint(self) -> str | None: ...

    def layers(self) -> list[str]: ...

    def matrix(self, layer: str, scratch: str | None) -> Matrix: ...

    def column_names(self, frame: str) -> list[str]: ...

    def columns(
        self, frame: str, names: Sequence[str], start: int, stop: int
    ) -> pa.RecordBatch: ...


def annotated_source(
    sets: Sequence[Annotated], request: Request, kind: type[MatrixSource] = MatrixSource
) -> Source:
    refuse_settings(request, "AnnData", "csv", "sample_dims", "feature_weights")
    layer, *others = request.reading.variable or (MAIN,)
    if others:
        raise Error("input.variable names several layers, but AnnData is read one at a time.")
    keys, labels = _labels(sets[0], request)
    fitted, scratch = request.fitted and request.fitted.features, request.job.compute.scratch
    wanted = [str(column.name) for column in fitted.columns] if fitted and fitted.named else None
    files, headers = [], Headers()
    for each in sets:
        if layer not in (layers := each.layers()):
            raise Error(f"{each.path} has no layer {layer!r}. {suggestion(layer, layers)}")
        matrix, frame = each.matrix(layer, scratch), "raw/var" if layer == RAW else "var"
        genes = gene_names(each, frame, matrix.shape[1])
        wanted = wanted or _chosen(each, frame, genes, request)
        if absent := set(labels) - set(each.column_names("obs")):
            raise Error(
                f"The obs of {each.path} lacks {listing(sorted(absent))}. Check input.keys."
            )
        headers.add(each.path, each.columns("obs", labels, 0, min(matrix.shape[0], 1)).schema, None)
        columns, read_labels = _places(wanted, genes, each.path), partial(each.columns, "obs")
        files.append(
            MatrixFile(each.path, matrix.shape[0], each.fingerprint, matrix, columns, read_labels)
        )
    assert wanted is not None
    kinds = headers.union({})
    headers.check(labels)
    dtype = array_schema(
        [Shape(file.path, (len(wanted),), file.matrix.dtype) for file in files]
    ).dtype
    chosen = set(wanted)
    left_out = tuple(name for name in genes if name not in chosen)
    schema = Schema(
        Features(tuple(map(Column, wanted))), dtype, kinds or None, keys, left_out=left_out
    )
    return kind(schema, files)


def gene_names(annotated: Annotated, frame: str, count: int) -> list[str]:
    """Repeated names get a number, as `var_names_make_unique` would give them."""
    index = annotated.columns(frame, annotated.column_names(frame)[:1], 0, count).column(0)
    names, repeats = [str(name) for name in index.to_pylist()], Counter[str]()
    taken, met = set(names), set()
    for place, name in enumerate(names):
        while name in met and names[place] in taken:
            repeats[name] += 1
            names[place] = f"{name}-{repeats[name]}"
        met.add(name)
        taken.add(names[place])
    return names


def _labels(annotated: Annotated, request: Request) -> tuple[tuple[str, ...], list[str]]:
    """The keys, and every column of obs that is read."""
    names, wanted = annotated.column_names("obs"), request.reading.keys
    keys = names[:1] if wanted is None else matching(wanted, names, "keys")
    steering = request.steering(names)
    for name in steering.keys() - set(names):
        raise Error(
            f"{steering[name]} names {name!r}, which is no column of obs. {suggestion(name, names)}"
        )
    keys = list(dict.fromkeys(keys + [n for n, why in steering.items() if why == "pca.center_by"]))
    return tuple(keys), list(dict.fromkeys([*keys, *steering]))


def _chosen(annotated: Annotated, frame: str, genes: list[str], request: Request) -> list[str]:
    """A name is a column of var that is true for some genes, or else a gene or a pattern."""
    masks = annotated.column_names(frame)[1:]

    def named(patterns: Sequence[str], key: str) -> set[str]:
        found = set(matching([p for p in patterns if p not in masks], genes, key, [*masks, *genes]))
        for name in set(patterns) & set(masks):
            mask = annotated.columns(frame, [name], 0, len(genes)).column(0).to_pylist()
            if not set(mask) <= {True, False, None}:
                raise Error(
                    f"input.{key} names {name!r}, a column of var that is not true or false."
                )
            found.update(gene for gene, is_in in zip(genes, mask, strict=True) if is_in)
        return found

    settings = request.reading
    wanted = set(genes) if settings.columns is None else named(settings.columns, "columns")
    wanted -= named(settings.exclude, "exclude")
    if not wanted:
        raise Error(f"No gene of {annotated.path} is left. Check input.columns and input.exclude.")
    return [gene for gene in genes if gene in wanted]


def _places(wanted: list[str], genes: list[str], path: Path) -> Array | None:
    if wanted == genes:
        return None
    places = {name: place for place, name in enumerate(genes)}
    if absent := [name for name in wanted if name not in places]:
        raise Error(
            f"{path} lacks {len(absent):,} of the {len(wanted):,} genes that are needed: "
            f"{listing(absent, 4)}. Choose genes that all the data has, with input.columns."
        )
    return np.array([places[name] for name in wanted])
