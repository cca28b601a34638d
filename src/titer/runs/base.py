"""The base model of a study: which weights exactly, found without loading them."""

import errno
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import field
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from titer.data.records import parse_json
from titer.engine.specs import FAMILIES, TARGETS, Precision
from titer.errors import InputError, TiterError
from titer.files import read_text, sha256_of, write_atomically
from titer.runs.task import UNKEYED, Keyed, digest

if TYPE_CHECKING:
    from titer.engine.adapters import Dimensions

DESCRIPTIONS = ("*.json", "merges.txt", "tokenizer.model", "*.jinja")
WEIGHTS = ("model*.safetensors",)


class Base(Keyed):
    kind = "base"
    # A Hub model's commit, or a hash of a folder's files.
    revision: str
    precision: Precision
    name: str = field(metadata=UNKEYED)
    layers: int = field(metadata=UNKEYED)
    parameters: int = field(metadata=UNKEYED)
    # The sizes and times of a folder's files, which spare hashing them again.
    stamp: str | None = field(default=None, metadata=UNKEYED)

    def folder(self, weights: bool = False) -> Path:
        folder = fetch(self.name, self.revision, DESCRIPTIONS)
        if weights:
            # Only a first download of the weights takes long enough to need a progress bar.
            fetch(self.name, self.revision, WEIGHTS, quiet=any(folder.glob(WEIGHTS[0])))
        if weights and not any(folder.glob(WEIGHTS[0])):
            raise InputError(f"model: {self.name} has no weights in safetensors files")
        return folder

    def dimensions(self) -> "Dimensions":
        return _dimensions(self.name, self.folder())


def find_base(name: str, revision: str | None, precision: Precision, known: Path) -> Base:
    """A workspace keeps to the revision that it first saw, so an upstream edit redoes nothing."""
    record = _read_known(known).get(name, {})
    if Path(name).is_dir():
        files = sorted(
            path for pattern in DESCRIPTIONS + WEIGHTS for path in Path(name).glob(pattern)
        )
        stamp = digest(
            [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        )
        if record.get("stamp") != stamp:
            record = {**_describe(name, Path(name)), "stamp": stamp}
            with ThreadPoolExecutor() as pool:
                record["revision"] = digest(list(pool.map(sha256_of, files)))
    elif not record or revision not in (None, record["revision"]):
        folder = fetch(name, revision, DESCRIPTIONS)
        record = {**_describe(name, folder), "revision": folder.name}
    return Base(precision=precision, name=name, **record)


def remember_base(base: Base, known: Path) -> None:
    record = {key: getattr(base, key) for key in ("revision", "layers", "parameters", "stamp")}
    write_atomically(known, json.dumps(_read_known(known) | {base.name: record}, indent=1))


def _read_known(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}


@cache
def fetch(name: str, revision: str | None, patterns: tuple[str, ...], quiet: bool = True) -> Path:
    if Path(name).is_dir():
        return Path(name)
    if name.count("/") != 1 or name.startswith(("/", ".", "~")):
        raise InputError(f"model: '{name}' is neither a folder nor a Hub name such as OWNER/MODEL")
    import huggingface_hub as hub
    from huggingface_hub import errors
    from tqdm.auto import tqdm

    class NoBar(tqdm):
        def __init__(self, *given: Any, **named: Any):
            super().__init__(*given, **{**named, "disable": True})

    download = partial(hub.snapshot_download, name, revision=revision, allow_patterns=[*patterns])
    try:
        return Path(download(tqdm_class=NoBar if quiet else None))
    except errors.RevisionNotFoundError:
        raise InputError(f"revision: {name} has no revision '{revision}'") from None
    except Exception as error:  # The HTTP library, and so its errors, differ by Hub version.
        if getattr(error, "errno", None) == errno.ENOSPC:
            raise TiterError(f"the disk is too full to download {name}") from None
        with suppress(errors.LocalEntryNotFoundError, errors.HFValidationError):
            return Path(download(local_files_only=True))
    raise InputError(
        f"model: '{name}' is not a folder, and the Hub did not give it. Check the name and the "
        "network; a private or gated model needs `hf auth login`"
    )


def _describe(name: str, folder: Path) -> dict[str, Any]:
    path = folder / "config.json"
    config = parse_json(read_text(path), str(path))
    model_type = config.get("model_type") if isinstance(config, dict) else None
    if model_type not in FAMILIES:
        raise InputError(
            f"model: {name} has the architecture '{model_type}'; titer runs {', '.join(FAMILIES)}"
        )
    if config.get("quantization_config"):
        raise InputError(f"model: {name} is quantized; name the model that it was made from")
    dims = _dimensions(name, folder)
    block = sum(dims.inputs(target) * dims.outputs(target) for target in TARGETS)
    return {"layers": dims.layers, "parameters": dims.layers * block}


def _dimensions(name: str, folder: Path) -> "Dimensions":
    from transformers import AutoConfig

    from titer.engine.adapters import Dimensions

    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    rope = json.dumps(config.get_text_config().rope_parameters)
    if '"dynamic"' in rope or '"longrope"' in rope:
        # Under these a token's rotation depends on the longest row of its batch.
        raise InputError(f"model: {name} rescales its RoPE by length, which titer does not run")
    return Dimensions.of(config)
