import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parent.parent

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache():
    """Tests neither read nor fill the user's cache."""
    with tempfile.TemporaryDirectory(prefix="synthkit-cache-") as folder:
        os.environ["SYNTHKIT_CACHE"] = folder
        yield Path(folder)


def _needed(path, reason):
    if not (path and Path(path).exists()):
        (pytest.fail if os.environ.get("SYNTHKIT_NO_SKIPS") else pytest.skip)(reason)
    return path


@pytest.fixture(scope="session")
def shared():
    """The folder of real recordings and example recipes beside the checkout."""
    return _needed(ROOT.parent / "shared", "needs the real recordings in ../shared")


@pytest.fixture(scope="session")
def peers_python():
    """The interpreter that has Scaper, audiomentations, sed_eval and the other reference tools."""
    _needed(ROOT / ".venv-peers/installed", "needs the reference tools: run scripts/peers")
    return ROOT / ".venv-peers/bin/python"


@pytest.fixture(scope="session")
def ffmpeg():
    """The program that messages advise for repairing audio files."""
    return _needed(shutil.which("ffmpeg"), "needs ffmpeg on PATH: apt-get install ffmpeg")


@pytest.fixture(scope="session")
def chromium():
    """The browser that pages are tested in."""
    return _needed(shutil.which("chromium"), "needs chromium on PATH: apt-get install chromium")
