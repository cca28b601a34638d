"""Studies written out with the schema's descriptions: as a file to edit, and as a manual page."""

import json
import re
import typing
from collections.abc import Iterator
from typing import Any

import pydantic_core
from pydantic.fields import FieldInfo

from titer.runs.study import Study
from titer.settings import Settings, all_keys, group_in


def _inline(value: Any) -> str:
    """YAML on one line."""
    value = pydantic_core.to_jsonable_python(value)
    if isinstance(value, dict):
        given = (
            f"{_inline(key)}: {_inline(item)}" for key, item in value.items() if item is not None
        )
        return f"{{{', '.join(given)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    is_plain = isinstance(value, str) and re.fullmatch(r"[A-Za-z][\w./-]*", value)
    if is_plain and value.lower() not in ("yes", "no", "on", "off", "true", "false", "null"):
        return value
    return json.dumps(value, ensure_ascii=False)


def _about(field: FieldInfo) -> str:
    group = group_in(field.annotation)
    return " ".join(filter(None, [group.__doc__ if group else None, field.description]))


def commented(study: Study) -> str:
    return "\n".join(_lines(study, "")).strip() + "\n"


def _lines(settings: Settings, indent: str) -> Iterator[str]:
    for key, field in type(settings).model_fields.items():
        value = getattr(settings, key)
        is_table = isinstance(value, dict) and value
        if not indent and (is_table or isinstance(value, Settings)):
            yield ""
        yield f"{indent}# {_about(field)}"
        if (group := group_in(field.annotation)) and not isinstance(value, Settings):
            # A table's rows and a group that is off have no lines of their own to explain.
            yield from (f"{indent}#   {name}: {_about(one)}" for name, one in all_keys(group))
        if key == "name":
            # Else a copy of the file would replace the original's report.
            yield f"# name: {_inline(value)}"
        elif isinstance(value, Settings):
            yield f"{indent}{key}:"
            yield from _lines(value, indent + "  ")
        elif is_table:
            yield f"{indent}{key}:"
            yield from (
                f"{indent}  {_inline(name)}: {_inline(item)}" for name, item in value.items()
            )
        else:
            yield f"{indent}{key}: {_inline(value)}"


def reference(schema: type[Settings]) -> Iterator[str]:
    """A row of a Markdown table for every key."""
    groups: dict[str, Settings] = {}
    for key, field in all_keys(schema):
        group, _, name = key.rpartition(".")
        default = field.get_default(call_default_factory=True)
        # A group's own default may differ from that of its class.
        default = getattr(groups[group], name) if group in groups else default
        if isinstance(default, Settings):
            groups[key] = default
        if key in groups or key == "name":
            shown = ""
        else:
            shown = "required" if field.is_required() else f"`{_inline(default)}`"
        choices = typing.get_args(field.annotation)
        is_choice = typing.get_origin(field.annotation) is typing.Literal and len(choices) > 1
        listed = f" One of `{'`, `'.join(choices)}`." if is_choice else ""
        yield f"| `{key}` | {shown} | {_about(field)}{listed} |"
