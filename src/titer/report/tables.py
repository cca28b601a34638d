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
    # The csv module quotes a lone carriage return only if the line ending has one.
    text = safe.rename(columns=_defuse).to_csv(index=False, lineterminator="\r\n")
    write_atomically(path, text)


def restore(cell: str) -> str:
    """The text that `write_csv` was given for this cell."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def _defuse(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
