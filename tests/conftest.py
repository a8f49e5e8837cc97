import gc
import os
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import pytest
from hypothesis import settings

from benchmarks import object_store
from benchmarks.postgres import programs, server
from streampca.core import sizes
from tests.cluster import slurm as slurm_server

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # Or every full collection would walk all the libraries again.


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
def store():
    """A client of an S3 server on loopback. There is one, since s3fs keeps its connections."""
    with object_store.server() as client:
        yield client


@pytest.fixture
def bucket(store):
    store.mkdir(name := uuid4().hex)
    return f"s3://{name}"


@pytest.fixture(scope="module")
def _slurm_environment():
    _needed(slurm_server.is_available(), "SLURM, with root to start it,")
    with slurm_server.server() as environment:
        yield environment


@pytest.fixture
def slurm(_slurm_environment, monkeypatch):
    """Points sbatch at a node on loopback, where `streampca` is on the path."""
    for name, value in _slurm_environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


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
