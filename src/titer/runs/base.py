"""The base model of a study: which weights exactly, found without loading them."""

import errno
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import field
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from titer.data.chat import Chat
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
            _check_weights(self.name, folder)
        return folder

    def chat(self) -> Chat:
        return _chat(self.folder(), self.stamp)

    def dimensions(self) -> "Dimensions":
        return _dimensions(self.name, self.folder())


def find_base(name: str, revision: str | None, precision: Precision, known: Path | None) -> Base:
    """A workspace keeps to the revision that it first saw, so an upstream edit redoes nothing."""
    record = _read_known(known).get(name, {}) if known else {}
    if Path(name).is_dir():
        files = sorted(
            path for pattern in DESCRIPTIONS + WEIGHTS for path in Path(name).glob(pattern)
        )
        stamp = digest(
            [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        )
        if record.get("stamp") != stamp:
            record = _describe(name, Path(name), stamp)
            # A folder without weights can still be planned for.
            if any(Path(name).glob(WEIGHTS[0])):
                _check_weights(name, Path(name))
            with ThreadPoolExecutor() as pool:
                record["revision"] = digest(list(pool.map(sha256_of, files)))
        if revision not in (None, record["revision"]):
            raise InputError(
                f"revision: the files in {name} hash to {record['revision']}, not '{revision}'. "
                "To run on them as they are, set revision to null"
            )
    elif not record or revision not in (None, record["revision"]):
        folder = fetch(name, revision, DESCRIPTIONS)
        record = {**_describe(name, folder, None), "revision": folder.name}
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
        raise InputError(
            f"revision: {name} has no revision '{revision}'; give a commit, tag or branch, or null"
        ) from None
    except Exception as error:  # The HTTP library, and so its errors, differ by Hub version.
        if getattr(error, "errno", None) == errno.ENOSPC:
            raise TiterError(f"the disk is too full to download {name}") from None
        with suppress(errors.LocalEntryNotFoundError, errors.HFValidationError):
            return Path(download(local_files_only=True))
    if patterns == WEIGHTS:
        raise _unfinished_download(name)
    what = f"its revision '{revision}'" if revision else "it"
    raise InputError(
        f"model: '{name}' is not a folder, and the Hub did not give {what}. Check the spelling and "
        "the network; a private or gated model needs `hf auth login`"
    )


def _unfinished_download(name: str) -> TiterError:
    return TiterError(
        f"the weights of {name} are not fully downloaded. Check the network and repeat the "
        "command, which keeps the files that are complete"
    )


def _check_weights(name: str, folder: Path) -> None:
    """Reads only the files' headers, which also show whether a file was cut short."""
    from safetensors import SafetensorError, safe_open

    paths, index = set(folder.glob(WEIGHTS[0])), folder / "model.safetensors.index.json"
    # transformers takes a single file before an index.
    if index.exists() and folder / "model.safetensors" not in paths:
        listed = parse_json(read_text(index), str(index))
        shards = listed.get("weight_map") if isinstance(listed, dict) else None
        if not isinstance(shards, dict):
            raise InputError(f"{index}: weight_map is missing; copy or download the file again")
        paths = {folder / str(shard) for shard in shards.values()}
    if not paths:
        raise InputError(
            f"model: {name} has no weights in model*.safetensors files; finish copying or "
            "downloading them, or convert them with save_pretrained"
        )
    for path in sorted(paths):
        if not path.exists() and not Path(name).is_dir():
            raise _unfinished_download(name)
        try:
            with safe_open(path, "numpy"):
                pass
        except (OSError, SafetensorError):
            fault = "is damaged or cut short" if path.exists() else "is missing"
            raise InputError(f"model: {path} {fault}; copy or download it again") from None


def _describe(name: str, folder: Path, stamp: str | None) -> dict[str, Any]:
    path = folder / "config.json"
    if not path.exists():
        raise InputError(f"model: {name} has no config.json; name a whole model, not an adapter")
    config = parse_json(read_text(path), str(path))
    model_type = str(config.get("model_type")) if isinstance(config, dict) else None
    if model_type not in FAMILIES:
        raise InputError(
            f"model: {name} has the architecture '{model_type}'; titer runs {', '.join(FAMILIES)}"
        )
    if config.get("quantization_config"):
        raise InputError(f"model: {name} is quantized; name the model that it was made from")
    dims = _dimensions(name, folder)
    # A tokenizer or template that cannot be used is found now, before anything is written.
    _chat(folder, stamp)
    block = sum(dims.inputs(target) * dims.outputs(target) for target in TARGETS)
    return {"layers": dims.layers, "parameters": dims.layers * block, "stamp": stamp}


@lru_cache(maxsize=1)
def _chat(folder: Path, stamp: str | None) -> Chat:
    """A large tokenizer takes a second to load. The stamp tells an edited folder apart."""
    return Chat(folder)


def _dimensions(name: str, folder: Path) -> "Dimensions":
    from transformers import AutoConfig

    from titer.engine.adapters import Dimensions

    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # Each check of a config has an error class of its own.
        cause = " ".join(str(error).split())
        raise InputError(f"model: the config.json of {name} is not valid: {cause:.300}") from None
    rope = json.dumps(config.get_text_config().rope_parameters)
    if '"dynamic"' in rope or '"longrope"' in rope:
        # Under these a token's rotation depends on the longest row of its batch.
        raise InputError(f"model: {name} rescales its RoPE by length, which titer does not run")
    return Dimensions.of(config)
