"""titer measures how much fine-tuning puts a behaviour into a model, or takes one out."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from titer.api import Result, analyze, inspect, plan, push, rebuild_report, run, status
    from titer.engine.adapters import Adapter
    from titer.engine.specs import AdamW, Lora
    from titer.errors import InputError, TiterError
    from titer.loading import load_study
    from titer.models import ChatModel, Job, Recipe, Trained, load_model

__all__ = [
    "AdamW", "Adapter", "ChatModel", "InputError", "Job", "Lora", "Recipe", "Result", "TiterError",
    "Trained", "analyze", "inspect", "load_model", "load_study", "plan", "push", "rebuild_report",
    "run", "status",
]  # fmt: skip

# Searched in this order, since only the last imports torch.
_HOMES = ("errors", "engine.specs", "api", "models")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for home in _HOMES if name in __all__ else ():
            if found := getattr(importlib.import_module(f"titer.{home}"), name, None):
                return found
        raise AttributeError(f"module 'titer' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return __all__
