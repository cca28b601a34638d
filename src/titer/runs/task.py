"""Things named by their inputs, and the tasks among them that have a stored result."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Hashable, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self, dataclass_transform

import pydantic

if TYPE_CHECKING:
    from titer.runs.worker import Worker

# A field that does not decide the result.
UNKEYED = {"unkeyed": True}
_as_json = json.JSONEncoder(sort_keys=True).encode

Activity = Literal["train", "score", "generate", "answer"]


class Work(NamedTuple):
    """A rough size, for progress bars, estimates and grouping."""

    activity: Activity
    tokens: float


def rough_tokens(texts: Sequence[str]) -> float:
    """About how many tokens these texts have on average, without a tokenizer."""
    some = texts[:100]
    return sum(len(re.findall(r"\d| (?=\d)|[^\W\d]+|[^\w\s]", text)) for text in some) / len(some)


def digest(value: Any) -> str:
    return hashlib.sha256(_as_json(value).encode()).hexdigest()[:32]


def _plain(value: Any) -> Any:
    if isinstance(value, Keyed):
        return f"{value.kind}:{value.key}"
    if isinstance(value, dict):
        # Leaving None out lets a new, optional input be added without renaming old results.
        return {name: _plain(item) for name, item in value.items() if item is not None}
    if isinstance(value, tuple | list):
        items = [item if isinstance(item, str) else _plain(item) for item in value]
        return digest(items) if len(items) > 32 else items
    if isinstance(value, pydantic.BaseModel):
        return _plain(dict(value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


@cache
def _keyed_fields(cls: type) -> list[str]:
    return [field.name for field in dataclasses.fields(cls) if field.metadata != UNKEYED]


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
class Keyed:
    """A frozen dataclass whose key hashes its fields. Equal inputs make equal objects.

    A change to what a kind computes needs a new `kind`, or old results would be taken for new.
    """

    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, frozen=True, eq=False, repr=False)

    def inputs(self) -> dict[str, Any]:
        names = _keyed_fields(type(self))  # type: ignore[arg-type]
        return _plain({name: getattr(self, name) for name in names})

    def but(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    @cached_property
    def key(self) -> str:
        return digest([self.kind, self.inputs()])

    @property
    def needs(self) -> Sequence["Task"]:
        """The results that must be stored before this can be computed or loaded."""
        return ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Keyed) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return f"{self.kind}:{self.key}"


class Task(Keyed):
    @property
    def place(self) -> str:
        """The result's folder in the store."""
        return f"{self.kind}/{self.key}"

    @property
    def work(self) -> Work:
        return Work("score", 0)

    @property
    def company(self) -> Hashable:
        """On a GPU, tasks of equal company are run together."""
        return self.key

    @classmethod
    def run_together(cls, worker: "Worker", tasks: Sequence[Self]) -> None:
        for task in tasks:
            task.run(worker)

    def run(self, worker: "Worker") -> None:
        """Compute the result and put it in the worker's store."""
        raise NotImplementedError
