"""Training data for sound event detection: a recipe in, true labels and a detector out.

Every command is a function here, with the command's name: `init`, `check`, `preview`, `generate`, `run` and the rest.
`augment` is the package of transforms, and calling it runs the command. `metrics`, `learn` and the other packages
need no import of their own. Each name is loaded when it is first used, so importing synthkit is quick.
"""

from typing import NoReturn

import lazy_loader

from synthkit.errors import SynthkitError

__version__ = "0.2.0"

# The stub beside this file lists the names.
_load, _, _names = lazy_loader.attach_stub(__name__, __file__)
_NEED_TORCH = ("learn", "models")
__all__ = [name for name in _names if name not in _NEED_TORCH]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> object:
    try:
        return _load(name)
    except SynthkitError as error:
        if name in _NEED_TORCH:
            raise
        missing_extra = error

    # So `help(sk)` and `from synthkit import *` work without the `train` extra.
    def needs_extra(*_: object, **__: object) -> NoReturn:
        raise missing_extra

    return needs_extra
