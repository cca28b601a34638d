"""The store: a folder for each result, which appears whole and is never overwritten."""

import errno
import json
import logging
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd
from pyarrow.parquet import ParquetFile

from titer.errors import TiterError
from titer.files import sha256_of
from titer.runs.task import Task

MANIFEST, TABLE = "task.json", "table.parquet"


class Damaged(TiterError):
    """A stored result is not what was written. It has been set aside, and can be made again."""


class Store:
    def __init__(self, root: Path):
        self.root = root
        # Whatever is here belongs to the command that holds the workspace.
        self.scratch = root / "scratch"
        # With their sizes and times. A command hashes a file once, unless those change.
        self._hashed: set[tuple[Any, ...]] = set()

    def has(self, task: Task) -> bool:
        """Cheap: only files whose size or time has changed are hashed."""
        try:
            return (self.root / task.place).is_dir() and bool(self.folder(task, trust_times=True))
        except Damaged as error:
            logging.getLogger("titer").warning("%s", error)
            return False

    def folder(self, task: Task, trust_times: bool = False) -> Path:
        """The result's folder, with every file checked against its hash."""
        folder = self.root / task.place
        path = folder / MANIFEST
        try:
            manifest = json.loads(path.read_bytes())
            intact = manifest["key"] == task.key and bool(manifest["files"])
            for name, (sha256, *stamp) in manifest["files"].items() if intact else ():
                path = folder / name
                now = _stamp(path)
                if (trust_times and now == stamp) or (path, *now) in self._hashed:
                    continue
                if not (intact := sha256_of(path) == sha256):
                    break
                self._hashed.add((path, *now))
        except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
            intact = False
        if intact:
            return folder
        aside = self.root / "damaged" / f"{task.kind}-{task.key}-{uuid.uuid4().hex[:6]}"
        aside.parent.mkdir(parents=True, exist_ok=True)
        # Another worker or command may have found it first.
        with suppress(FileNotFoundError):
            folder.rename(aside)
        raise Damaged(f"{path} is missing or altered. `titer run` makes that result again.")

    @contextmanager
    def writing(self, task: Task) -> Iterator[Path]:
        """A folder to fill. It becomes the task's result, unless there is one already."""
        draft = self.scratch / uuid.uuid4().hex
        draft.mkdir(parents=True)
        try:
            yield draft
            files = {path.name: [sha256_of(path), *_stamp(path)] for path in draft.iterdir()}
            manifest = {"key": task.key, "inputs": task.inputs(), "files": files}
            (draft / MANIFEST).write_text(json.dumps(manifest, indent=1))
            for path in draft.iterdir():
                with path.open("rb+") as file:
                    os.fsync(file)
            target = self.root / task.place
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.rename(target)
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise
            else:
                self._hashed.update((target / name, *own[1:]) for name, own in files.items())
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def put(self, task: Task, table: pd.DataFrame) -> None:
        with self.writing(task) as folder:
            table.to_parquet(folder / TABLE, index=False)

    def table(self, task: Task) -> pd.DataFrame:
        # Most tables are small, and pandas' own reader takes longer to set up than to read them.
        with ParquetFile(self.folder(task) / TABLE) as file:
            return file.read(use_threads=False).to_pandas(use_threads=False)

    def discard(self, place: str) -> None:
        """For resume points only. Renamed first, so that half of one is never left in place."""
        doomed = self.scratch / uuid.uuid4().hex
        with suppress(FileNotFoundError):
            (self.root / place).rename(doomed)
            shutil.rmtree(doomed)


def _stamp(path: Path) -> list[Any]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]
