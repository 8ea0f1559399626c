"""Training data for sound event detection: a recipe in, true labels and a detector out."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0.dev0"

if TYPE_CHECKING:
    from synthkit.clip import Clip, Event
    from synthkit.datasets import Dataset, Soundscapes, generate
    from synthkit.errors import SynthkitError
    from synthkit.plan import Plan
    from synthkit.recipe import Recipe, load_recipe

__all__ = [
    "Clip",
    "Dataset",
    "Event",
    "Plan",
    "Recipe",
    "Soundscapes",
    "SynthkitError",
    "generate",
    "load_recipe",
]

_MODULES = ("errors", "plan", "clip", "recipe", "datasets")
"""From the lightest to the heaviest: a name is imported when it is first used, from the first that has it."""


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> object:
    for module in _MODULES if name in __all__ else ():
        if found := getattr(import_module(f"{__name__}.{module}"), name, None):
            globals()[name] = found
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
