"""Reading the user's files, and writing ours so that a reader never sees half of one."""

import hashlib
import uuid
from pathlib import Path

from titer.errors import InputError


def read_text(path: Path, max_bytes: int | None = None) -> str:
    try:
        if max_bytes is not None and path.stat().st_size > max_bytes:
            raise InputError(f"{path}: larger than the limit of {max_bytes:,} bytes")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def write_atomically(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove_others(folder: Path, pattern: str, wanted: set[Path]) -> None:
    """Remove the files that an earlier call wanted and this one does not. A user's files stay."""
    listing = folder.with_name(f".{folder.name}.txt")
    names = listing.read_text("utf-8", "replace").splitlines() if listing.exists() else []
    for path in {folder / name for name in names}.intersection(folder.glob(pattern)) - wanted:
        path.unlink()
        while (path := path.parent) != folder and not any(path.iterdir()):
            path.rmdir()
    write_atomically(listing, "".join(f"{path.relative_to(folder)}\n" for path in sorted(wanted)))


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
