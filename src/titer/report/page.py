"""Writing a report: its tables, figures, page, Markdown and summary."""

import base64
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from titer.errors import InputError
from titer.files import remove_others, write_atomically
from titer.report.context import Check, Context, Published, Tables
from titer.report.phrases import counted, figure, listed
from titer.report.plots import Plot, render
from titer.report.tables import write_csv

MAX_CELL_CHARACTERS = 400
_MARKDOWN_SYNTAX = re.compile(
    r"[\\`*<>|$&~#]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(:\[]|^[-+=](?![^\s=-])|(?<=^\d)[.)](?=\s)"
)


@dataclass(frozen=True)
class Finding:
    """A claim, then the figures that it rests on, with a sentence per condition or arm."""

    claim: str
    evidence: str
    each: Sequence[str] = ()

    def __str__(self) -> str:
        return " ".join([self.claim, self.evidence, *self.each])


@dataclass(frozen=True)
class Detail:
    """A table of results, set out for reading."""

    title: str
    text: str
    table: pd.DataFrame


@dataclass
class Report:
    kind: str
    findings: list[Finding] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    details: list[Detail] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    derived: Tables = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=dict)


def filled(tables: Tables) -> Tables:
    """Only the tables that have rows, so that a missing and an empty one need one test."""
    return {name: table for name, table in tables.items() if len(table)}


def require_apart(table: Path, out: Path) -> None:
    """Refuse to write a report over the table that it is made from."""
    if table.resolve().parent == (out / "tables").resolve():
        raise InputError(f"{table}: the report would replace {out / 'tables'}; use another folder")


def write_report(folder: Path, report: Report, tables: Tables, context: Context) -> Published:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot be the report's folder: {error.strerror}") from None
    files = []
    for name, table in (tables | report.derived).items():
        if len(table.columns):
            files.append(f"tables/{name}.csv")
            write_csv(table, folder / files[-1])
    images = {plot.name: render(plot) for plot in report.plots}
    for name, formats in images.items():
        for suffix, image in formats.items():
            files.append(f"figures/{name}.{suffix}")
            write_atomically(folder / files[-1], image)
    for part in "tables", "figures":
        remove_others(folder / part, "*", {folder / one for one in files if one.startswith(part)})

    checks = context.checks + report.checks
    findings = report.findings + _failures(checks) if report.findings else []
    summary = _plain(
        {"name": context.name, "kind": report.kind, "scope": context.scope}
        | {"notices": context.notices, "findings": list(map(str, findings))}
        | report.summary
        | {"checks": checks, "provenance": context.provenance, "files": files}
    )
    content = {
        "context": context,
        "report": report,
        "findings": findings,
        "checks": checks,
        "samples": filled(tables).get("samples"),
        "provenance": _flatten(summary["provenance"]),
        "images": {name: base64.b64encode(image["svg"]).decode() for name, image in images.items()},
    }
    for name in "report.html", "report.md":
        write_atomically(folder / name, _template(name).render(content))
    text = json.dumps(summary, indent=2, ensure_ascii=False, allow_nan=False)
    write_atomically(folder / "summary.json", text + "\n")
    return Published(summary["findings"], summary, folder / "report.html")


def _failures(checks: list[Check]) -> list[Finding]:
    """A failed check belongs beside the answer, not only far below it."""
    failed = [f"“{one.title}”" for one in checks if one.passed is not None and not one.passed]
    claim = f"{counted(len(failed), 'check')} failed."
    return [Finding(claim, f"Before relying on this, read {listed(failed)}.")] if failed else []


def _plain(value: Any) -> Any:
    """Strict JSON: records become objects, and NaN becomes null."""
    if isinstance(value, pd.DataFrame):
        return _plain(value.to_dict("records"))
    if is_dataclass(value):
        return _plain(vars(value))
    if hasattr(value, "_asdict"):
        return _plain(value._asdict())
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic):
        return _plain(value.item())
    return (
        None if value is pd.NA or (isinstance(value, float) and not math.isfinite(value)) else value
    )


def _flatten(facts: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in facts.items():
        name = f"{prefix}{key}"
        flat |= _flatten(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat


def _cell(value: Any) -> str:
    value = _plain(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3g}".replace("-", "−") if 0.01 <= abs(value) < 100 else figure(value)
    text = "" if value is None else str(value)
    # Both ends are kept, because a marker comes last.
    half = MAX_CELL_CHARACTERS // 2
    return text if len(text) <= 2 * half else f"{text[:half]} … {text[-half:]}"


def _as_markdown(value: Any) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(str(value).split()))


def _template(name: str) -> jinja2.Template:
    is_page = name.endswith(".html")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("titer.report"),
        autoescape=is_page,
        finalize=None if is_page else _as_markdown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["cell"] = _cell
    return environment.get_template(f"{name}.jinja")
