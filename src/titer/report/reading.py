"""Reading a results table as people save it, or saying where and why it cannot be read."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pandas as pd

from titer.errors import InputError
from titer.files import read_text
from titer.report.tables import restore

MAX_BYTES = 50_000_000
_BLANKS = {"", "nan", "na", "n/a", "#n/a", "null", "none"}
_TOTALS = {"total", "totals", "grand total", "sum"}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,'’\s])\d{3}(\1\d{3})*")

Kind = Literal["name", "count", "amount", "rate", "number"]
Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Column:
    """A count is whole and an amount is not negative. An optional column may have blanks too."""

    kind: Kind
    blanks: bool = False
    optional: bool = False


def read_table(path: Path, columns: Mapping[str, Column], key: Sequence[str]) -> pd.DataFrame:
    """The known columns, indexed by line number. No two rows may agree in all of `key`."""
    delimiter, header, rows = _split(path, columns)
    places = {name: header.index(name) for name in columns if name in header}
    records = {}
    for line, cells in rows:
        if len(cells) <= max(places.values()) or any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells, but the header has {len(header)}"
            )
        record = records[line] = dict[str, str | float]()
        for name, place in places.items():
            try:
                record[name] = _parse(cells[place], columns[name], delimiter)
            except ValueError as error:
                raise InputError(f"{path}, line {line}: {name} {error}") from None
    if not records:
        raise InputError(f"{path}: no rows below the header")
    frame = pd.DataFrame.from_dict(records, orient="index")
    for name in places:
        if columns[name].kind == "name":
            _check_names(path, frame[name])
    repeated = frame.duplicated(list(key))
    if repeated.any():
        line = repeated.idxmax()
        first = (frame[list(key)] == frame.loc[line, list(key)]).all(axis=1).idxmax()
        same = ", ".join(f"{name} {frame.loc[line, name]}" for name in key)
        raise InputError(f"{path}, line {line}: a duplicate of line {first} ({same})")
    return frame


def reject(path: Path, faulty: pd.Series, cause: str) -> None:
    """Refuse the first line that `faulty`, a mask over a table from `read_table`, marks."""
    if faulty.any():
        raise InputError(f"{path}, line {faulty.idxmax()}: {cause}")


def require_constant(path: Path, frame: pd.DataFrame, column: str, within: str) -> None:
    first = frame.groupby(within)[column].transform("first")
    # Allows for rounding: a summed dose differs in its last digits from run to run.
    differs = (frame[column] - first).abs() > 1e-3 * first
    reject(path, differs, f"{column} differs from that of this {within}'s first row")


def _check_names(path: Path, names: pd.Series) -> None:
    """A totals row, or a name typed in two ways, would pass for one more condition or arm."""
    plain = names.map(lambda name: unicodedata.normalize("NFKC", name).casefold().rstrip(".:"))
    reject(path, plain.isin(_TOTALS), "this looks like a row of totals; remove it")
    respelled = names != names.groupby(plain).transform("first")
    reject(path, respelled, f"{names.name} is spelled in another way on an earlier line")


def _split(path: Path, columns: Mapping[str, Column]) -> tuple[str, list[str], list[Row]]:
    """The header is the row that names most columns, under the delimiter that finds most."""
    text = read_text(path, MAX_BYTES)
    candidates = [
        (line, delimiter, [_column_name(cell.strip(' "')) for cell in row.split(delimiter)])
        for delimiter in ",;\t|"
        for line, row in enumerate(text.split("\n", 50)[:50], 1)
    ]
    start, delimiter, names = max(candidates, key=lambda found: len(columns.keys() & found[2]))
    missing = [name for name, kind in columns.items() if not kind.optional and name not in names]
    if missing:
        raise InputError(f"{path}, line {start}: missing columns: {', '.join(missing)}")
    body = io.StringIO(text.split("\n", start - 1)[-1])
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(start - 1 + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {start - 1 + reader.line_num}: {error}") from None
    titles = rows[0][1]
    header = list(map(_column_name, titles))
    if twice := [name for name in columns if header.count(name) > 1]:
        raise InputError(f"{path}, line {start}: the column {twice[0]} is given twice")
    # Files joined end to end repeat their header.
    return delimiter, header, [row for row in rows if any(row[1]) and row[1] != titles]


def _column_name(title: str) -> str:
    return re.sub(r"[\s-]+", "_", title.lower())


def _parse(cell: str, column: Column, delimiter: str) -> str | float:
    if column.kind == "name" and cell:
        return restore(cell)
    if cell.lower() in _BLANKS:
        if column.blanks or column.optional:
            return math.nan
        raise ValueError("has no value")
    fault = f"is {cell!r:.40}"
    text = cell.lower().replace("−", "-")
    if text.endswith("%"):
        raise ValueError(f"{fault}: give fractions from 0 to 1, not percent")
    if column.kind == "count" and (grouped := _GROUPED.fullmatch(text)):
        if grouped[1] == "." or (grouped[1] == "," and delimiter != ","):
            raise ValueError(f"{fault}, which is ambiguous: write it without a separator")
        text = text.replace(grouped[1], "")
    if delimiter != ",":
        text = text.replace(",", ".")
    if not _NUMBER.fullmatch(text) or not abs(value := float(text)) < 1e15:
        raise ValueError(f"{fault}, not a number such as 12 or 0.5")
    if column.kind != "number" and value < 0:
        raise ValueError(f"{fault}, but cannot be negative")
    if column.kind == "rate" and value > 1:
        raise ValueError(f"{fault}: give fractions from 0 to 1, not percent")
    if column.kind == "count" and not value.is_integer():
        raise ValueError(f"{fault}, not a whole number")
    return int(value) if column.kind == "count" else value
