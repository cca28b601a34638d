"""Writing tables so that a spreadsheet shows their text and never runs it."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from titer.files import write_atomically

# Text that already has apostrophes in front gets one more, so that `restore` is exact.
_FORMULA = re.compile(r"'*\s*[=+\-@]")


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would take for a formula gets an apostrophe in front."""
    safe = frame.copy()
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        safe[name] = pd.Series(map(_defuse, frame[name]), index=frame.index, dtype=object)
    write_atomically(path, safe.rename(columns=_defuse).to_csv(index=False, lineterminator="\n"))


def read_csv(path: Path) -> pd.DataFrame:
    """A table that `write_csv` wrote, with its text as it was given."""
    table = pd.read_csv(path, keep_default_na=False, na_values=[""])
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].map(lambda cell: restore(cell) if isinstance(cell, str) else cell)
    return table


def restore(cell: str) -> str:
    """The text that `write_csv` was given for this cell."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def _defuse(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    # The csv module leaves a lone carriage return unquoted, where it would start a new row.
    text = re.sub(r"\r\n?", "\n", cell)
    return f"'{text}" if _FORMULA.match(text) else text
