"""Run the benchmarks, and print their results as Markdown tables."""

import os
import subprocess
import sys
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import click
import numpy as np

from benchmarks import chart, cluster, disk, distance, estimator, object_store, postgres, warehouse
from benchmarks.cells import CELLS, DISTANT
from benchmarks.contestants import CONTESTANTS
from benchmarks.tables import cell, header, row
from benchmarks.trial import TINY, in_fresh_process, prepared, trial
from benchmarks.workloads import LARGE, WORKLOADS, remove, truth_path

folder_option = click.option("--folder", type=Path, default="data/benchmarks", show_default=True)
workload_option = click.option(
    "-w", "workloads", multiple=True, default=list(WORKLOADS)[:5], type=click.Choice(WORKLOADS)
)


@click.group()
def benchmarks():
    pass


@benchmarks.command()
@folder_option
@workload_option
@click.option(
    "-c",
    "contestants",
    multiple=True,
    default=list(CONTESTANTS)[:4],
    type=click.Choice(CONTESTANTS),
)
@click.option("--gigabytes", default=1.0)
@click.option("--repeats", default=3)
@click.option("--chart", "picture", type=Path, help="Where to draw the README's chart.")
def peers(folder, workloads, contestants, gigabytes, repeats, picture):
    """Time the whole job for each contestant in turn, and keep each one's best."""
    header("workload", *contestants)
    results = {}
    ratios = {name: [] for name in contestants[1:]}
    for workload in workloads:
        path = prepared(workload, folder, gigabytes)
        rounds = [
            {name: trial(name, workload, path) for name in contestants} for _ in range(repeats)
        ]
        best = {
            name: min((r[name] for r in rounds), key=lambda t: t["seconds"]) for name in contestants
        }
        results[workload] = best
        row(workload, *map(cell, best.values()))
        for name in ratios:
            ratios[name].append(best[name]["seconds"] / best[contestants[0]]["seconds"])
    means = (f"{geometric_mean(r):.2f}× ({min(r):.2f} to {max(r):.2f})" for r in ratios.values())
    row("time, geometric mean", "1×", *means)
    if picture:
        chart.draw(results, picture)


@benchmarks.command("disk")
@folder_option
@click.option("--gigabytes", default=30)
def disk_(folder, gigabytes):
    """Run the whole job in 1GB on more than the memory holds. The input is deleted afterwards."""
    small, path = prepared("npy", folder, 1), folder / "beyond.npy"
    warm = trial("streampca", "npy", small, repeats=3, memory="1GB")["seconds"]
    disk.repeat(small, path, gigabytes)
    bare = disk.cold_seconds(path)
    disk.forget(path)
    whole = trial("streampca", "npy", path, memory="1GB")
    remove(path), remove(truth_path(path))
    header("run", "time", "rate of reading")
    row(f"{gigabytes} GB, read once", f"{bare:.2f} s", f"{gigabytes / bare:.2f} GB/s")
    row("the job on 1 GB, cached", f"{warm:.2f} s", f"{2 / warm:.2f} GB/s")
    row(f"the job on {gigabytes} GB", cell(whole), f"{2 * gigabytes / whole['seconds']:.2f} GB/s")


@benchmarks.command()
@folder_option
@click.option("--peers/--no-peers", default=True)
@click.argument("names", nargs=-1, type=click.Choice(CELLS))
def cells(folder, peers, names):
    """Time each cell beside its fastest peer and its floor."""
    header("cell", "input", "streampca", "fastest peer", "floor", "lead", "over the floor")
    for name in names or CELLS:
        workload, gigabytes, rivals = CELLS[name]
        path = prepared(name, folder, gigabytes)
        served = object_store.serving(workload.prepare(folder, TINY), path)
        with served if workload.front == "s3" else nullcontext() as bucket:
            timed = partial(
                trial, workload=name, path=path, repeats=3, **({"bucket": bucket} if bucket else {})
            )
            own = timed("streampca")
            floor = timed("floor", **own["route"])
            others = {rival: timed(rival) for rival in rivals if peers} or {"": own}
        rival = min(others, key=lambda each: others[each]["seconds"])
        shape = f"{gigabytes:g} GB, {np.dtype(workload.dtype)}, "
        shape += f"{workload.features:,} → {workload.components}"
        lead, over = others[rival]["seconds"] / own["seconds"], own["seconds"] / floor["seconds"]
        row(
            name,
            shape,
            cell(own),
            f"{rival} {cell(others[rival])}" * peers,
            cell(floor),
            f"{lead:.1f}×",
            f"{over:.2f}×",
        )


@benchmarks.command()
@folder_option
@workload_option
@click.option("--memory", default="512MB")
@click.option("--repeats", default=3)
@click.argument("gigabytes", nargs=-1, type=float, required=True)
def scale(folder, workloads, memory, repeats, gigabytes):
    """Run streampca within a budget on inputs of several sizes, deleting each afterwards."""
    header("workload", *(f"{size:g} GB" for size in gigabytes))
    for workload in workloads:
        cells = []
        for size in gigabytes:
            path = prepared(workload, folder / "scale", size)
            trials = [trial("streampca", workload, path, memory=memory) for _ in range(repeats)]
            cells.append(cell(min(trials, key=lambda t: t["seconds"])))
            remove(path), remove(truth_path(path))
        row(workload, *cells)


@benchmarks.command()
@folder_option
@click.option("--memory", default="2GB")
def large(folder, memory):
    """Run streampca once within a budget on each very wide input, deleting it afterwards."""
    header("rows × features", "solver", "time, memory, residual")
    for workload, rows in LARGE.items():
        path = folder / "large" / f"{workload.name}.{workload.suffix}"
        workload.write(path, rows)
        result = in_fresh_process("benchmarks.large", workload.name, str(path), memory)
        density = f", {workload.density:.0%} stored" * (workload.density < 1)
        row(f"{rows:,} × {workload.features:,}{density}", result["route"], cell(result))
        remove(path.parent)


@benchmarks.command()
@folder_option
@click.option("--days", default=365)
def nightly(folder, days):
    """Fit all days, and then only add the last to stored state. The input is deleted afterwards."""
    top, tiny = folder / "nightly", WORKLOADS["parquet-table"].prepare(folder, TINY)
    remove(top), warehouse.write_days(top / "in", days + 1), os.sync()
    full = {"input": {"path": str(top / "in"), "partition_by": "day"}, "model": str(top / "m.pca")}
    full |= {"pca": {"n_components": 10}}
    stored, last = full | {"state": str(top / "state")}, max((top / "in").iterdir())
    warm_up = {"input": str(tiny), "state": str(top / "tiny"), "monitor": {"limits": "empirical"}}

    def timed(job):
        return in_fresh_process("benchmarks.warehouse", warm_up, job)

    results = {"a full fit": min((timed(full) for _ in range(2)), key=lambda t: t["seconds"])}
    for name in ("building the state", *["adding one day"] * 3):
        last.rename(top / "later")
        before = timed(stored)
        (top / "later").rename(last)
        result = before if name.startswith("building") else timed(stored)
        results[name] = min(results.get(name, result), result, key=lambda t: t["seconds"])
    _rows_read(results)
    remove(top)


@benchmarks.command()
@click.option("--gigabytes", default=1.0)
def sql(gigabytes):
    """Fit from a PostgreSQL server on loopback, beside its driver's bare fetch of the rows."""
    with postgres.server() as url:
        warehouse.write_table(url, gigabytes)
        fetch = lambda query: {"url": url, "query": query}  # noqa: E731
        fit = lambda query: {"input": {"sql": fetch(query)}, "compute": {"memory": "512MB"}}  # noqa: E731
        queries = "SELECT * FROM metrics LIMIT 5000", "SELECT * FROM metrics"
        jobs = {"the bare fetch": fetch, "a fit in 512MB": fit}
        rounds = [
            {
                name: in_fresh_process("benchmarks.warehouse", *map(job, queries))
                for name, job in jobs.items()
            }
            for _ in range(3)
        ]
    _rows_read({name: min((r[name] for r in rounds), key=lambda t: t["seconds"]) for name in jobs})


@benchmarks.command("cluster")
@folder_option
@click.option("--repeats", default=3)
@click.option("--blocks", default=100_000)
@click.argument("parts", nargs=-1, type=click.Choice(["workers", "saving", "blocks"]))
def cluster_(folder, repeats, blocks, parts):
    """Time workers against threads, saved progress against none, and many small blocks."""

    timer = cluster.Timer(folder, repeats)
    with cluster.running(1) as one, cluster.running(2) as two:
        tables = {
            "workers": partial(timer.workers, one, two),
            "saving": timer.saving,
            "blocks": partial(timer.blocks, two, blocks),
        }
        for part in parts or tables:
            tables[part]()
    remove(folder / "linked")


def _rows_read(results):
    header("job", "rows read", "time", "memory")
    for name, result in results.items():
        row(
            name,
            f"{result['rows']:,}",
            f"{result['seconds']:.2f} s",
            f"{result['memory'] / 1e9:.2f} GB",
        )


@benchmarks.command()
@folder_option
def start(folder):
    """Time whole commands on a tiny input, from the start of their process."""
    path = WORKLOADS["parquet-table"].prepare(folder, TINY)
    job = ["run", path, "-m", folder / "start.pca", "-o", folder / "start.parquet"]
    header("command", "time")
    for name, arguments in {"--help": ["--help"], "run, on 2 MB of Parquet": job}.items():
        times = []
        for _ in range(4):
            began = time.perf_counter()
            subprocess.run(
                [sys.executable, "-m", "streampca", *arguments], check=True, capture_output=True
            )
            times.append(time.perf_counter() - began)
        row(name, f"{min(times):.2f} s")


@benchmarks.command("estimator")
@folder_option
@click.option(
    "-k", "kinds", multiple=True, default=list(estimator.KINDS), type=click.Choice(estimator.KINDS)
)
@click.option("--gigabytes", default=1.0)
def estimator_(folder, kinds, gigabytes):
    """Time PCA's fit and transform on each kind of X, beside scikit-learn on an array."""
    path = prepared("npy", folder, gigabytes)
    header(
        "X",
        "fit 1,000 × 20",
        "transform 1 row",
        f"fit {gigabytes:g} GB",
        "transform it",
        "added memory",
    )
    for kind in kinds:
        small, one, fit, transform, memory = in_fresh_process(
            "benchmarks.estimator", kind, str(path)
        )
        row(
            kind,
            f"{small * 1e3:.2f} ms",
            f"{one * 1e3:.3f} ms",
            f"{fit:.2f} s",
            f"{transform:.2f} s",
            f"{memory / 1e6:.0f} MB",
        )


@benchmarks.command()
@folder_option
@workload_option
@click.argument("gigabytes", nargs=-1, type=float, required=True)
def s3(folder, workloads, gigabytes):
    """Run the whole job within 1GB on an S3 server on loopback, beside two bare downloads."""
    header(
        "workload", *(f"{size:g} GB{what}" for size in gigabytes for what in ("", ", downloads"))
    )
    for workload in workloads:
        cells = []
        for size in gigabytes:
            path = prepared(workload, folder, size)
            with object_store.serving(WORKLOADS[workload].prepare(folder, TINY), path) as bucket:
                cells.append(cell(trial("streampca", workload, path, memory="1GB", bucket=bucket)))
                cells.append(f"{object_store.download_seconds(f'{bucket}/{path.name}'):.2f} s")
        row(workload, *cells)


@benchmarks.command()
@folder_option
def distant(folder):
    """Run the whole job on an S3 server that is slowed to a real store's delay and rate."""
    header("workload", "by default", "one task for each core")
    for workload, gigabytes, _ in DISTANT:
        name, path = workload.name, prepared(workload.name, folder, gigabytes)
        served = object_store.serving(workload.prepare(folder, TINY), path)
        with served as bucket, distance.relayed():
            computes = ({"workers": workers} for workers in (None, os.cpu_count()))
            timed = partial(trial, "streampca", name, path, repeats=2, bucket=bucket)
            row(name, *(cell(timed(compute=compute)) for compute in computes))


if __name__ == "__main__":
    benchmarks()
