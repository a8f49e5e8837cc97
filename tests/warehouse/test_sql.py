"""SQL in and out, on a real PostgreSQL server and on real files."""

import json
import socket
import sqlite3
import threading
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit
from uuid import uuid4

import duckdb
import numpy as np
import pytest
from adbc_driver_postgresql import dbapi
from numpy.testing import assert_allclose

import streampca
from benchmarks.postgres import PASSWORD
from streampca import Error
from streampca.execution import passes
from streampca.job import commands
from streampca.job.job_file import read_job
from streampca.job.reconstruction import reconstruct
from tests import oracle
from tests.support import contents, read_scores, sample, shell

ROWS = sample(3_000, 3).round(6)
DAYS = [f"2024-01-{1 + i // 300:02}" for i in range(3_000)]
ODD = 'b "; drop table metrics; --'
COLUMNS = 'id bigint, day date, a numeric(18, 6), "b ""; drop table metrics; --" float8, c float8'


class Database:
    def __init__(self, url):
        self.url, self.kind = url, url.partition(":")[0]

    def __call__(self, *statements):
        """Run statements on a connection of their own, and return the last one's rows."""
        path = self.url.partition(":///")[2]
        connect = {
            "postgresql": lambda: dbapi.connect(self.url, autocommit=True),
            "duckdb": lambda: duckdb.connect(path),
            "sqlite": lambda: sqlite3.connect(path, isolation_level=None),
        }
        with closing(connect[self.kind]()) as connection, closing(connection.cursor()) as cursor:
            for statement in statements:
                cursor.execute(statement)
            return cursor.fetchall() if statement.lower().startswith("select") else None

    def filled(self):
        values = (f"({i}, '{DAYS[i]}', {a}, {b}, {c})" for i, (a, b, c) in enumerate(ROWS))
        self(f"create table metrics ({COLUMNS})", f"insert into metrics values {', '.join(values)}")
        return self

    def job(self, query="select * from metrics order by id", output=None, **more):
        reading = {"sql": {"url": self.url, "query": query}, **more.pop("input", {})}
        table = output and {
            "sql": {"url": self.url, "table": output},
            "mode": more.pop("mode", "replace"),
        }
        return {
            "input": reading,
            "pca": {"n_components": 2},
            "model": "m.pca",
            "output": table,
            **more,
        }

    def scores(self, table="scores"):
        return np.array(self(f"select pc1, pc2 from {table} order by id"), float)


@pytest.fixture
def pg(postgres):
    Database(postgres)(f"create database {(name := f'd{uuid4().hex}')}")
    return Database(f"{postgres.rpartition('/')[0]}/{name}").filled()


@pytest.fixture(params=["postgresql", "duckdb", "sqlite"])
def db(request):
    if request.param == "postgresql":
        return request.getfixturevalue("pg")
    return Database(f"{request.param}:///{Path('warehouse.db').absolute()}").filled()


@pytest.mark.parametrize("by", [None, "day"])
def test_a_table_in_and_a_table_out(db, by):
    for _ in range(2):
        summary = streampca.run(db.job(output='Odd "scores', input={"partition_by": by}))

    assert (summary["keys"], summary["feature_columns"]) == (["id", "day"], ["a", ODD, "c"])
    assert summary["partitions"] == (10 if by else 1)
    assert_allclose(db.scores('"Odd ""scores"'), oracle.scored(ROWS, 2)[0], atol=1e-9)
    back = {"input": {"sql": {"url": db.url, "table": 'Odd "scores'}}, "model": "m.pca"}
    assert reconstruct(read_job(back | {"output": "r.parquet"}))["rows"] == 3_000


def test_nulls_are_gaps_and_a_null_partition_is_read(db):
    db(
        "update metrics set c = null where id < 1100",
        "update metrics set day = null where id > 2950",
    )
    with pytest.raises(Error, match=r"'c' is missing .* row 0 "):
        streampca.run(db.job())
    summary = streampca.run(
        db.job(output="scores", input={"missing": "drop", "partition_by": "day"})
    )
    assert_allclose(summary["component_variances"], oracle.svd(ROWS[1100:])[0][:2])
    assert db("select count(*), count(q) from scores") == [(3_000, 1_900)]


def test_running_a_day_twice_never_doubles_it(db):
    def day(name):
        reading = {"partition_by": "day", "select": {"day": name}}
        return streampca.run(db.job(output="scores", mode="partitions", input=reading))["model_id"]

    first, _ = day("2024-01-01"), day("2024-01-02")
    db("delete from metrics where id >= 500")
    second = day("2024-01-02")
    assert db("select model_id, count(*) from scores group by day, model_id order by day") == [
        (first, 300),
        (second, 200),
    ]


def test_a_day_without_rows_trips_the_gate(db):
    streampca.run(db.job())
    job = db.job(input={"partition_by": "day", "select": {"day": "2024-02-01"}})
    [gate] = commands.score(read_job(job | {"monitor": {"max_missing_rate": 0.5}}))["gates"]
    assert "has no rows" in gate["message"]


def test_only_its_own_table_is_replaced(db):
    db("create table mine as select * from metrics")
    with pytest.raises(Error, match="did not write"):
        streampca.run(db.job(output="mine"))
    streampca.run(db.job(output="scores"))
    with pytest.raises(Error, match="The input reads scores"):
        streampca.run(db.job("select id, pc1, pc2 from scores", "scores"))
    with pytest.raises(Error, match="also has pc2"):
        streampca.run(db.job(output="scores") | {"pca": {"n_components": 1}})
    with pytest.raises(Error, match="must be a count"):
        streampca.run(db.job(output="scores") | {"pca": {}})
    assert len(db.scores()) == len(db("select * from mine")) == 3_000


@pytest.mark.parametrize("updated", [None, "changed"])
def test_state_notices_late_corrected_and_removed_rows(db, updated):
    db("alter table metrics add column changed bigint default 0")
    job = db.job(
        "select * from metrics",
        input={"partition_by": "day", "exclude": ["changed"]},
        state="state",
    )
    job["input"]["sql"]["updated_column"] = updated

    def read():
        summary = streampca.run(job)
        rows = np.array(db('select a, "b ""; drop table metrics; --", c from metrics'), float)
        assert_allclose(summary["component_variances"], oracle.svd(rows)[0][:2], rtol=1e-9)
        return [name.removeprefix("day=2024-01-") for name in summary["partitions_read"]]

    assert (len(read()), read()) == (10, [])
    db(
        "insert into metrics values (9000, '2024-01-03', 1, 2, 3, 0)",
        "delete from metrics where id < 300",
    )
    assert read() == ["03"]
    db("update metrics set c = c + 1e-12, changed = 1 where id = 1500")
    assert read() == ["06"]
    # Swapping two cells keeps every sum.
    swap = f"case id when 2000 then {ROWS[2001, 2]} else {ROWS[2000, 2]} end"
    db(f"update metrics set c = {swap}, changed = 2 where id in (2000, 2001)")
    assert read() == ["07"]


@pytest.mark.parametrize("state", [None, "state"])
@pytest.mark.parametrize("kind", ["postgresql", "sqlite"])
def test_the_fit_and_the_scores_see_the_same_rows(request, monkeypatch, kind, state):
    db = (
        request.getfixturevalue("pg")
        if kind == "postgresql"
        else Database("sqlite:///w.db").filled()
    )
    if kind == "sqlite":
        db("pragma journal_mode = wal")
    usual = passes.apply

    def write_first(*arguments):
        db("update metrics set c = 0", "delete from metrics where id > 10")
        return usual(*arguments)

    monkeypatch.setattr(passes, "apply", write_first)
    streampca.run(db.job(output="scores", input={"partition_by": "day"}, state=state))
    assert_allclose(db.scores(), oracle.scored(ROWS, 2)[0], atol=1e-9)


def test_readers_see_the_old_rows_or_the_new_and_grants_and_views_survive(pg):
    role = f"r{uuid4().hex}"
    pg(
        "create table scores (n serial, id int, day text, pc1 real, pc2 numeric, q float8, t2 "
        "float8, outlier bool)"
    )
    pg(
        f"create role {role}",
        f"grant select on scores to {role}",
        "comment on table scores is 'Mine.'",
    )
    pg("create view alarms as select id from scores where outlier")
    streampca.run(pg.job(output="scores"))
    with dbapi.connect(pg.url, autocommit=True) as connection, connection.cursor() as reader:
        reader.execute("begin isolation level repeatable read")
        reader.execute("select count(*) from metrics"), reader.fetchall()
        summary = streampca.run(pg.job("select * from metrics where id < 2000", "scores"))
        reader.execute("select count(*) from scores")
        assert reader.fetchall() == [(3_000,)]
    assert pg("select count(*) from alarms") == [(summary["outliers"],)]
    facts = f"select has_table_privilege('{role}', 'scores', 'select'), "
    facts += "obj_description('scores'::regclass)"
    assert pg(facts) == [(True, f"Mine. streampca model_id {summary['model_id']}")]


def test_postgresqls_own_types_and_worker_processes(pg):
    query = """select md5(id::text)::uuid as key, id::numeric as big_id, day::timestamptz as at,
        array[a, a * a]::numeric[] as e, '{}'::jsonb as notes from metrics order by id; """
    reading = {"partition_by": "at"}
    summary = streampca.run(
        pg.job(query, "scores", input=reading, compute={"scheduler": "processes"}, state="state")
    )
    assert summary["keys"] == ["key", "big_id", "at", "notes"]
    assert_allclose(
        summary["component_variances"], oracle.svd(np.c_[ROWS[:, 0], ROWS[:, 0] ** 2])[0]
    )
    assert pg("select count(*) from scores where key = md5(big_id)::uuid::text") == [(3_000,)]


@contextmanager
def cutting(url, upstream, after):
    """A relay to the server that drops a connection once it has passed so many bytes one way."""
    listener, port = socket.create_server(("127.0.0.1", 0)), urlsplit(url).port

    def relay(source, target, most):
        with suppress(OSError), source:
            while most > 0 and (data := source.recv(4096)):
                target.sendall(data)
                most -= len(data)
            target.shutdown(socket.SHUT_RDWR), source.shutdown(socket.SHUT_RDWR)

    def accept():
        with suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for pair, is_up in ((ends, True), (ends[::-1], False)):
                    most = after if is_up == upstream else np.inf
                    threading.Thread(target=relay, args=(*pair, most), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    with listener:
        yield url.replace(f":{port}/", f":{listener.getsockname()[1]}/")
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("side", ["input", "output"])
@pytest.mark.parametrize("by", [None, "day"])
def test_a_cut_connection_fails_the_run_and_changes_nothing(pg, side, by):
    streampca.run(pg.job(output="scores"))
    before = pg.scores(), contents()
    pg(
        "insert into metrics select id + 3000 * n, day, a * 2, c, c + n from metrics, "
        "generate_series(1, 20) n"
    )
    job = pg.job(output="scores", input={"partition_by": by})
    with cutting(pg.url, side == "output", 150_000) as url:
        job[side]["sql"]["url"] = url
        with pytest.raises(
            Error, match="Cannot read from" if side == "input" else "Cannot write to"
        ):
            streampca.run(job)
    assert (pg.scores() == before[0]).all()
    assert contents() == before[1]
    assert streampca.run(pg.job(output="scores"))["rows_scored"] == len(pg.scores()) == 63_000


@pytest.mark.parametrize("password", [PASSWORD, "wrong-pw", "bad%zz-pw", "with@sign-pw", "a/b-pw"])
def test_a_password_is_shown_and_stored_nowhere(pg, password):
    job = pg.job(output="scores", state="state", report="r.html", input={"partition_by": "day"})
    Path("job.yaml").write_text(json.dumps(job).replace(PASSWORD, password))
    done = shell("run", "-c", "job.yaml", "--json")
    assert (
        json.loads(done.stdout)["status"] == done.returncode == (0 if password == PASSWORD else 2)
    )
    written = b"".join(content for name, content in contents().items() if name != "job.yaml")
    assert "-pw" not in done.stdout + done.stderr
    assert password.encode() not in written
    assert b"from metrics" not in written


def test_another_driver_by_name():
    db = Database("sqlite:///w.db").filled()
    sql = {"driver": "sqlite", "url": "w.db"}
    job = {
        "input": {"sql": sql | {"table": "metrics"}, "partition_by": "day"},
        "pca": {"n_components": 2},
    }
    for _ in range(2):
        streampca.run(job | {"output": {"sql": sql | {"table": "scores"}, "mode": "partitions"}})
    assert_allclose(db.scores(), oracle.scored(ROWS, 2)[0], atol=1e-9)
    with pytest.raises(Error, match=r"Set input\.sql\.updated_column"):
        streampca.run(job | {"state": "state"})
    with pytest.raises(Error, match="Cannot read from nosuch://host"):
        streampca.run({"input": {"sql": {"url": "nosuch://me:pw@host", "table": "t"}}})


def test_sqlites_loose_types():
    db = Database("sqlite:///w.db")
    db(
        "create table metrics (id, x, y)",
        "insert into metrics values " + ", ".join(f"({i}, {i % 7}, {i % 5})" for i in range(2_000)),
    )
    db("insert into metrics values (2000, 1.5, 2)")
    rows = np.array(db("select x, y from metrics"))
    streampca.run(db.job() | {"output": "s.npy"})
    assert_allclose(read_scores("s.npy")["scores"], oracle.scored(rows, 2)[0], atol=1e-9)
    db("insert into metrics values (2001, 'n/a', 2)")
    with pytest.raises(Error, match=r"Column 'x' .* 'n/a'"):
        streampca.run(db.job())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"query": "select * from nowhere"}, "Cannot read from .*nowhere"),
        ({"query": "delete from metrics returning *"}, "Cannot read from"),
        ({"query": "select * from metrics where id < 0"}, "no rows"),
        ({"input": {"partition_by": "days"}}, "Did you mean 'day'"),
    ],
)
def test_bad_queries_say_why_and_change_nothing(db, change, message):
    with pytest.raises(Error, match=message):
        commands.run(read_job(db.job(**change)))
    assert db("select count(*) from metrics") == [(3_000,)]


@pytest.mark.parametrize("section", ["input", "output"])
def test_a_path_beside_sql_is_refused(section):
    both = {"path": "rows.parquet", "sql": {"url": "sqlite:///w.db", "table": "rows"}}
    with pytest.raises(Error, match="either path or sql"):
        streampca.run({"input": "in.parquet", section: both})
