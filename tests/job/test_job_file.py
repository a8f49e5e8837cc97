from pathlib import Path

import pytest

from streampca import Error
from streampca.job.job_file import assignment, read_job

CLEAN = "input:\n  path: in\n  columns: [no, 007, é]\npca:\n  n_components: 3\n"


def read(text, *assignments):
    Path("job.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_job("job.yaml", map(assignment, assignments))


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"---\n# A comment\n{CLEAN}\nmonitor:\nmodel: ~\n",
        '{"input": {"path": ["in"], "columns": ["no", "007", "é"]}, "pca": {"n_components": 3}}',
    ],
)
def test_a_file_reads_the_same_however_it_is_saved(saved):
    expected = {
        "input": {"path": Path("in"), "columns": ["no", "007", "é"]},
        "pca": {"n_components": 3},
    }
    assert read(saved).model_dump() == read_job(expected).model_dump()


def test_overrides_win_over_the_file():
    job = read(
        CLEAN, "pca.n_components=9e-1", "pca.whiten=true", "input.keys=[a, b]", "model=a: #b"
    )
    assert (job.pca.n_components, job.pca.whiten, job.model) == (0.9, True, "a: #b")
    assert (job.input.path, job.input.keys) == (("in",), ("a", "b"))
    assert read("input: in", "input.exclude=*_x").input.exclude == ("*_x",)


def test_the_environment_fills_values_and_stays_text(monkeypatch):
    monkeypatch.setenv("DAY", "a: [b")
    monkeypatch.setenv("D", "4")
    job = read("input: in/${DAY}\npca:\n  n_components: ${D}\n")
    assert (job.input.path, job.pca.n_components) == (("in/a: [b",), 4)


@pytest.mark.parametrize(
    ("text", "size"), [("512MB", 512e6), ("1.5 GiB", 1.5 * 2**30), ("2gb", 2e9)]
)
def test_memory_takes_units(text, size):
    assert read_job({"compute": {"memory": text}}).compute.memory == size


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pca: {n_component: 3}", "In pca: unknown key 'n_component'. Did you mean 'n_components'"),
        ("ouput: x", "Did you mean 'output'"),
        ("whiten: true", "Did you mean 'whiten' under 'pca'"),
        ("pca: {n_components: 0}", "pca.n_components.*neither a count"),
        ("pca: {n_components: 1.0}", "neither a count"),
        ("pca: {n_components: true}", "neither a count"),
        ("pca: {whiten: maybe}", "pca.whiten"),
        ("monitor: {confidence: 99}", "monitor.confidence"),
        ("compute: {memory: lots}", "compute.memory"),
        ("compute: {scheduler: thread}", "threads, processes"),
        ("model: a\nmodel: b", "line 2.*'model' appears twice"),
        ("input:\n\tpath: x", "line 2"),
        ("input: ${NOT_SET_ANYWHERE}", "NOT_SET_ANYWHERE"),
        ("- a", "should hold keys"),
        ("input: é".encode("latin-1"), "Save it as UTF-8"),
        pytest.param("[" * 100_000, "nests more than", id="deep"),
        pytest.param("#" * 2**21, "over 1 MiB", id="large"),
    ],
)
def test_a_bad_file_is_explained(text, message):
    with pytest.raises(Error, match=message):
        read(text)


def test_aliases_cannot_multiply_the_work():
    levels = [f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 99)}]" for i in range(1, 30)]
    with pytest.raises(Error, match="unknown key"):
        read("\n".join(["a0: &a0 [x]", *levels]))


@pytest.mark.parametrize(
    "text", ["input: {sql: 'pg://me:hunter2@db'}", "model: [pg://me:hunter2@db"]
)
def test_passwords_reach_no_message(text):
    with pytest.raises(Error) as refusal:
        read(text)
    assert "hunter2" not in str(refusal.value)
    assert refusal.value.__cause__ is None
