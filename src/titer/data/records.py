"""The rows of a data file, local or on the Hub, each with the place that an error should name."""

import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from titer.errors import InputError
from titer.files import read_text

MAX_BYTES = 500_000_000
MAX_ROWS = 1_000_000

_HUB_FILE = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@(refs/(?:pr|convert)/[^/]+|[^/]+))?/(.+)")
_JSON_GAP = re.compile(r"[ \t\r\n]*,?[ \t\r\n]*")


class Record(NamedTuple):
    source: str
    place: str
    value: Any
    flat: bool = False
    """A CSV row: its cells are all text, so a list in one is written as JSON."""

    def fault(self, cause: str) -> InputError:
        return InputError(f"{self.source}, {self.place}: {cause}")


def read_records(source: str) -> list[Record]:
    """Read a path or `hf://datasets/OWNER/NAME[@REVISION]/PATH`, in the format of its suffix."""
    suffix = Path(source).suffix.lower()
    if suffix not in _READERS:
        raise InputError(f"{source}: expected a file that ends in {', '.join(_READERS)}")
    path = _download(source) if source.startswith("hf://") else Path(source).expanduser()
    records = list(islice(_READERS[suffix](path, source), MAX_ROWS + 1))
    _check_size(source, rows=len(records))
    if not records:
        raise InputError(f"{source}: the file has no rows")
    return records


def parse_json(text: str, where: str) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        line = f", line {error.lineno}" if "\n" in text else ""
        raise InputError(
            f"{where}{line}: not valid JSON at column {error.colno}: {error.msg}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where}: not valid JSON: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for key, value in pairs:
        if key in row:
            raise ValueError(f"the key {key!r:.40} is given twice")
        row[key] = value
    return row


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def _check_size(source: str, size: int = 0, rows: int = 0) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{source}: larger than the limit of {MAX_BYTES:,} bytes")
    if rows > MAX_ROWS:
        raise InputError(f"{source}: more than the limit of {MAX_ROWS:,} rows")


def _lines(path: Path, source: str) -> Iterator[Record]:
    # Not splitlines(), which also breaks at characters that JSON allows inside a string.
    for number, line in enumerate(read_text(path, MAX_BYTES).split("\n"), 1):
        if line.strip():
            yield Record(source, f"line {number}", line)


def _json_lines(path: Path, source: str) -> Iterator[Record]:
    for record in _lines(path, source):
        yield record._replace(value=parse_json(record.value, f"{source}, {record.place}"))


def _json(path: Path, source: str) -> Iterator[Record]:
    text = read_text(path, MAX_BYTES)
    if not text.lstrip().startswith("["):
        # Dataset.to_json writes JSON Lines under this suffix.
        if text.lstrip().partition("\n")[0].strip() == "{":
            raise InputError(f"{source}: expected a JSON list of rows, not one object")
        yield from _json_lines(path, source)
        return
    # Parsed whole for its errors, then walked again for the line on which each row starts.
    rows = parse_json(text, source)
    counted, line, position = 0, 1, text.index("[") + 1
    for number, row in enumerate(rows, 1):
        start = gap.end() if (gap := _JSON_GAP.match(text, position)) else position
        line, counted = line + text.count("\n", counted, start), start
        position = _DECODER.raw_decode(text, start)[1]
        yield Record(source, f"line {line} (row {number})", row)


def _csv(path: Path, source: str) -> Iterator[Record]:
    # Excel's "sep=;" line is blanked, so that line numbers stay true.
    text = re.sub(r"\Asep=.(?=\n)", "", read_text(path, MAX_BYTES))
    # The header decides, since the cells below it are prose, full of commas.
    heading = text.lstrip().partition("\n")[0]
    delimiter = max(",;\t", key=heading.count)
    spaced = heading.count(f"{delimiter} ") == heading.count(delimiter) > 0
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=spaced, strict=True
    )
    csv.field_size_limit(MAX_BYTES)
    header: list[str] = []
    line = 1
    try:
        for cells in reader:
            record = Record(source, f"line {line}", dict(zip(header, cells, strict=False)), True)
            line = reader.line_num + 1
            if not any(cell.strip() for cell in cells):
                continue
            if not header:
                header = cells
                names = [name.strip().lower() for name in header if name.strip()]
                if len(set(names)) < len(names):
                    raise record.fault("the header names a column twice")
            elif any(cell.strip() for cell in cells[len(header) :]):
                raise record.fault(
                    f"{len(cells)} cells under a header of {len(header)}; the header must be the "
                    f"first row, and text that holds {delimiter!r} must be in quotes"
                )
            else:
                yield record
    except csv.Error as error:
        raise InputError(f"{source}, line {line}: not valid CSV: {error}") from None


def _parquet(path: Path, source: str) -> Iterator[Record]:
    import pyarrow
    import pyarrow.parquet

    try:
        with path.open("rb") as stream, pyarrow.parquet.ParquetFile(stream) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            _check_size(source, sum(g.total_byte_size for g in groups), file.metadata.num_rows)
            number = size = 0
            for batch in file.iter_batches(batch_size=256):
                # Repeated text is stored once, so the file's own figure can be far too low.
                size += batch.nbytes
                _check_size(source, size)
                for row in batch.to_pylist():
                    number += 1
                    yield Record(source, f"row {number}", row)
    except (OSError, ValueError, pyarrow.ArrowException) as error:
        cause = getattr(error, "strerror", None) or f"not a readable Parquet file: {error}"
        raise InputError(f"{source}: {cause}") from None


_READERS = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json,
    ".csv": _csv,
    ".tsv": _csv,
    ".parquet": _parquet,
    ".txt": _lines,
}


def _download(source: str) -> Path:
    from huggingface_hub import errors, hf_hub_download

    if not (match := _HUB_FILE.fullmatch(source)):
        raise InputError(f"{source}: write a Hub file as hf://datasets/OWNER/NAME[@REVISION]/PATH")
    repo, revision, name = match.groups()
    where: dict[str, Any] = {"repo_type": "dataset", "revision": revision and unquote(revision)}
    causes = {
        errors.GatedRepoError: "the dataset is gated; ask for access and run `hf auth login`",
        errors.RepositoryNotFoundError: "no such dataset, or it is private (run `hf auth login`)",
        errors.RevisionNotFoundError: "the dataset has no such revision",
        errors.LocalEntryNotFoundError: "the Hub cannot be reached, and the file is not cached",
        errors.EntryNotFoundError: "the dataset has no such file",
    }
    try:
        # Without the Hub there is no size to check, but there may be a cached copy.
        with suppress(errors.DryRunError):
            _check_size(source, hf_hub_download(repo, name, dry_run=True, **where).file_size or 0)
        return Path(hf_hub_download(repo, name, **where))
    except InputError:
        raise
    except Exception as error:  # The HTTP library, and so its errors, differ by Hub version.
        cause = next((text for kind, text in causes.items() if isinstance(error, kind)), error)
        raise InputError(f"{source}: cannot download it: {cause}") from None
