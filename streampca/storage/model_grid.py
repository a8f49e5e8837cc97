"""A grid as a model file holds it: a description in the header, and its arrays beside that."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import BaseModel

from streampca.core.coordinates import Coordinate
from streampca.core.grid import Field, Grid
from streampca.core.model import Recipe
from streampca.core.schema import Features
from streampca.core.workspace import Array
from streampca.values import Select


class CoordinateHeader(BaseModel):
    dims: tuple[str, ...]
    attributes: dict[str, Any]


class FieldHeader(BaseModel):
    name: str
    dims: tuple[str, ...]
    attributes: dict[str, Any]
    coordinates: dict[str, CoordinateHeader]
    weighted: bool


class GridHeader(BaseModel):
    fields: list[FieldHeader]
    select: Select
    sample_dims: tuple[str, ...]
    calendar: str | None


def split(recipe: Recipe) -> tuple[Recipe, GridHeader | None, dict[str, Array]]:
    """Return the recipe with plain features, and any grid's header and arrays."""
    features = recipe.features
    grid, arrays = _describe(features) if isinstance(features, Grid) else (None, {})
    return replace(recipe, features=Features(features.columns)), grid, arrays


def joined(recipe: Recipe, grid: GridHeader | None, array: Callable[[str], Array]) -> Recipe:
    return replace(recipe, features=_rebuild(grid, array)) if grid else recipe


def _describe(grid: Grid) -> tuple[GridHeader, dict[str, Array]]:
    headers, arrays = [], dict[str, Array]()
    for number, field in enumerate(grid.fields):
        own = {"states": field.states} | (
            {} if field.weights is None else {"weights": field.weights}
        )
        own |= {f"labels/{i}": each.values for i, each in enumerate(field.coordinates.values())}
        arrays |= {f"grid/{number}/{name}": array for name, array in own.items()}
        labels = {
            name: CoordinateHeader(dims=each.dims, attributes=each.attributes)
            for name, each in field.coordinates.items()
        }
        headers.append(
            FieldHeader(
                name=field.name,
                dims=field.dims,
                attributes=field.attributes,
                coordinates=labels,
                weighted=field.weights is not None,
            )
        )
    facts = {"select": grid.select, "sample_dims": grid.sample_dims, "calendar": grid.calendar}
    return GridHeader.model_validate({"fields": headers, **facts}), arrays


def _rebuild(header: GridHeader, array: Callable[[str], Array]) -> Grid:
    def field(number: int, own: FieldHeader) -> Field:
        labels = {
            name: Coordinate(name, each.dims, array(f"grid/{number}/labels/{i}"), each.attributes)
            for i, (name, each) in enumerate(own.coordinates.items())
        }
        states = np.asarray(array(f"grid/{number}/states"), np.int8)
        weights = array(f"grid/{number}/weights") if own.weighted else None
        return Field(own.name, own.dims, states, labels, own.attributes, weights)

    fields = [field(*each) for each in enumerate(header.fields)]
    return Grid.of(fields, header.select, header.sample_dims, header.calendar)
