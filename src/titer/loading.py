"""From a study file, a built-in name or a mapping, with overrides, to a checked study."""

import difflib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pydantic_core

from titer.erasure.study import ErasureStudy
from titer.errors import InputError
from titer.runs.study import SMOKE_SUFFIX, Study
from titer.settings import parse_yaml, read_yaml, validate
from titer.transfer.study import TransferStudy

KINDS: dict[str, type[Study]] = {"transfer": TransferStudy, "erasure": ErasureStudy}
BUILT_IN = Path(__file__).parent / "studies"
KEYWORDS = {"builtin", "brief", "cloud"}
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
    pairs = list(overrides.items() if isinstance(overrides, Mapping) else map(_parse, overrides))
    for key, value in pairs:
        given = _overridden(given, schema, key, value)
    given = _with_paths_from(given, schema, Path())
    study = validate(schema, given, f"{label} with --set" if pairs else label)
    if study.name.endswith(SMOKE_SUFFIX) and not isinstance(source, Study):
        raise InputError(f"{label}: name: the ending {SMOKE_SUFFIX} is kept for --smoke")
    if smoke:
        small = study.shrunk() | {"name": study.name + SMOKE_SUFFIX, "wandb": None}
        study = validate(
            schema, _merged(study.model_dump(mode="json"), small), f"{label} with --smoke"
        )
    return study


def read_stored(path: Path) -> Study:
    given = read_yaml(path)
    return validate(_schema(given, str(path)), given, str(path))


def _schema(given: Any, label: str) -> type[Study]:
    kind = given.get("kind") if isinstance(given, dict) else None
    if not isinstance(kind, str) or kind not in KINDS:
        found = "it is missing" if kind is None else f"not {kind!r:.80}"
        raise InputError(f"{label}: kind: must be {' or '.join(KINDS)}; {found}")
    return KINDS[kind]


def _read(source: str, beside: Path, parents: tuple[Path, ...]) -> dict[str, Any]:
    path = beside / Path(source).expanduser()
    if source in built_in_names():
        path = BUILT_IN / f"{source}.yaml"
    elif not path.exists():
        near = difflib.get_close_matches(source, built_in_names(), 1)
        hint = f"the nearest is {near[0]}" if near else "`titer init` lists them"
        raise InputError(f"{source}: no such file or built-in study; {hint}")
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
    given = group = dict(given)
    for name in groups:
        if not isinstance(group.get(name) or {}, Mapping):
            raise InputError(f"--set {key}: {name} is one value, with no keys inside it")
        group[name] = dict(group.get(name) or {})
        group = group[name]
    group.update(_merged({last: group.get(last)}, {last: value}))
    return given


def _with_paths_from(given: dict[str, Any], schema: type[Study], folder: Path) -> dict[str, Any]:
    """Make absolute each path that exists, so that the stored study works from anywhere."""
    for key in schema.paths:
        value: Any = given
        for name in key.split("."):
            value = value.get(name) if isinstance(value, Mapping) else None
        if isinstance(value, Path) or (isinstance(value, str) and value and value not in KEYWORDS):
            path = folder / Path(value).expanduser()
            given = _overridden(given, schema, key, str(path.resolve() if path.exists() else value))
    return given
