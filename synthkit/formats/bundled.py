"""The data that ships with synthkit."""

from pathlib import Path


def bundled(name: str) -> Path:
    """A folder that ships with synthkit: inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parent.parent
    return package / name if (package / name).is_dir() else package.parent / name
