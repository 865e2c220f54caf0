"""Recipe -> plan -> run -> record."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from voxrecipe.runner.running import RecipeError, RunResult, StepResult, run_recipe

__all__ = ["RecipeError", "RunResult", "StepResult", "run_recipe"]


def __getattr__(name: str) -> object:
    # Every op imports `runner.api`, and should not pay for YAML and jsonschema by doing so.
    if name in __all__:
        return getattr(import_module("voxrecipe.runner.running"), name)
    raise AttributeError(name)
