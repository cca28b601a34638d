"""Settings as users write them: strict YAML, checked against a schema, with clear errors."""

import difflib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import pydantic
import yaml

from titer.errors import InputError
from titer.files import read_text

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000


class Settings(pydantic.BaseModel):
    """An immutable group of settings. Its attribute docstrings become the reference page."""

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        for key, value in given.items() if isinstance(given, Mapping) else ():
            if key not in cls.model_fields:
                nearest = difflib.get_close_matches(str(key).lower(), cls.model_fields, 1, 0)
                raise ValueError(f"unknown key '{key}'; the nearest known key is '{nearest[0]}'")
            if isinstance(value, bool) and cls.model_fields[key].annotation is not bool:
                raise ValueError(f"'{key}' cannot be yes or no; use null to leave it out")
        return given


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
        else:
            cause = f"{fault['msg'][0].lower()}{fault['msg'][1:]}, not {fault['input']!r:.80}"
        raise InputError(": ".join(part for part in (source, key, cause) if part)) from None


class _Loader(yaml.SafeLoader):
    pass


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
        raise InputError(f"{source}, line {line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{source}: not valid YAML: {str(error).splitlines()[0]}") from None


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path, MAX_BYTES), str(path))


def _check_nodes(root: yaml.Node, source: str) -> None:
    """Refuse duplicate keys, and aliases that expand past the limit."""
    waiting, count = [root], 0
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
                waiting.append(value)
        count += 1
        if count + len(waiting) > MAX_VALUES:
            raise InputError(f"{source}: more than {MAX_VALUES:,} values, with aliases expanded")
