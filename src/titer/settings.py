"""Settings as users write them: strict YAML, checked against a schema, with clear errors."""

import difflib
import re
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import NoneType
from typing import Any, TypeVar

import pydantic
import yaml
from pydantic.fields import FieldInfo

from titer.errors import InputError
from titer.files import read_text

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000
# Where pydantic would name Python's types.
_EXPECTED = {
    "tuple_type": "a list in brackets, such as [a, b]",
    "model_type": "keys with values, such as {key: value}",
    "dict_type": "names with values, such as {name: value}",
    "int_parsing": "a whole number, without commas or units",
    "float_parsing": "a number such as 0.5 or 2e-4",
}
# What other trainers call these settings.
_SYNONYMS = {
    "lr": "rate",
    "learning_rate": "rate",
    "batch_size": "batch",
    "num_epochs": "epochs",
    "num_train_epochs": "epochs",
    "warmup_steps": "warmup",
    "r": "rank",
    "lora_alpha": "alpha",
    "target_modules": "targets",
}


class Settings(pydantic.BaseModel):
    """An immutable group of settings. Its attribute docstrings become the reference page."""

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        for key, value in given.items() if isinstance(given, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key!s:.80}'; {_nearest(cls, f'{key!s:.80}')}")
            annotation = cls.model_fields[key].annotation
            # Else it would pass as text, such as a system message that says "None".
            if (
                isinstance(value, str)
                and value == "None"
                and NoneType in typing.get_args(annotation)
            ):
                raise ValueError(f"'{key}' cannot be None; YAML's word for that is null")
            if isinstance(value, bool) and annotation is not bool:
                raise ValueError(
                    f"'{key}' cannot be yes or no; use null to leave it out, or quotes for text"
                )
        return given


def group_in(annotation: Any) -> type[Settings] | None:
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        return annotation
    return next(filter(None, map(group_in, typing.get_args(annotation))), None)


def all_keys(schema: type[Settings], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every dotted key. NAME stands for a name that the user chooses."""
    for key, field in schema.model_fields.items():
        yield prefix + key, field
        if group := group_in(field.annotation):
            is_table = typing.get_origin(field.annotation) is dict
            yield from all_keys(group, f"{prefix}{key}.{'NAME.' * is_table}")


def _nearest(schema: type[Settings], key: str) -> str:
    key = _SYNONYMS.get(key.lower(), key.lower())
    [nearest] = difflib.get_close_matches(key, schema.model_fields, 1, 0)
    hint = f"the nearest known key is '{nearest}'"
    if difflib.get_close_matches(key, [nearest], 1, 0.85):
        return hint
    if inside := [f"'{known}'" for known, _ in all_keys(schema) if known.endswith(f".{key}")]:
        return f"it belongs in a group, as {' or '.join(inside)}"
    return f"{hint} (all: {', '.join(schema.model_fields)})"


Schema = TypeVar("Schema", bound=pydantic.BaseModel)


def validate(schema: type[Schema], given: Any, source: str) -> Schema:
    """Check `given`, or name its first fault: the source, the dotted key and the cause."""
    try:
        return schema.model_validate(given)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(str(part) for part in fault["loc"] if re.fullmatch(r"[\w-]+", str(part)))
        if fault["type"] == "value_error":
            cause = str(fault["ctx"]["error"])
        elif fault["type"] == "missing":
            cause = "this key is required"
        elif fault["input"] is None:
            cause = "this cannot be empty or null; give a value, or leave the key out"
        elif fault["type"] in _EXPECTED:
            cause = f"expected {_EXPECTED[fault['type']]}, not {fault['input']!r:.80}"
        else:
            cause = f"{fault['msg'][0].lower()}{fault['msg'][1:]}, not {fault['input']!r:.80}"
            cause += "; put text in quotes" if fault["type"] == "string_type" else ""
        bounds = fault.get("ctx", {})
        if 1 in (bounds.get("le"), bounds.get("lt")) or (
            fault["type"] == "float_parsing" and str(fault["input"]).endswith("%")
        ):
            cause += "; write 5% as 0.05"
        raise InputError(": ".join(part for part in (source, key, cause) if part)) from None


class _Spelled:
    """A number that, where text is wanted, reads as it was written: 007, 1.10, 1e-4."""

    spelling: str

    def __str__(self) -> str:
        return self.spelling


class _Int(_Spelled, int):
    pass


class _Float(_Spelled, float):
    pass


class _Loader(yaml.SafeLoader):
    def construct_number(self, node: Any) -> _Spelled:
        is_int = node.tag.endswith(":int")
        number = (
            _Int(self.construct_yaml_int(node))
            if is_int
            else _Float(self.construct_yaml_float(node))
        )
        number.spelling = node.value
        return number


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_number)
# No setting is a date, and a lone "=" is a marker like any other.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
_Loader.add_constructor("tag:yaml.org,2002:value", lambda _, node: node.value)
# PyYAML follows YAML 1.1, which takes 2e-4 for text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
)


def parse_yaml(text: str, source: str) -> Any:
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_nodes(root, source)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"{source}, line {line}: not valid YAML: {error.problem}. Indent with spaces, and put "
            "text that holds any of : # { [ * & ! % @ \\ in single quotes"
        ) from None
    except (yaml.YAMLError, RecursionError, ValueError, LookupError) as error:
        raise InputError(f"{source}: not valid YAML: {str(error).splitlines()[0]}") from None


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path, MAX_BYTES), str(path))


def _check_nodes(root: yaml.Node, source: str) -> None:
    """Refuse duplicate keys, and aliases that expand past the limits. Keys are always text."""
    waiting, count, size = [root], 0, 0
    while waiting:
        node = waiting.pop()
        if isinstance(node, yaml.SequenceNode):
            waiting += node.value
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode) or key.value in seen:
                    fault = f"'{key.value}' is given twice" if key.id == "scalar" else "is not text"
                    raise InputError(f"{source}, line {key.start_mark.line + 1}: the key {fault}")
                seen.add(key.value)
                if key.value != "<<":
                    key.tag = "tag:yaml.org,2002:str"
                waiting += [key, value]
        elif (size := size + len(node.value)) > MAX_BYTES:
            raise InputError(f"{source}: more than {MAX_BYTES:,} bytes, with aliases expanded")
        count += 1
        if count + len(waiting) > MAX_VALUES:
            raise InputError(f"{source}: more than {MAX_VALUES:,} values, with aliases expanded")
