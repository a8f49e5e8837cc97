import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import settings

from benchmarks.postgres import programs, server
from streampca.core import sizes

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_tasks(monkeypatch):
    """Make tasks of 8,192 rows, so that small inputs take the parallel path."""
    monkeypatch.setattr(sizes, "_TASK_BYTES", 0)


def _needed(program, name):
    stop = pytest.fail if os.environ.get("STREAMPCA_TEST_EVERYTHING") else pytest.skip
    return program or stop(f"{name} is not installed")


@pytest.fixture(scope="session")
def postgres():
    """The URL of a server on loopback."""
    _needed(programs(), "PostgreSQL")
    with server() as url:
        yield url


@pytest.fixture(scope="session")
def browser():
    """Headless Chromium, which can resolve no host."""
    program = _needed(shutil.which("chromium"), "chromium")
    from playwright.sync_api import sync_playwright

    @contextmanager
    def launched():
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic"]
        with sync_playwright() as playwright:
            yield playwright.chromium.launch(executable_path=program, args=offline)

    return launched


@pytest.fixture
def public_data():
    if not (folder := os.environ.get("STREAMPCA_TEST_DATA")):
        pytest.skip("STREAMPCA_TEST_DATA does not name the folder of public data sets")
    return Path(folder)
