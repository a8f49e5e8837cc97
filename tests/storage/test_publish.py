"""Nothing is lost: results are old and whole, or new and whole."""

import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr

from streampca import Error
from streampca.storage.model_file import is_model
from streampca.storage.publish import staged
from tests.support import columns, contents, read_scores, run, sample, shell, write_npy, write_table

OUTPUTS = ["out/s.parquet", "out/s.zarr", "out/s.npy"]
ROWS = sample(20_000, 4)

# Runs a job that sends itself a signal just before its Nth rename of a result.
DYING = """
import os, sys
from streampca.cli import main

left, number = int(sys.argv.pop(1)), int(sys.argv.pop(1))

def watch(event, arguments):
    global left
    if event == "os.rename" and {"new", "old"} & {os.path.basename(p) for p in arguments[:2]}:
        left -= 1
        if not left:
            os.kill(os.getpid(), number)

sys.addaudithook(watch)
main()
"""


def earlier_results(output):
    run(write_npy("in.npy", ROWS), 2, output, "out/m.pca")
    return contents("out")


def die(rename, number, output):
    job = ["run", "in.npy", "-d", "3", "-m", "out/m.pca", "-o", output]
    command = [sys.executable, "-c", DYING, str(rename), str(int(number)), *job]
    return subprocess.run(command, capture_output=True).returncode


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_second_run_replaces_the_first_and_leaves_no_litter(output):
    earlier_results(output)
    run("in.npy", 3, output, "out/m.pca")
    assert read_scores(output)["scores"].shape == (20_000, 3)
    assert {str(path) for path in Path("out").iterdir()} == {output, "out/m.pca"}


@pytest.mark.parametrize(("rename", "width"), [(1, 2), (2, 2), (3, 3)])
def test_the_next_run_mends_a_kill_at_any_rename(rename, width):
    before = earlier_results("out/s.parquet")
    assert die(rename, signal.SIGKILL, "out/s.parquet") == -signal.SIGKILL
    assert Path("out/m.pca").read_bytes() == before["m.pca"]

    with pytest.raises(Error, match="missing"):  # Even a run that fails mends it.
        run(write_npy("bad.npy", ROWS * np.nan), 2, "out/s.parquet", "out/m.pca")

    assert read_scores("out/s.parquet")["scores"].shape == (20_000, width)
    assert {path.name for path in Path("out").iterdir()} == {"s.parquet", "m.pca"}


def test_sigterm_between_renames_puts_the_old_output_back():
    before = earlier_results("out/s.zarr")
    assert die(2, signal.SIGTERM, "out/s.zarr") == 1
    assert {k: v for k, v in contents("out").items() if ".progress-" not in k} == before


@pytest.mark.parametrize(("output", "room"), [*((o, 50_000) for o in OUTPUTS), (OUTPUTS[0], 900)])
def test_a_full_disk_is_explained_and_loses_nothing(output, room):
    before = earlier_results(output)
    done = shell(
        *("run", "in.npy", "-d", "3", "-m", "out/m.pca", "-o", output, "-q"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert done.returncode == 2
    assert done.stderr.count("\n") == 1
    assert "the disk is full" in done.stderr
    assert contents("out") == before


def test_only_our_own_results_are_replaced():
    earlier_results("out/s.parquet")
    run("in.npy", 2, "out/s.zarr")
    for ours in ("out/s.parquet", "out/s.zarr"):
        Path(ours, "notes.txt").write_text("mine")
    write_table("theirs.parquet/part-00000.parquet", columns(ROWS))
    Path("theirs.parquet/_SUCCESS").touch()
    write_table("file.parquet", columns(ROWS))
    zarr.create_array("theirs.zarr", data=ROWS)
    shutil.copy("in.npy", "theirs.npy")
    before = contents()

    for output in (
        "out/s.parquet",
        "out/s.zarr",
        "file.parquet",
        *map(str, Path().glob("theirs.*")),
    ):
        with pytest.raises(Error, match="did not write"):
            run("in.npy", 2, output)
    with pytest.raises(Error, match="did not write"):
        run("in.npy", model="theirs.npy")
    assert contents() == before


def test_an_empty_folder_or_a_link_may_stand_in_the_outputs_place():
    Path("real.parquet").mkdir()
    Path("link.parquet").symlink_to("real.parquet")
    run(write_npy("in.npy", ROWS), 2, "link.parquet")
    assert Path("link.parquet").is_symlink()
    assert len(read_scores("real.parquet")["q"]) == len(ROWS)


@pytest.mark.parametrize(
    ("location", "output", "model"),
    [
        ("in/s.parquet", "in/s.parquet", None),
        ("in/s.parquet/part-00000.parquet", "in/s.parquet", None),
        ("in/s.parquet", "link/s.parquet", None),
        ("in", "in/new.parquet", None),
        ("in/*.parquet", "in/new.parquet", None),
        ("in", "new.npy", "new.npy"),
        ("in", "new.zarr", "new.zarr/m.pca"),
    ],
)
def test_results_never_overlap_the_input_or_each_other(location, output, model):
    run(write_npy("rows.npy", ROWS), 2, "in/s.parquet")
    Path("link").symlink_to("in")
    with pytest.raises(Error, match="overlaps"):
        run(location, 1, output, model)


def test_overlapping_runs_are_refused():
    with staged("model.pca", is_model), pytest.raises(Error, match="Another run is writing"):
        run(write_npy("in.npy", ROWS))
    assert run("in.npy")["rows"] == len(ROWS)
