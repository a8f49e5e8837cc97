import json
import os
import pty
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path

import pytest

from streampca.execution import progress
from tests.support import COMMAND, columns, sample, shell, write_table

SUMMARY = {"model_id", "rows", "rows_read", "features", "n_components", "solver"}
SUMMARY |= {"explained_variance", "warnings", "seconds"}


@pytest.fixture(autouse=True)
def _job(_own_folder):
    write_table("in.parquet", columns(sample(500, 4) * [99, 1, 1, 1], id=range(500)))
    Path("job.yaml").write_text("input: in.parquet\npca: {n_components: 1}\nmodel: m.pca\n")


def test_every_command_prints_text_or_one_json_object():
    steps = {
        "plan -c job.yaml -o s.zarr": "500 rows × 4 features",
        "run -c job.yaml -d 2 -o s.zarr --set pca.whiten=true": "components  2, explaining",
        "score in.parquet -m m.pca -o s.parquet": "outliers",
        "reconstruct s.parquet -m m.pca -o r.npy": "r.npy",
        "inspect m.pca": "whiten=true",
        "fit in.parquet -d 0.5 -m n.pca": "components  1,",
        "merge m.pca -d 3 -m o.pca": "components  3,",
        "calibrate in.parquet -m m.pca -o c.pca": "(empirical, at 0.99)",
        "report m.pca in.parquet": "m.html",
        "export m.pca -o m.npz": "m.npz",
        "demo --rows 3000": "components  8,",
    }
    for step, text in steps.items():
        assert text in shell(*step.split(), check=True).stdout
        assert json.loads(shell(*step.split(), "--json", check=True).stdout).keys() >= SUMMARY


def test_a_run_logs_its_columns_progress_and_warnings_in_plain_lines():
    log = shell("run", "-c", "job.yaml", check=True).stderr
    assert log.startswith("Features (4): c0, c1, c2, c3\nKeys: id\nFitting: 500 of 500 rows")
    assert "Warning: c0 holds" in log
    assert shell("run", "-c", "job.yaml", "-q").stderr.startswith("Warning")


def test_a_long_pass_logs_its_rate_and_the_time_left(monkeypatch, caplog):
    monkeypatch.setattr(progress, "LOG_SECONDS", 0)
    with caplog.at_level("INFO", "streampca"), progress.Progress("Fitting", 10) as shown:
        shown.advance(4)
    assert caplog.messages[0].startswith("Fitting: 4 of 10 rows")
    assert caplog.messages[0].endswith("rows/s, 00:00 left")


def test_a_terminal_gets_a_bar():
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    subprocess.run([*COMMAND, "run", "-c", "job.yaml"], stderr=theirs, stdout=subprocess.DEVNULL)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
        while chunk := terminal.read(4096):
            shown += chunk
    assert b"Fitting: 100%|" in shown
    assert b"<00:00" in shown
    assert b" rows/s]" in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run", "No input is named"),
        ("run job.yaml", "-c job.yaml"),
        ("run JOB.YML", "-c JOB.YML"),
        ("run -c nowhere.yaml", "nowhere.yaml: it does not exist"),
        ("run in.parquet --set pca.witen=true", "Did you mean 'whiten'?"),
        ("run in.parquet --set pca.whiten", "has no value"),
        ("run in.parquet -o s.xlsx", "must end in one of"),
        ("run in.parquet -m in.parquet/m.pca", "overlaps"),
        ("run in.parquet -m job.yaml/m.pca", "Cannot write"),
        ("score in.parquet", "needs a model"),
        ("inspect in.parquet", "not a streampca model"),
        ("demo .", "not empty"),
    ],
)
def test_expected_failures_are_one_line_and_status_2(arguments, message):
    done = shell(*arguments.split(), "-q")
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert done.stderr.count("\n") == 1


def test_help_imports_no_numerical_library():
    code = "import sys, streampca.cli; print(*sys.modules)"
    assert "numpy" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
