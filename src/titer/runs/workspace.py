"""A workspace: one store, and a folder for each study."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from titer.errors import InputError, TiterError
from titer.files import write_atomically

FORMAT = 1
# No study's name can begin with an underscore.
STORE, STAMP = "_store", "format.json"
STUDY_FILE = "study.yaml"
STUDY_HEADER = "# Written by titer: the study as it was run, with every setting resolved.\n"


class Workspace:
    def __init__(self, root: Path | str):
        self.root = Path(root).expanduser().absolute()
        self.store_root = self.root / STORE
        self.models = self.store_root / "models.json"
        if self.root.exists() and not self.root.is_dir():
            raise InputError(f"--out: {root} is a file, not a folder")
        stamp = self.store_root / STAMP
        try:
            found = json.loads(stamp.read_bytes())["format"] if stamp.exists() else FORMAT
        except (ValueError, LookupError, TypeError):
            raise TiterError(f'{stamp} is damaged; it should hold {{"format": {FORMAT}}}') from None
        if found != FORMAT:
            raise InputError(
                f"{self.root} has format {found}; this titer reads format {FORMAT}. Upgrade titer"
            )

    def folder(self, name: str) -> Path:
        """A study's folder. One that holds something else is never written to."""
        folder = self.root / name
        taken = folder.is_file() or any(not path.name.startswith(".") for path in folder.glob("*"))
        if taken and not self.has_study(name):
            raise InputError(f"{folder} exists and is not a study's; choose another name or --out")
        return folder

    def has_study(self, name: str) -> bool:
        path = self.root / name / STUDY_FILE
        if not path.is_file():
            return False
        return (
            path.read_bytes().startswith(STUDY_HEADER.encode())
            or path.with_name(".progress.json").exists()
        )

    def studies(self) -> list[str]:
        return sorted(path.name for path in self.root.glob("*") if self.has_study(path.name))

    @contextmanager
    def held(self, name: str) -> Iterator[None]:
        """One command computes in a workspace at a time. The locks go when its process does."""
        try:
            self.store_root.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self.store_root / "lock").acquire(blocking=False)
        except (PermissionError, NotADirectoryError, FileNotFoundError) as error:
            raise InputError(f"--out: cannot write to {self.root}: {error.strerror}") from None
        except filelock.Timeout:
            raise TiterError(
                f"another titer command is running in {self.root}. Wait for it (`titer status` "
                "shows its progress), or use another --out"
            ) from None
        with lock, filelock.FileLock(self.folder(name) / ".running"):
            if not (self.store_root / STAMP).exists():
                write_atomically(self.store_root / STAMP, json.dumps({"format": FORMAT}))
            shutil.rmtree(self.store_root / "scratch", ignore_errors=True)
            (self.store_root / "scratch").mkdir(exist_ok=True)
            yield

    def is_running(self, name: str) -> bool:
        try:
            with filelock.FileLock(self.root / name / ".running").acquire(blocking=False):
                return False
        except filelock.Timeout:
            return True

    @contextmanager
    def publishing(self, name: str) -> Iterator[None]:
        """Held while a study's folder is written or uploaded. Its holder may take it again."""
        with filelock.FileLock(self.root / name / ".publishing", is_singleton=True):
            # Drafts of `write_atomically` that a killed command left.
            for draft in (self.root / name).glob("[!.]*/.*." + "[0-9a-f]" * 32):
                draft.unlink()
            yield
