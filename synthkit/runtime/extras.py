"""The optional libraries, and the error that says how to install them."""

import re
from importlib.util import find_spec

from synthkit.errors import SynthkitError


class MissingExtraError(SynthkitError, ModuleNotFoundError):
    """A feature needs an optional library that is not installed."""


def require_extra(extra: str, module: str, purpose: str) -> None:
    """Raise unless `module`, which the extra installs, can be imported."""
    if find_spec(module) is None:
        raise MissingExtraError(
            f"{purpose} needs the `{extra}` extra, and {module} is not installed. Run: {_install_command(extra)}"
        )


def _install_command(extra: str) -> str:
    """It names the libraries, so it works in any folder and never asks an index for synthkit itself."""
    from importlib.metadata import distributions

    listed = (line for each in distributions(name="synthkit-sed") for line in each.requires or ())
    found = (re.fullmatch(rf"(.+?) *; *extra *== *['\"]{extra}['\"]", line) for line in listed)
    # A clone that was never installed has no metadata.
    requirements = dict.fromkeys(each[1] for each in found if each) or [f".[{extra}]"]
    # Every shell reads double quotes alike, those of Windows too.
    return "pip install " + " ".join(f'"{each}"' for each in requirements)
