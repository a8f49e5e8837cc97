"""The command line. Libraries are imported inside commands, so that --help is instant."""

import atexit
import gc
import json
import logging
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streampca import __version__, terminal
from streampca.errors import ClusterLost, Error, GateTripped
from streampca.stopping import leaving_on_sigterm

if TYPE_CHECKING:
    from streampca.settings import Job

Command = Callable[..., None]

_FLAGS = {
    "pca.n_components": ("-d", "--components", "N", "A count, or a share of the variance (0.95)."),
    "model": ("-m", "--model", "FILE", "The model file."),
    "state.as_of": ("--as-of", "--as-of", "DAY", "Ignore later partitions, for a backfill."),
    "output.path": ("-o", "--output", "PATH", "Where rows go: .parquet, .zarr, .nc, .npy or .csv."),
}


class _Group(click.Group):
    """Shows expected failures briefly, with status 2. Bugs keep their tracebacks."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except GateTripped as tripped:
            click.echo(f"Gate tripped: {tripped}", err=True)
            ctx.exit(3)
        except Error as error:
            click.echo(f"Error: {error}", err=True)
            _show_failure(ctx, status := 1 if isinstance(error, ClusterLost) else 2, str(error))
            ctx.exit(status)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except BaseException as error:
            _show_failure(ctx, 1, f"It ended with {type(error).__name__}; see standard error.")
            raise

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


def _show_failure(context: click.Context, status: int, message: str) -> None:
    if context.meta.get("as_json"):
        click.echo(json.dumps({"status": status, "error": message}))


def _note_json(context: click.Context, option: click.Parameter, as_json: bool) -> bool:
    context.meta["as_json"] = as_json
    return as_json


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="streampca")
def commands() -> None:
    """Exact PCA for data far larger than memory.

    \b
    streampca run data.parquet -d 16 -m model.pca -o scores.parquet
    streampca run -c job.yaml --set compute.memory=2GB
    """


def main() -> None:
    # Searching the libraries' objects for cycles, as they load and again at exit, would take a
    # third of a small job's time.
    gc.set_threshold(2_000, 10, 1_000)
    atexit.register(gc.freeze)
    log = logging.getLogger("streampca")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    with leaving_on_sigterm():
        commands()


def _quieten(context: click.Context, option: click.Parameter, quiet: bool) -> None:
    if quiet:
        logging.getLogger("streampca").setLevel(logging.WARNING)


def _printing(command: Command) -> Command:
    quiet = "Log only warnings and errors."
    click.option("-q", "--quiet", is_flag=True, expose_value=False, callback=_quieten, help=quiet)(
        command
    )
    return click.option(
        "--json", "as_json", is_flag=True, callback=_note_json, help="Print the summary as JSON."
    )(command)


def _takes_job(command: Command) -> Command:
    options: list[Callable[[Command], Command]] = [
        click.option("-c", "--config", metavar="FILE", help="A YAML job file."),
        *(
            click.option(
                *dict.fromkeys([short, long]), key.replace(".", "__"), metavar=metavar, help=text
            )
            for key, (short, long, metavar, text) in _FLAGS.items()
        ),
        click.option(
            "--set",
            "assignments",
            multiple=True,
            metavar="KEY=VALUE",
            help="Set any key of the job.",
        ),
        _printing,
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _job(
    config: str | None,
    assignments: tuple[str, ...],
    inputs: tuple[str, ...] = (),
    **flags: str | None,
) -> "Job":
    from streampca.job.job_file import assignment, read_job

    overrides = [assignment(text) for text in assignments]
    overrides += [(key.replace("__", "."), flag) for key, flag in flags.items() if flag is not None]
    if inputs:
        if inputs[0].lower().endswith((".yaml", ".yml")):
            raise Error(f"{inputs[0]} looks like a job file. Give it with -c {inputs[0]}.")
        overrides += [("input.path", list(inputs)), ("input.sql", None)]
    if flags.get("output__path"):
        overrides.append(("output.sql", None))
    return read_job(config, overrides)


def _show(
    summary: Mapping[str, Any],
    as_json: bool,
    text: Callable[[Mapping[str, Any]], str] = terminal.result_text,
) -> None:
    click.echo(json.dumps(summary, allow_nan=False) if as_json else text(summary))
    if summary.get("gates"):
        raise GateTripped(dict(summary))


def _add_job_command(name: str, description: str, text: Callable[[Mapping[str, Any]], str]) -> None:
    @commands.command(name, help=description)
    @click.argument("inputs", nargs=-1)
    @_takes_job
    def command(as_json: bool, **options: Any) -> None:
        job = _job(**options)  # First, so that a mistyped key is reported at once.
        from streampca.job import commands as job_commands

        _show(getattr(job_commands, name)(job), as_json, text)


_add_job_command("run", "Fit, score, and publish the results.", terminal.result_text)


@commands.command()
@click.argument("inputs", nargs=-1)
@click.option("--shard", metavar="I/N", help="Fit only share I (from 0) of N, for merge to join.")
@_takes_job
def fit(as_json: bool, shard: str | None, **options: Any) -> None:
    """Fit a model, without scoring."""
    job = _job(**options)
    from streampca.job import commands as job_commands
    from streampca.job import shards
    from streampca.storage.shard_file import Share

    if shard is None:
        _show(job_commands.fit(job), as_json)
    else:
        _show(shards.fit(job, Share.parsed(shard)), as_json, terminal.shard_text)


_add_job_command("score", "Score rows with a stored model.", terminal.result_text)
_add_job_command("plan", "Show what run would do, and the memory it needs.", terminal.plan_text)


@commands.command()
@click.argument("inputs", nargs=-1)
@_takes_job
def reconstruct(as_json: bool, **options: Any) -> None:
    """Turn scores back into rows."""
    job = _job(**options)
    from streampca.job.reconstruction import reconstruct

    _show(reconstruct(job), as_json)


@commands.command()
@click.argument("inputs", nargs=-1)
@_takes_job
def calibrate(as_json: bool, output__path: str | None, **options: Any) -> None:
    """Set a model's limits from other, normal rows.

    The model is changed in place, unless -o names a new one.
    """
    job = _job(**options)
    from streampca.job.commands import calibrate

    _show(calibrate(job, output__path), as_json)


@commands.command()
@click.argument("model_file", metavar="MODEL", required=False)
@click.argument("inputs", nargs=-1)
@_takes_job
def report(model_file: str | None, as_json: bool, output__path: str | None, **options: Any) -> None:
    """Write one HTML file about a model, and about any rows given.

    It goes to -o, or to the job's report, or else beside the model.
    """
    options |= {"model": model_file or options["model"], "report": output__path}
    job = _job(**options)
    from streampca.job import commands as job_commands
    from streampca.job import models
    from streampca.settings import Output

    if not job.model:
        raise Error("report needs a model. Name it, as in: streampca report model.pca")
    target = job.report or f"{job.model.removesuffix('.pca')}.html"
    if job.input.path:
        _show(
            job_commands.score(job.model_copy(update={"report": target, "output": Output()})),
            as_json,
        )
    else:
        _show(models.report(job.model, target), as_json)


@commands.command()
@click.argument("model")
@_printing
def inspect(model: str, as_json: bool) -> None:
    """Describe a stored model."""
    from streampca.job import models

    _show(models.inspect(model), as_json, terminal.model_text)


@commands.command()
@click.argument("models", nargs=-1, required=True)
@_takes_job
def merge(models: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Combine models or shards, or change a model's settings, reading no data."""
    from streampca.job.models import merge

    if options["output__path"]:
        raise Error("merge writes a model, not rows. Name the new model with -m, not -o.")
    _show(merge(models, _job(**options)), as_json)


@commands.command()
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="FILE", help=".npz, .csv or .nc.")
@_printing
def export(model: str, output: str, as_json: bool) -> None:
    """Write a model for serving (.npz), as loadings (.csv) or as maps (.nc)."""
    from streampca.job.export import export

    _show(export(model, output), as_json)


@commands.command()
@click.argument("folder", required=False, type=click.Path(path_type=Path))
@click.option("--rows", default=2_000_000, type=click.IntRange(2), help="How many rows to make.")
@_printing
def demo(folder: Path | None, rows: int, as_json: bool) -> None:
    """Run a whole job on made-up data larger than its budget.

    The data, job file and results are kept in FOLDER, if one is given.
    """
    from streampca.job.demo import demo

    with tempfile.TemporaryDirectory(prefix="streampca-demo-") as temporary:
        _show(demo(folder or Path(temporary), rows), as_json)
    if not folder:
        logging.getLogger("streampca").info("To keep the files, run: streampca demo FOLDER")
