import json
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import streampca
from streampca import Error
from streampca.storage import model_file
from tests.support import columns, run, sample, write_table

ROWS = sample(40, 3)


@pytest.fixture
def stored():
    run(write_table("secret-name.parquet", columns(ROWS)), pca={"whiten": True})
    return Path("model.pca").read_bytes()


def rewrite(change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile("model.pca") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["streampca.json"] = json.dumps(json.loads(members["streampca.json"]) | change)
    with zipfile.ZipFile("model.pca", "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def test_saving_a_loaded_model_gives_the_same_bytes(stored):
    model_file.save(model_file.load("model.pca"), "copy.pca")
    assert Path("copy.pca").read_bytes() == stored


def test_a_model_holds_no_rows_and_no_paths(stored):
    assert b"secret-name" not in stored
    assert not any(value.tobytes() in stored for value in ROWS.ravel())


def test_numpy_alone_opens_a_model(stored):
    with np.load("model.pca", allow_pickle=False) as arrays:
        assert_allclose(arrays["components"], streampca.load("model.pca").components_)


def test_any_damage_is_an_error_or_harmless(stored):
    cut = [stored[:size] for size in range(0, len(stored), 97)]
    flipped = [stored[:i] + bytes([stored[i] ^ 0x55]) + stored[i + 1 :] for i in range(len(stored))]
    loaded = set()
    for content in cut + flipped:
        Path("damaged.pca").write_bytes(content)
        try:
            model = model_file.load("damaged.pca")
        except Error as error:
            loaded.add("refused" if "damaged.pca" in str(error) else str(error))
        else:
            loaded.add((model.id, model.recipe, model.moments.scatter.tobytes()))
    whole = model_file.load("model.pca")
    assert loaded == {"refused", (whole.id, whole.recipe, whole.moments.scatter.tobytes())}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3, "recipe": None}, "newer streampca.*Upgrade"),
        ({"rows": 41}, "do not match its id"),
        ({"recipe": {}}, "header is not valid"),
    ],
)
def test_a_changed_header_is_refused(stored, change, message):
    rewrite(change)
    with pytest.raises(Error, match=message):
        streampca.load("model.pca")


def test_compressed_members_are_refused_before_they_expand(stored):
    rewrite({}, zipfile.ZIP_DEFLATED)
    with pytest.raises(Error, match="recompressed"):
        streampca.load("model.pca")


# The rows behind format-1.pca, fitted with PCA(2, **RELEASED_SETTINGS).
RELEASED_ROWS = {
    "site": ["a", "a", "a", "b", "b", "b"],
    "n": [1, 2, 1, 1, 1, 3],
    "x": [1.0, 2.0, None, 14.0, 12.0, 17.0],
    "e": [[0.5, 3.0], [1.5, 1.0], [4.0, 2.0], [2.0, 8.0], [1.0, None], [3.0, 5.0]],
}
RELEASED_SETTINGS = {
    "columns": ["x", "e"],
    "center_by": "site",
    "row_weights": "n",
    "missing": "mean",
    "standardize": True,
    "whiten": True,
}


def test_a_model_in_the_first_format_scores_and_goes_on_learning():
    table = pa.table(RELEASED_ROWS)
    stored = streampca.load(Path(__file__).with_name("format-1.pca"))
    fresh = streampca.PCA(2, limits="theory", **RELEASED_SETTINGS).fit(table)

    assert_allclose(stored.transform(table), fresh.transform(table), atol=1e-12)
    assert_allclose([stored.q_limit_, stored.t2_limit_], [fresh.q_limit_, fresh.t2_limit_])
    stored.set_params(row_weights="n").partial_fit(table[:2])
    assert_allclose(stored.components_, fresh.partial_fit(table[:2]).components_, atol=1e-12)
