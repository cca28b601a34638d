"""What a study tells its report beyond the tables, and what the report hands back."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

Tables = dict[str, pd.DataFrame]


@dataclass(frozen=True)
class Check:
    """Something that could undermine the answer. `passed` is None where it only describes."""

    title: str
    passed: bool | None
    text: str
    table: pd.DataFrame | None = None


@dataclass
class Context:
    name: str
    # What the findings hold for, such as "SmolLM2-135M-Instruct, trait cat, rank 8".
    scope: str = "the given table"
    # The behaviour as sentences name it: a trait, or a marker.
    subject: str = "the trait"
    # Sentences that a reader must see before the findings: a stop, missing runs, a smoke run.
    notices: list[str] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    # Versions, model revision, hardware and time. Must serialize as JSON.
    provenance: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Published:
    """A written report: its opening sentences, the content of summary.json and the page."""

    findings: list[str]
    summary: dict[str, Any]
    page: Path
