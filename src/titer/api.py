"""Plan, run and report studies. Each command of the command line is one call here."""

import contextlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from titer.errors import InputError, TiterError
from titer.loading import (
    BUILT_IN,
    KINDS,
    Overrides,
    Source,
    as_pairs,
    built_in_names,
    load_study,
    read_stored,
)
from titer.runs.progress import read_progress
from titer.runs.study import Study
from titer.runs.workspace import STORE, STUDY_FILE, Workspace

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Result:
    """A study's folder, as `run`, `report` or `analyze` left it."""

    folder: Path
    state: Literal["finished", "stopped", "unfinished"] = "finished"
    # If it stopped for a decision: the overrides with which it goes on.
    choice: tuple[str, ...] = ()

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    @cached_property
    def summary(self) -> dict[str, Any]:
        return json.loads((self.folder / "summary.json").read_bytes())

    @property
    def findings(self) -> list[str]:
        """The report's opening sentences."""
        return self.summary["notices"] + self.summary["findings"]

    @cached_property
    def tables(self) -> dict[str, "pd.DataFrame"]:
        from titer.report.tables import read_csv

        paths = (self.folder / name for name in self.summary["files"] if name.endswith(".csv"))
        return {path.stem: read_csv(path) for path in paths}


def run(
    study: Source,
    overrides: Overrides = (),
    out: Path | str = "runs",
    *,
    smoke: bool = False,
    ray: str | None = None,
    quiet: bool = False,
) -> Result:
    """Do whatever is missing of a study, then write its report."""
    checked, workspace = load_study(study, overrides, smoke), Workspace(out)
    workspace.folder(checked.name)
    from titer import conducting

    if first := _prerequisite(checked, workspace, smoke):
        earlier = conducting.run(first, workspace, ray, quiet)
        if earlier[0] != "finished":
            raise TiterError(f"{first.name}, which this study starts from, stopped; run it first")
    return Result(workspace.folder(checked.name), *conducting.run(checked, workspace, ray, quiet))


def plan(study: Source, overrides: Overrides = (), out: Path | str = "runs") -> dict[str, Any]:
    """Check a study, and list its runs, what is done and what the rest costs. No weights load."""
    checked, workspace = load_study(study, overrides), Workspace(out)
    from titer import conducting

    if first := _prerequisite(checked, workspace, smoke=False):
        return {**conducting.plan(first, workspace), "then": checked.name}
    return conducting.plan(checked, workspace)


def rebuild_report(study: Source, overrides: Overrides = (), out: Path | str = "runs") -> Result:
    """Rebuild tables, figures and report from what is stored. Without overrides, as last run."""
    workspace, changes = Workspace(out), dict(as_pairs(overrides))
    _refuse_another_workspace(study, workspace)
    given = load_study(study, changes) if _is_loadable(study) else None
    checked = stored = _stored(given.name if given else Path(str(study)).name, workspace)
    if changes:
        checked = given or load_study(stored, changes)
        settled: dict[str, Any] = (
            {"precision": stored.precision} if checked.precision == "auto" else {}
        )
        if checked.model == stored.model and not checked.revision:
            settled["revision"] = stored.revision
        checked = checked.model_copy(update=settled)
    from titer import conducting

    # A mistaken override would otherwise replace the study's report with an empty one.
    if checked != stored and conducting.plan(checked, workspace)["state"] == "unfinished":
        raise InputError(
            f"{checked.name} was last run with other settings, and these need results that are not "
            "stored. Leave out --set to report it as it was run, or give them to `titer run`"
        )
    return Result(workspace.folder(checked.name), *conducting.report(checked, workspace))


def analyze(kind: str, table: Path | str, out: Path | str) -> Result:
    """The analysis and report of a kind of study, on a results table from anywhere."""
    if kind not in KINDS:
        raise InputError(f"the kind must be {' or '.join(KINDS)}, not {kind!r}")
    if kind == "transfer":
        from titer.transfer.report import analyze as analyze_table
    else:
        from titer.erasure.report import analyze as analyze_table
    analyze_table(Path(table), Path(out))
    return Result(Path(out))


def status(out: Path | str = "runs") -> list[dict[str, Any]]:
    """Each study's state, stage and time, also while another process runs it."""
    workspace, rows = Workspace(out), []
    for name in workspace.studies():
        row = {"study": name, "state": "unfinished", **read_progress(workspace.root / name)}
        if row["state"] == "running" and not workspace.is_running(name):
            row["state"] = "interrupted"
        rows.append(row)
    return rows


def init(name: str, path: Path | str | None = None) -> Path:
    """Write a built-in study, with every setting and its meaning, to a new file."""
    from titer.template import commented

    if name not in built_in_names():
        raise InputError(
            f"{name}: no such built-in study. `titer init` lists them; name one and then your "
            "file, as in `titer init transfer-quick mine.yaml`"
        )
    path = Path(path or f"{name}.yaml")
    try:
        text = commented(load_study(name, {"name": path.stem}))
    except InputError as error:
        cause = str(error).partition("name: ")[2]
        raise InputError(f"{path}: a study is named after its file, and {cause}") from None
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{path} exists; name a new file: titer init {name} FILE") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    return path


def built_in() -> dict[str, str]:
    """The built-in studies, each with a line about it."""
    return {name: load_study(BUILT_IN / f"{name}.yaml").description for name in built_in_names()}


def inspect(
    file: Path | str,
    model: Path | str,
    loss: Literal["assistant", "all"] = "assistant",
    rows: int | None = None,
) -> list[dict[str, Any]]:
    """Rows of a dataset as the model sees them: `tokens`, `loss` (0 or 1 for each) and `text`."""
    from titer.data.chat import Chat
    from titer.data.readers import read_conversations
    from titer.runs.base import DESCRIPTIONS, fetch

    if loss not in ("assistant", "all"):
        raise InputError(f"loss: must be assistant or all, not {loss!r}")
    conversations = read_conversations(str(file))[:rows]
    chat = Chat(fetch(str(model), None, DESCRIPTIONS))
    rendered = chat.rows(conversations, loss)
    return [
        {"tokens": tokens, "loss": [int(flag) for flag in flags], "text": chat.spans(tokens, flags)}
        for tokens, flags in map(rendered.row, range(len(rendered)))
    ]


def push(
    study: Source,
    repo: str,
    out: Path | str = "runs",
    *,
    public: bool = False,
    on_progress: Callable[[int, int], None] | None = None,
) -> str:
    """Upload a study's results to the Hub. Returns their URL once the remote hashes are checked."""
    from titer.runs.push import push_folder

    workspace = Workspace(out)
    # Rebuilt first, so that what is sent is all that is stored, and has been checked.
    folder = rebuild_report(study, (), out).folder
    with workspace.publishing(folder.name):
        return push_folder(folder, repo, not public, on_progress)


def _is_loadable(study: Source) -> bool:
    """Anything else names a study in the workspace, or its folder."""
    return not isinstance(study, str | Path) or study in built_in_names() or Path(study).is_file()


def _refuse_another_workspace(study: Source, workspace: Workspace) -> None:
    """Studies are looked up by name, so a namesake in this workspace would be taken instead."""
    if not isinstance(study, str | Path) or len(Path(study).parts) < 2:
        return
    path = Path(study)
    root = (path.parent if path.name == STUDY_FILE else path).parent
    is_stored = (path.is_dir() or path.name == STUDY_FILE) and (root / STORE).is_dir()
    if is_stored and root.resolve() != workspace.root.resolve():
        raise InputError(f"{study} is not in the workspace {workspace.root}; give --out {root}")


def _stored(name: str, workspace: Workspace) -> Study:
    if not workspace.has_study(name):
        others = ", ".join(workspace.studies())
        raise InputError(
            f"{workspace.root} has no study named {name}; run it first, or give --out"
            + (f". It has {others}" if others else "")
        )
    return read_stored(workspace.root / name / STUDY_FILE)


def _prerequisite(study: Study, workspace: Workspace, smoke: bool) -> Study | None:
    """The built-in study that this one starts from, unless the workspace has finished it."""
    name = study.starts_from
    with contextlib.suppress(KeyError):
        if name and read_progress(workspace.root / name)["state"] == "finished":
            return None
    name = name and name.removesuffix("-smoke")
    return load_study(name, {"model": study.model}, smoke) if name in built_in_names() else None
