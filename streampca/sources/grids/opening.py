"""From the files of an archive to one source."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from streampca.core.clock import Clock
from streampca.core.grid import Grid
from streampca.core.schema import Features, result_dtype
from streampca.errors import Error, listing, suggestion
from streampca.sources.arrays import refuse_settings
from streampca.sources.base import Request, Samples, Schema
from streampca.sources.grids import variables
from streampca.sources.grids.archive import Archive, Run
from streampca.sources.grids.selection import nothing_selected
from streampca.sources.grids.source import GridSource, Stretch
from streampca.sources.grids.steps import Label, StepLabels, arrow_schema, check_same_steps
from streampca.sources.grids.stores import File, Store
from streampca.storage.stamps import MODEL_ID
from streampca.values import Select


def grid_source(
    files: Sequence[File], request: Request, subject: str, kind: type[GridSource] = GridSource
) -> GridSource:
    """The first file settles what is read. Every file is then matched to it, or to the model."""
    refuse_settings(request, subject, "columns", "exclude", "csv")
    with files[0].open() as store:
        archive, keys, left_out = _outline(files, store, request, take_all=not kind.portable)
    model_ids = set()
    for file in files:
        with file.open() as store:
            archive.add(file, store)
            model_ids.add(store.attributes.get(MODEL_ID) if "scores" in archive.names else None)
    for number in set(range(len(archive.names))) - archive.runs.keys():
        with files[0].open() as store:
            variables.arrays_of(store, [archive.names[number]], files[0].path)

    assert archive.inner is not None
    inner = archive.inner
    samples = Samples(tuple(archive.sample_dims), inner.states.shape, inner.coordinates)
    labels = archive.labels | {name: Label.of(each) for name, each in inner.coordinates.items()}
    samples = replace(
        samples, spanning=tuple(n for n, own in archive.labels.items() if own.dims[1:])
    )
    step_rows, runs = math.prod(samples.inner), [archive.runs[n] for n in sorted(archive.runs)]
    stretches = list(_stretches(runs, archive, step_rows))
    if not stretches and archive.step_select:
        raise _nothing_selected(files, archive)
    packings = {run.piece.packing for own in runs for run in own}
    features, reading = _features(archive, request), request.reading
    schema = Schema(
        features,
        result_dtype(*(packing.dtype for packing in packings)),
        arrow_schema(labels),
        tuple(key for key in keys if key in labels),
        samples,
        left_out,
        frozenset(str(each) for each in model_ids if each),
        unselected=step_rows * sum(run.left_out for run in runs[0]),
        repeats=tuple(archive.repeats),
        empty=tuple(run.piece.file.path for run in runs[0] if not run.n_steps + run.left_out),
    )
    fits = request.fitting or not request.fitted
    seeks = isinstance(features, Grid) and not request.fitted and bool(stretches)
    return kind(
        schema,
        stretches,
        labels,
        request.job.compute.scratch,
        reading.missing_values,
        seeks,
        fits,
        frozenset(left_out)
        - {request.job.input.feature_weights, *labels, *request.job.input.select},
    )


def _outline(
    files: Sequence[File], store: Store, request: Request, take_all: bool
) -> tuple[Archive, list[str], tuple[str, ...]]:
    """Return an empty archive, the keys, and the arrays that go unused."""
    path, job, fitted = files[0].path, request.job.input, request.fitted and request.fitted.features
    names = variables.choose_variables(store, path, request, take_all)
    model = fitted if isinstance(fitted, Grid) else None
    if model and sorted(names) == sorted(field.name for field in model.fields):
        names = [field.name for field in model.fields]
    if model and len(names) != len(model.fields):
        raise Error(
            f"input.variable names {listing(names)}, but the model has {model}. Name as many."
        )
    name = next((each for each in names if store.array(each) is not None), names[0])
    [array] = variables.arrays_of(store, [name], path)
    dims = variables.choose_sample_dims(store, array, path, request, len(files) > 1)
    dims = _joined_along_first(files, name, dims)
    by_position = not (store.is_group and array.dims)
    if by_position and job.feature_weights:
        raise Error(
            f"input.feature_weights needs labelled features, but {path} has none. Remove it."
        )

    along = _along_samples(store, name, dims, variables.dims_of(array), array.shape, len(files) > 1)
    coordinates = list(dict.fromkeys([*dims, *variables.coordinate_names(store, name, array)]))
    # The keys of a model that was fitted on a table mean nothing to an array.
    wanted = (job if fitted and fitted.named else request.reading).keys
    keys = [each for each in coordinates if each in along] if wanted is None else list(wanted)
    steering = request.steering(list(along), selects=False)
    keys += [key for key, why in steering.items() if why == "pca.center_by" and key not in keys]
    for key, setting in (dict.fromkeys(keys, "input.keys") | steering).items():
        if key not in along:
            hint = suggestion(key, along) if along else "Remove that setting."
            raise Error(
                f"{setting} names {key!r}, but {path} has no such array with one value for each "
                f"row. {hint}"
            )
    step_select = {key: ends for key, ends in job.select.items() if along.get(key) == {dims[0]}}
    select = {key: ends for key, ends in job.select.items() if key not in step_select}
    _check_select(store, names, select, along, dims[0], path)
    if model:
        select = {key: ends for key, ends in select.items() if key in along} | model.select
    changing = [key for key in dict.fromkeys([*keys, *steering]) if dims[0] in along[key]]
    archive = Archive(
        names,
        dims,
        select,
        step_select,
        changing,
        job.feature_weights,
        None if by_position else model,
        by_position,
    )
    used = {*names, *coordinates, *keys, *steering, *job.select, job.feature_weights}
    return archive, keys, tuple(each for each in store.names if each not in used)


def _along_samples(
    store: Store,
    name: str,
    samples: list[str],
    dims: Sequence[str],
    shape: Sequence[int],
    several: bool,
) -> dict[str, set[str]]:
    """The arrays that have a value for each sample, with the dimensions that they lie along."""
    n_steps = dict(zip(dims, shape, strict=True)).get(samples[0])
    found = {}
    for key in dict.fromkeys([*samples, *store.names]):
        if key == name or (array := variables.beside(store, name, key)) is None:
            continue
        if array.dims and set(array.dims) <= set(samples):
            found[key] = set(array.dims)
        elif (not array.dims and array.shape == (n_steps,)) or (
            not array.shape and (several or key == samples[0])
        ):
            found[key] = {samples[0]}
    return found


def _check_select(
    store: Store,
    names: Sequence[str],
    select: Select,
    along: dict[str, set[str]],
    outer: str,
    path: Path,
) -> None:
    arrays = ((name, store.array(name)) for name in names)
    known = {
        key
        for name, array in arrays
        for key in (variables.coordinate_names(store, name, array) if array else ())
        if (stored := variables.beside(store, name, key))
        and stored.dims
        and outer not in stored.dims
    }
    for key in select.keys() - known:
        usable = sorted(known | {each for each, dims in along.items() if dims == {outer}})
        hint = suggestion(key, usable) if usable else "Remove that setting."
        raise Error(
            f"input.select names {key!r}, but {path} has no such array of labels to "
            f"select by. {hint}"
        )


def _joined_along_first(files: Sequence[File], name: str, dims: list[str]) -> list[str]:
    """Put first the sample dimension along which the files follow each other."""
    if len(files) < 2 or len(dims) < 2:
        return dims
    with files[0].open() as a, files[1].open() as b:
        for dim in dims if b.array(name) else ():
            ours, theirs = a.array(dim), b.array(dim)
            if ours and theirs and str(ours.labels()) != str(theirs.labels()):
                return [dim, *(other for other in dims if other != dim)]
    return dims


def _stretches(runs: list[list[Run]], archive: Archive, step_rows: int) -> Iterator[Stretch]:
    """Cut wherever any variable goes on in another file."""
    queues = [deque(run for run in own if run.n_steps) for own in runs]
    while all(queues):
        heads = [queue.popleft() for queue in queues]
        n, first = min(run.n_steps for run in heads), heads[0]
        for queue, run in zip(queues, heads, strict=True):
            if run.piece.file.path != first.piece.file.path:
                _check_same_steps(first, run, n, archive.sample_dims[0])
            if run.n_steps > n:
                piece = run.piece._replace(start=run.piece.start + n)
                queue.appendleft(
                    Run(piece, run.n_steps - n, None if run.kept is None else run.kept[n:], 0)
                )
        kept = None if first.kept is None else first.kept[:n]
        rows, file = step_rows * (n if kept is None else int(kept.sum())), first.piece.file
        yield Stretch(file.path, rows, file.fingerprint, tuple(run.piece for run in heads), n, kept)
    if longer := [queue[0].piece for queue in queues if queue]:
        raise Error(
            f"The variables do not cover the same steps: {longer[0].name} goes on in "
            f"{longer[0].file.path} after another has ended. Use input.select to keep the steps "
            "that they share."
        )


def _check_same_steps(a: Run, b: Run, n: int, outer: str) -> None:
    with a.piece.file.open() as ours, b.piece.file.open() as theirs:
        if ours.array(outer) and theirs.array(outer):
            first, second = (
                StepLabels(store, piece.name, outer).pieces(outer, piece.start, piece.start + n)
                for store, piece in ((ours, a.piece), (theirs, b.piece))
            )
            check_same_steps(first, second, (a.piece.file.path, b.piece.file.path))


def _features(archive: Archive, request: Request) -> Features:
    fields = [archive.fields[number] for number in sorted(archive.fields)]
    if archive.model:
        return archive.model
    if archive.by_position or (request.fitted and len(fields) == 1):
        if len(fields) > 1:
            return Features.unnamed((sum(field.states.size for field in fields),))
        return Features.unnamed(fields[0].states.shape)
    clocks = (Clock.of(label.attributes) for label in archive.labels.values())
    calendar = next((clock.calendar for clock in clocks if clock and not clock.is_gregorian), None)
    select = {
        key: ends
        for key, ends in archive.select.items()
        if any(key in f.coordinates for f in fields)
    }
    return Grid.of(fields, select, archive.sample_dims, calendar)


def _nothing_selected(files: Sequence[File], archive: Archive) -> Error:
    [(key, ends), *_], run = archive.step_select.items(), archive.runs[0][0]
    if len(files) > 1 or len(archive.step_select) > 1 or not run.left_out:
        return Error(f"input.select on {listing(archive.step_select)} keeps no rows. Widen it.")
    with run.piece.file.open() as store:
        labels = StepLabels(store, run.piece.name, archive.sample_dims[0])
        return nothing_selected(labels.read(key, 0, run.left_out), *ends)
