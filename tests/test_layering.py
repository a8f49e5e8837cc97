"""Imports point one way, and the mathematics knows no storage and no scheduler."""

import ast

import pytest

from tests.support import ROOT

# Each may import only those after it.
LAYERS = [
    "cli",
    "terminal",
    "estimator",
    "job",
    "report",
    "execution",
    "sinks",
    "sources",
    "storage",
    "core",
]


def imported(layer):
    package = ROOT / "streampca"
    for path in [*package.glob(f"{layer}.py"), *package.glob(f"{layer}/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{name.name}".split(".") for name in node.names)
            elif isinstance(node, ast.Import):
                yield from (name.name.split(".") for name in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_no_layer_imports_one_above_it(layer):
    used = {name[1] for name in imported(layer) if name[0] == "streampca"}
    assert used
    assert not used.intersection(LAYERS[: LAYERS.index(layer)])


def test_the_mathematics_imports_no_storage_or_scheduler():
    used = {name[0] for name in imported("core")}
    assert not used & {"dask", "distributed", "pyarrow", "zarr", "xarray", "pathlib", "os"}
