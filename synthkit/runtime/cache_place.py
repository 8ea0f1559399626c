"""Where the cache is."""

import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from synthkit.errors import SynthkitError

_VERSION = "1"


def cache_folder() -> Path:
    chosen = os.environ.get("SYNTHKIT_CACHE")
    return (Path(chosen).expanduser() if chosen else _writable(user_cache_path("synthkit"))) / _VERSION


@cache
def _writable(usual: Path) -> Path:
    """Homes are read-only in many containers, and on many clusters' nodes."""
    with suppress(OSError):
        (usual / _VERSION).mkdir(parents=True, exist_ok=True)
    if os.access(usual / _VERSION, os.W_OK) or os.name != "posix":
        return usual
    spare = Path(tempfile.gettempdir()) / f"synthkit-cache-{os.getuid()}"
    spare.mkdir(mode=0o700, exist_ok=True)
    # Compiled code is loaded from it, so it must not be a folder that somebody else made.
    if spare.lstat().st_uid != os.getuid():
        raise SynthkitError(
            f"{usual} is read-only, and {spare} is another user's; set SYNTHKIT_CACHE to a folder"
        )
    return spare
