import gc
import os
import shutil
import tempfile
from pathlib import Path

import pytest
import soundfile
from hypothesis import settings

from synthkit.runtime.registry import Registry, is_built_in
from testkit.data import MissingDataError

ROOT = Path(__file__).parent.parent

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_configure():
    # Several workers share the cores, so an idle thread must sleep and not spin. Every child inherits this.
    os.environ |= {"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_THREAD_TIMEOUT": "4"}
    # It would wait for the disk after each of the thousands of files that the tests prepare.
    soundfile.SoundFile.flush = lambda _: None


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting imports a million objects that never die, and each search for garbage would visit them all."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="module", autouse=True)
def freezing_late_imports():
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def private_cache():
    """Tests neither read nor fill the user's cache."""
    with tempfile.TemporaryDirectory(prefix="synthkit-cache-") as folder:
        os.environ["SYNTHKIT_CACHE"] = folder
        # Hugging Face `datasets` would also report each load to its makers.
        os.environ |= {"HF_DATASETS_CACHE": f"{folder}/datasets", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
        yield Path(folder)


@pytest.fixture
def forgetting_extensions(monkeypatch):
    """What an example registers is gone after its test."""
    added, add = [], Registry.__setitem__

    def noting(registry, name, kind):
        if not is_built_in(kind):
            added.append((registry, name))
        add(registry, name, kind)

    monkeypatch.setattr(Registry, "__setitem__", noting)
    yield
    for registry, name in added:
        registry.pop(name, None)


def _needed(path, reason):
    if not (path and Path(path).exists()):
        (pytest.fail if os.environ.get("SYNTHKIT_NO_SKIPS") else pytest.skip)(reason)
    return path


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A test that lacks its real recordings is skipped, with the reason."""
    try:
        return (yield)
    except MissingDataError as error:
        _needed(None, str(error))


pytest_runtest_setup = pytest_runtest_call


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
