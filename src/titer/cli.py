"""The command line. Each command is one call of the Python API, and prints its result."""

import io
import json
import logging
import re
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from rich import box, filesize
from rich.console import Console
from rich.status import Status
from rich.table import Column, Table
from rich.text import Text

from titer import api
from titer.errors import InputError, TiterError
from titer.runs.progress import duration

app = typer.Typer(
    help="Measure how much fine-tuning puts a behaviour into a language model, or takes one out.",
    no_args_is_help=True,
    add_completion=False,
    # A traceback with local variables could show a key.
    pretty_exceptions_enable=False,
)

StudyArgument = Annotated[str, typer.Argument(help="A YAML file, or the name of a built-in study.")]
Out = Annotated[Path, typer.Option(help="The workspace.")]
Sets = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting: dotted key, YAML value."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
MOST_RUNS_SHOWN = 100
# Commands with --set take stray words, so that `_overrides` can say what was meant.
WITH_SETS = {"allow_extra_args": True}


def _console() -> Console:
    return Console(
        markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 160
    )


def _printable(text: str) -> str:
    """A model's text must not be able to send control codes to the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def _table(rows: list[dict[str, Any]]) -> None:
    columns = (Column(name, overflow="fold") for name in rows[0])
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for row in rows:
        table.add_row(*(Text(f"{v:.4g}" if isinstance(v, float) else str(v)) for v in row.values()))
    _console().print(table)


def _overrides(context: typer.Context, sets: list[str] | None) -> list[str]:
    if context.args:
        raise InputError(
            f"unexpected {shlex.join(context.args)}: give one study, and each setting as "
            "--set KEY=VALUE, in quotes if it holds a space"
        )
    return sets or []


def _waiting(text: str) -> Status:
    """A spinner on a terminal, since importing torch alone takes seconds."""
    return Console(stderr=True).status(text)


def _conclude(result: api.Result) -> None:
    for sentence in result.findings:
        _console().print(f"\n{_printable(sentence)}", soft_wrap=not sys.stdout.isatty())
    print(f"\nReport: {result.report}")


@app.command(context_settings=WITH_SETS)
def run(
    context: typer.Context,
    study: StudyArgument,
    out: Out = Path("runs"),
    sets: Sets = None,
    smoke: Annotated[bool, typer.Option("--smoke", help="Shrink it to about a minute.")] = False,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Ray cluster, or `local`.")
    ] = None,
) -> None:
    """Run a study and write its report. Repeating it does only what is missing."""
    overrides = _overrides(context, sets)
    # No spinner, which would fight with the run's own bars.
    if sys.stderr.isatty():
        print(f"Checking the study and its workspace, {out.absolute()} ...", file=sys.stderr)
    result = api.run(study, overrides, out, smoke=smoke, ray=ray)
    _conclude(result)
    if result.state == "stopped":
        choice = [word for setting in result.choice for word in ("--set", setting)]
        print(f"To go on: {shlex.join(['titer', *sys.argv[1:], *choice])}")
        raise typer.Exit(3)


@app.command(context_settings=WITH_SETS)
def plan(
    context: typer.Context,
    study: StudyArgument,
    out: Out = Path("runs"),
    sets: Sets = None,
    as_json: AsJson = False,
) -> None:
    """Check a study, list its runs and estimate hours, disk and cost. No weights load."""
    with _waiting("Checking the study"):
        found = api.plan(study, _overrides(context, sets), out)
    if as_json:
        print(json.dumps(found))
        return
    print(f"{found['name']}: {found['model']} in {found['precision']}")
    print(f"With these settings it is {found['state']} in {out.absolute()}.\n")
    shown = ("run", "steps", "passes", "epochs", "rate", "dose")
    _table(
        [
            {key: one[key] for key in shown}
            | {"state": "provisional" if one["provisional"] else "done" if one["done"] else "to do"}
            for one in found["runs"][:MOST_RUNS_SHOWN]
        ]
    )
    more = " (--json lists all)" * (len(found["runs"]) > MOST_RUNS_SHOWN)
    print(f"{len(found['runs']):,} runs{more}. Passes are examples seen; dose is the summed rate.")
    if any(one["provisional"] for one in found["runs"]):
        print("Provisional runs depend on results to come, and may change or be left out.")
    print()
    _table(
        [
            {
                "phase": one["phase"],
                "device-hours left": f"{one['hours']:.2f}",
                "cost": f"${one['dollars']:,.2f}",
            }
            for one in [*found["phases"], {**found, "phase": "total"}]
        ]
    )
    print(f"\nAdapters will take {filesize.decimal(round(found['disk_gb'] * 1e9))} more.")
    if found["estimated_from"]:
        print(f"Estimated from {' and '.join(found['estimated_from'])}.")
    if "prompt_space" in found:
        print(f"The wording can make {found['prompt_space']:.3g} different number prompts.")
    if "then" in found:
        print(f"{found['then']} starts from this study, and can be planned once it has run.")


@app.command()
def init(
    name: Annotated[str | None, typer.Argument(help="A built-in study.")] = None,
    file: Annotated[Path | None, typer.Argument(help="The new file; by default NAME.yaml.")] = None,
) -> None:
    """Write a built-in study as a commented file to edit. With no name, list them."""
    if name:
        print(f"Wrote {api.init(name, file)}")
    else:
        _table([{"study": study, "about": about} for study, about in api.built_in().items()])


@app.command()
def status(out: Out = Path("runs"), as_json: AsJson = False) -> None:
    """Show the progress of the studies in a workspace."""
    found = api.status(out)
    if as_json or not found:
        print(
            json.dumps(found) if as_json else f"No studies in {out}; --out names another workspace."
        )
        return
    _table(
        [
            {
                "study": one["study"],
                "state": one["state"],
                "stage": f"{one['stage']}, {one['share']:.0%}" if one.get("stage") else "",
                "left in stage": duration(one["seconds_left"])
                if one["state"] == "running" and one["stage"]
                else "",
                "time so far": duration(one.get("seconds", 0)),
            }
            for one in found
        ]
    )


@app.command(context_settings=WITH_SETS)
def report(
    context: typer.Context, study: StudyArgument, out: Out = Path("runs"), sets: Sets = None
) -> None:
    """Rebuild tables, figures and report from what is stored, finished or not."""
    with _waiting("Writing the report"):
        result = api.rebuild_report(study, _overrides(context, sets), out)
    _conclude(result)


@app.command()
def analyze(
    kind: Annotated[str, typer.Argument(help="transfer or erasure.")],
    table: Annotated[Path, typer.Argument(help="A CSV file like rates.csv or cells.csv.")],
    out: Annotated[Path, typer.Option(help="The folder to write the report into.")],
) -> None:
    """Analyze a results table from anywhere."""
    with _waiting("Writing the report"):
        result = api.analyze(kind, table, out)
    _conclude(result)


@app.command()
def inspect(
    file: Annotated[str, typer.Argument(help="A dataset.")],
    model: Annotated[str, typer.Option(help="A Hub name or a folder.")],
    loss: Annotated[
        Literal["assistant", "all"], typer.Option(help="Which tokens carry loss.")
    ] = "assistant",
    rows: Annotated[
        int | None, typer.Option(min=1, help="How many; by default 5, or all with --json.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show training rows as the model sees them, with loss tokens in ⟦brackets⟧."""
    for number, row in enumerate(
        api.inspect(file, model, loss, rows or (None if as_json else 5)), 1
    ):
        if as_json:
            print(json.dumps(row))
            continue
        print(f"Row {number}: {len(row['tokens'])} tokens, {sum(row['loss'])} with loss")
        spans = [
            (f"⟦{_printable(text)}⟧", "bold green") if on else _printable(text)
            for text, on in row["text"]
        ]
        _console().print(Text.assemble(*spans, "\n"), soft_wrap=True)


@app.command()
def push(
    study: StudyArgument,
    repo: Annotated[str, typer.Argument(help="OWNER/NAME on the Hugging Face Hub.")],
    out: Out = Path("runs"),
    public: Annotated[bool, typer.Option("--public", help="Allow a public repository.")] = False,
) -> None:
    """Upload a study's results. Status 0 means that the remote hashes were checked."""

    def on_progress(done: int, total: int) -> None:
        print(f"{done:,} of {total:,} files", file=sys.stderr)

    print(
        f"Pushed and verified: {api.push(study, repo, out, public=public, on_progress=on_progress)}"
    )


def main() -> None:
    logging.basicConfig(format="%(message)s")
    # A model can write any character, and a log need not be UTF-8.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except TiterError as error:
        print(f"titer: {_printable(str(error))}", file=sys.stderr)
        sys.exit(error.exit_status)
