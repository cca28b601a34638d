"""From a study file, a built-in name or a mapping, with overrides, to a checked study."""

import difflib
import glob
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pydantic_core

from titer.erasure.study import ErasureStudy
from titer.errors import InputError
from titer.runs.study import SMOKE_SUFFIX, Study
from titer.runs.workspace import STUDY_FILE
from titer.settings import parse_yaml, read_yaml, validate
from titer.transfer.study import TransferStudy

KINDS: dict[str, type[Study]] = {"transfer": TransferStudy, "erasure": ErasureStudy}
BUILT_IN = Path(__file__).parent / "studies"
KEYWORDS = {"builtin", "brief", "cloud"}
# These hold a name, unless there is a folder of that name.
NAME_OR_PATH = {"model", "start.study"}
LONGEST_NAME = 80
# A study that lists these lists them all. Other groups are merged key by key.
WHOLE = {"conditions", "arms"}

Source = str | Path | Mapping[str, Any] | Study
Overrides = Mapping[str, Any] | Iterable[str]


def built_in_names() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.yaml"))


def load_study(source: Source, overrides: Overrides = (), smoke: bool = False) -> Study:
    """Read and check a study: a built-in name, a YAML file or a mapping.

    `overrides` are {"dotted.key": value}, or texts "dotted.key=value" with YAML values.
    """
    if isinstance(source, Study):
        given, label = source.model_dump(mode="json"), source.name
    elif isinstance(source, Mapping):
        given, label = _extended(dict(source), "the study", Path(), ()), "the study"
    else:
        given, label = _read(str(source), Path(), ()), str(source)
    schema = _schema(given, label)
    pairs = as_pairs(overrides)
    for key, value in pairs:
        given = _overridden(given, schema, key, value)
    given = _with_paths_from(given, schema, Path())
    study = validate(schema, given, f"{label} with --set" if pairs else label)
    was_smoke = isinstance(source, Study) and source.name == study.name
    if study.name.lower().endswith(SMOKE_SUFFIX) and not was_smoke:
        raise InputError(
            f"{label}: name: the ending {SMOKE_SUFFIX} is kept for --smoke; choose another name"
        )
    if smoke:
        small = study.shrunk() | {"name": _smoke_name(study.name), "wandb": None}
        study = validate(
            schema, _merged(study.model_dump(mode="json"), small), f"{label} with --smoke"
        )
    return study


def as_pairs(overrides: Overrides) -> list[tuple[str, Any]]:
    if isinstance(overrides, Mapping):
        return list(overrides.items())
    return [_parse(text) for text in ([overrides] if isinstance(overrides, str) else overrides)]


def _smoke_name(name: str) -> str:
    if len(name + SMOKE_SUFFIX) <= LONGEST_NAME:
        return name + SMOKE_SUFFIX
    ending = f"-{zlib.crc32(name.encode()):08x}{SMOKE_SUFFIX}"
    return name[: LONGEST_NAME - len(ending)] + ending


def read_stored(path: Path) -> Study:
    given = read_yaml(path)
    return validate(_schema(given, str(path)), given, str(path))


def _schema(given: Any, label: str) -> type[Study]:
    kind = given.get("kind") if isinstance(given, dict) else None
    if not isinstance(kind, str) or kind not in KINDS:
        found = "it is missing" if kind is None else f"not {kind!r:.80}"
        raise InputError(f"{label}: kind: must be {' or '.join(KINDS)}; {found}")
    return KINDS[kind]


def _located(text: str, folder: Path) -> tuple[Path, bool]:
    """Where a path leads from a folder, and whether anything is there."""
    try:
        path = folder / Path(text).expanduser()
        path.resolve()
        return path, path.exists()
    except (OSError, RuntimeError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{text!r:.100} cannot be a path: {cause}") from None


def _read(source: str, beside: Path, parents: tuple[Path, ...]) -> dict[str, Any]:
    path, exists = _located(source, beside)
    if source in built_in_names():
        path = BUILT_IN / f"{source}.yaml"
    elif not exists:
        # Notepad adds .txt to a name, and people leave .yaml off.
        near = sorted(map(str, path.parent.glob(f"{glob.escape(path.name)}.*")))
        near += difflib.get_close_matches(source, built_in_names(), 1)
        hint = f"the nearest is {near[0]}" if near else "`titer init` lists them"
        raise InputError(f"{source}: no such file or built-in study; {hint}")
    elif path.is_dir():
        raise InputError(f"{source} is a folder; name a study file, such as {path / STUDY_FILE}")
    if path.resolve() in parents:
        raise InputError(f"{path}: extends itself")
    given = read_yaml(path)
    if not isinstance(given, dict):
        raise InputError(f"{path}: expected settings such as `kind: transfer`, one on each line")
    return _extended(
        {"name": path.stem, **given}, str(path), path.parent, (*parents, path.resolve())
    )


def _extended(
    given: dict[str, Any], label: str, beside: Path, parents: tuple[Path, ...]
) -> dict[str, Any]:
    parent = given.pop("extends", None)
    inherited = _read(str(parent), beside, parents) | {"description": ""} if parent else {}
    merged = _merged(inherited, given)
    return _with_paths_from(merged, _schema(merged, label), beside)


def _merged(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(old)
    for key, value in new.items():
        mergeable = (
            key not in WHOLE and isinstance(value, Mapping) and isinstance(old.get(key), Mapping)
        )
        merged[key] = _merged(old[key], value) if mergeable else value
    return merged


def _parse(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set {text}: expected key=value, such as training.rate=1e-4")
    return key.strip(), parse_yaml(value, f"--set {key}")


def _overridden(given: dict[str, Any], schema: type[Study], key: str, value: Any) -> dict[str, Any]:
    *groups, last = key.split(".")
    if groups and groups[0] in WHOLE & schema.model_fields.keys() - given.keys():
        default = pydantic_core.to_jsonable_python(schema.model_fields[groups[0]].default)
        given = {**given, groups[0]: default}
    # The name of an arm or a condition may hold dots of its own.
    if len(groups) > 1 and groups[0] in WHOLE:
        table, name = given.get(groups[0]), ".".join(groups[1:])
        if isinstance(table, Mapping) and f"{name}.{last}" in table:
            groups, last = groups[:1], f"{name}.{last}"
        else:
            groups = [groups[0], name]
    given = group = dict(given)
    for name in groups:
        if not isinstance(group.get(name) or {}, Mapping):
            raise InputError(f"--set {key}: {name} is one value, with no keys inside it")
        group[name] = dict(group.get(name) or {})
        group = group[name]
    group.update(_merged({last: group.get(last)}, {last: value}))
    return given


def _with_paths_from(given: dict[str, Any], schema: type[Study], folder: Path) -> dict[str, Any]:
    """Make each path absolute, so that the stored study works from anywhere."""
    for key in schema.paths:
        value: Any = given
        for name in key.split("."):
            value = value.get(name) if isinstance(value, Mapping) else None
        if not value or not isinstance(value, str | Path) or value in KEYWORDS:
            continue
        text = str(value)
        path, exists = _located(text, folder)
        is_name = key in NAME_OR_PATH and not exists and not text.startswith((".", "~"))
        if not is_name and "://" not in text:
            text = str(path.resolve())
        given = _overridden(given, schema, key, text)
    return given
