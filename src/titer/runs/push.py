"""Upload a study folder to the Hugging Face Hub, and check that every file arrived whole."""

import hashlib
import os
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from titer.engine.specs import ADAPTER_WEIGHTS
from titer.errors import InputError, TiterError
from titer.files import sha256_of
from titer.runs.model_card import listed_adapters, model_card

# The Hub advises commits of up to about 100 files, and limits commits per hour.
FILES_PER_COMMIT = 100
# Rounds in a row that leave no fewer files to send, before the push gives up.
FRUITLESS_ROUNDS = 4
PAUSE_SECONDS = 2.0
STALL_SECONDS = 300.0
CARD = "README.md"

Progress = Callable[[int, int], None]


def push_folder(
    folder: Path, repo: str, private: bool = True, on_progress: Progress | None = None
) -> str:
    """Upload `folder` under its own name in the model repository `repo`, and return its URL.

    It returns only once the Hub lists every file with the local hash. Files already there are
    skipped, and nothing is deleted. `on_progress` gets (files sent or skipped, all files).
    """
    from huggingface_hub import get_token

    upload = _Upload(Path(os.path.normpath(folder.absolute())), repo, private, on_progress)
    fewest, fruitless, failure = len(upload.files) + 2, 0, ""
    while True:
        try:
            waiting = upload.differing()
            if not waiting:
                return f"{upload.api.endpoint}/{upload.repo}/tree/main/{upload.folder.name}"
            if len(waiting) < fewest:
                fewest, fruitless = len(waiting), 0
            if fruitless < FRUITLESS_ROUNDS:
                upload.send(waiting)
                failure = ""
            failure = failure or f"{waiting[0]} differs on the Hub (files left: {len(waiting)})"
        except TiterError:
            raise
        except Exception as error:  # The HTTP library, and so its errors, differ by Hub version.
            failure = " ".join(str(error).split())
            if token := get_token():
                failure = failure.replace(token, "[token]")
            if getattr(getattr(error, "response", None), "status_code", None) in (401, 403):
                raise TiterError(
                    f"the Hub refused the push to {repo}; run `hf auth login` or set HF_TOKEN, "
                    f"with a token that may write there. It said: {failure}"
                ) from None
            if fruitless < FRUITLESS_ROUNDS:
                time.sleep(PAUSE_SECONDS * 2**fruitless)
        fruitless += 1
        if fruitless > FRUITLESS_ROUNDS:
            raise TiterError(
                f"the push to {repo} is incomplete: {failure}. Keep this machine's files, and "
                "push again to send what is missing"
            )


class _Upload:
    def __init__(self, folder: Path, repo: str, private: bool, on_progress: Progress | None):
        from huggingface_hub import HfApi
        from huggingface_hub.errors import HFValidationError
        from huggingface_hub.utils import validate_repo_id

        try:
            validate_repo_id(repo)
        except HFValidationError:
            raise InputError(f"'{repo}' is not a repository's name; write OWNER/NAME") from None
        self.folder, self.repo, self.private = folder, repo, private
        self.on_progress = on_progress or (lambda done, total: None)
        self.api = HfApi()
        self.own_card = f"{folder.name}/{CARD}"
        self.files: dict[str, Path | bytes] = {**_study_files(folder)}
        self.files[self.own_card] = model_card(folder, repo).encode()
        self.opened = False

    def differing(self) -> list[str]:
        """The files that the Hub lacks, or holds with another hash."""
        from huggingface_hub import get_session

        # By default the client waits for ever on a stalled connection.
        get_session().timeout = STALL_SECONDS
        if not self.opened:
            self._open()
        remote = self._listing()
        waiting = [name for name, file in self.files.items() if not _same(file, remote.get(name))]
        self.on_progress(len(self.files) - len(waiting), len(self.files))
        return waiting

    def send(self, names: list[str]) -> None:
        from huggingface_hub import CommitOperationAdd

        for start in range(0, len(names), FILES_PER_COMMIT):
            batch = names[start : start + FILES_PER_COMMIT]
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "It seems that you are about to commit a data")
                self.api.create_commit(
                    self.repo,
                    [CommitOperationAdd(name, self.files[name]) for name in batch],
                    commit_message=f"Add results of {self.folder.name}",
                )
            self.on_progress(len(self.files) - len(names) + start + len(batch), len(self.files))

    def _open(self) -> None:
        self.repo = self.api.create_repo(self.repo, private=self.private, exist_ok=True).repo_id
        if self.private and not self.api.model_info(self.repo, timeout=STALL_SECONDS).private:
            raise InputError(
                f"{self.repo} already exists and is public, so nothing was sent; name another "
                "repository, or allow it with --public"
            )
        card = self.files[self.own_card] = model_card(self.folder, self.repo).encode()
        # The front page is this study's card, unless another study or a person wrote it.
        blobs = {name: file.blob_id for name, file in self._listing().items()}
        if CARD not in blobs or blobs[CARD] == blobs.get(self.own_card):
            # The pair goes first, in one commit, so that an interrupted push leaves them equal.
            self.files = {CARD: card, self.own_card: card, **self.files}
        self.opened = True

    def _listing(self) -> dict[str, Any]:
        entries = self.api.list_repo_tree(self.repo, recursive=True)
        return {entry.path: entry for entry in entries if hasattr(entry, "blob_id")}


def _study_files(folder: Path) -> dict[str, Path]:
    """Each file to upload, by its path in the repository."""
    if not (folder / "report.md").is_file():
        raise InputError(f"{folder}: there is no report to push; run the study first")

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}")

    paths = []
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths += [Path(parent, name) for name in names if not name.startswith(".")]
    # A push that succeeds may be followed by deleting the machine, so a hole is an error.
    weights = [folder / name / ADAPTER_WEIGHTS for name in listed_adapters(folder)]
    for path in paths + weights:
        if not path.is_file():
            raise InputError(f"{path} is missing; run the study again to restore it")
    return {path.relative_to(folder.parent).as_posix(): path for path in sorted(paths)}


def _same(local: Path | bytes, remote: Any) -> bool:
    """Compare by the hash that the Hub lists: SHA-256 or Xet's for large files, else git's."""
    if remote is None:
        return False
    if isinstance(local, Path) and remote.lfs:
        return sha256_of(local) == remote.lfs.sha256
    if isinstance(local, Path) and remote.xet_hash:
        from hf_xet import hash_files  # type: ignore[import-untyped]

        return hash_files([str(local)])[0].hash == remote.xet_hash
    content = local.read_bytes() if isinstance(local, Path) else local
    algorithm = "sha256" if len(remote.blob_id) == 64 else "sha1"
    blob = b"blob %d\0%b" % (len(content), content)
    return hashlib.new(algorithm, blob).hexdigest() == remote.blob_id
