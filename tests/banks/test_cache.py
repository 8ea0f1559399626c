import errno
import filecmp
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

import synthkit as sk
from synthkit.banks import cache as cache_module
from synthkit.banks.cache import Computed, array_path, cached_array, cached_results, copy_cached, entry_name
from synthkit.banks.scan import probe_files
from synthkit.banks.starter import starter_folder
from synthkit.cli import app
from synthkit.dsp.jit import kernel
from synthkit.runtime import cache_place
from synthkit.runtime.workers import Workers
from tests.small_runs import DAMAGES, contents, damage, tiny_recipe


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SYNTHKIT_CACHE", str(tmp_path / "cache"))


def entry(number):
    """40 kB."""
    path = array_path("audio", entry_name(number))
    assert (cached_array(path, 1, lambda: np.full((1, 10_000), number)) == number).all()
    return path


def test_the_limit_holds_and_spares_what_was_used_last(monkeypatch):
    monkeypatch.setenv("SYNTHKIT_CACHE_GB", "0.001")
    paths = [entry(number) for number in range(20)]
    for age, path in enumerate(reversed(paths), 1):
        os.utime(path, (0, path.stat().st_mtime - 100 * age))
    abandoned, in_hand = (paths[0].with_name(f".{name}.1-1.partial") for name in "ab")
    abandoned.touch(), in_hand.touch(), os.utime(abandoned, (0, 0))
    mapped = cached_array(paths[0], 1, None)
    for number in range(20, 60):
        entry(number)
        assert cache_module.cache().bytes["audio"] <= 1e6
        if number == 30:
            assert [path.exists() for path in (paths[0], paths[1], paths[19])] == [True, False, True]
    assert cache_module.cache().bytes["audio"] > 0.8e6
    assert (paths[0].exists(), abandoned.exists(), in_hand.exists()) == (False, False, True)
    assert (mapped == 0).all()


def test_concurrent_users_of_a_cache_that_is_too_small(monkeypatch):
    monkeypatch.setenv("SYNTHKIT_CACHE_GB", "0.0002")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(entry, np.random.default_rng(0).integers(12, size=200).tolist()))
    assert cache_module.cache().bytes["audio"] <= 200_000


def removing_first(function, path):
    """As if another process trimmed the cache just before each call."""

    def removed(*arguments, **options):
        path.unlink(missing_ok=True)
        return function(*arguments, **options)

    return removed


def test_an_entry_may_be_removed_while_it_is_replaced(monkeypatch):
    (path := entry(1)).write_bytes(b"damaged")
    monkeypatch.setattr(filecmp, "cmp", removing_first(filecmp.cmp, path))
    entry(1)
    assert (cached_array(path, 1, None) == 1).all()


def test_a_file_may_be_removed_while_it_is_checked(monkeypatch):
    path = cache_module.cached_file("table.tsv", b"rows")
    monkeypatch.setattr(Path, "read_bytes", removing_first(Path.read_bytes, path))
    assert cache_module.cached_file("table.tsv", b"rows").read_text() == "rows"


def test_the_data_does_not_depend_on_the_limit(tmp_path, monkeypatch):
    recipe = tiny_recipe(tmp_path / "bank")
    sk.generate(recipe, tmp_path / "roomy", jobs=1)
    cache_module.cache(clear=True)
    monkeypatch.setenv("SYNTHKIT_CACHE_GB", "1e-9")
    sk.generate(recipe, tmp_path / "tight", jobs=1)
    assert cache_module.cache().bytes["audio"] == 0
    assert contents(tmp_path / "tight") == contents(tmp_path / "roomy")


@pytest.mark.parametrize("text", ["20GB", "0", "-1", "nan", "inf"])
def test_a_mistaken_limit(monkeypatch, text):
    monkeypatch.setenv("SYNTHKIT_CACHE_GB", text)
    with pytest.raises(sk.SynthkitError, match=f"^SYNTHKIT_CACHE_GB is '{text}'"):
        entry(0)


KILLED_SCAN = """
import os
from synthkit.banks.cache import Computed, cached_results
from synthkit.runtime.workers import Workers
names = [b"%d" % number for number in range(1200)]
compute = lambda name: os.kill(os.getpid(), 9) if name == b"1000" else Computed(name)
cached_results("", compute, names, names, Workers(1))
"""


def test_a_failed_read_is_not_remembered(tmp_path, monkeypatch):
    soundfile.write(path := tmp_path / "good.wav", np.random.default_rng(0).uniform(-1, 1, 800), 8000)

    def failing(*_):
        raise OSError(errno.EIO, "Input/output error")

    with monkeypatch.context() as patch:
        patch.setattr(hashlib, "file_digest", failing)
        assert probe_files([(str(path), "envelope")], Workers(1)) == ["cannot be read: Input/output error"]
    assert probe_files([(str(path), "envelope")], Workers(1))[0].info.frames == 800


def test_a_killed_scan_resumes():
    assert subprocess.run([sys.executable, "-c", KILLED_SCAN], check=False).returncode == -9
    names, computed = [b"%d" % number for number in range(1200)], []
    assert (
        cached_results("", lambda name: computed.append(name) or Computed(name), names, names, Workers(1))
        == names
    )
    assert computed == names[960:]


def test_a_scan_in_processes_gives_what_threads_give(tmp_path, monkeypatch):
    recipe = tiny_recipe(tmp_path / "bank")
    in_threads = sk.Soundscapes(recipe, "train", workers=Workers(2))
    cache_module.cache(clear=True)
    monkeypatch.setattr(cache_module, "_WORTH_PROCESSES", 1)
    in_processes = sk.Soundscapes(recipe, "train", workers=Workers(2))
    assert in_processes.catalog.fingerprints == in_threads.catalog.fingerprints
    assert in_processes.plan(3) == in_threads.plan(3)


@pytest.fixture
def read_only_home(tmp_path, monkeypatch):
    """Nothing can be made under a file, even by root."""
    (tmp_path / "home").touch()
    monkeypatch.delenv("SYNTHKIT_CACHE")
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / f"synthkit-cache-{os.getuid()}"


def test_a_read_only_home(read_only_home, tmp_path):
    assert sk.generate(tiny_recipe(tmp_path / "bank"), tmp_path / "out", jobs=1).clips == 45
    assert list(read_only_home.rglob("*.f32"))
    assert read_only_home.stat().st_mode & 0o777 == 0o700


def test_a_read_only_home_and_package(read_only_home, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (tmp_path / "__pycache__").touch()
    (source := tmp_path / "loops.py").write_text("def double(x):\n    return 2 * x\n")
    exec(compile(source.read_text(), source, "exec"), module := {"__name__": __name__})
    assert kernel(module["double"])(4) == 8
    assert list(read_only_home.rglob("*.nbi"))


def test_a_spare_folder_of_another_user_is_not_trusted(read_only_home, monkeypatch):
    other = os.getuid() + 1
    monkeypatch.setattr(os, "getuid", lambda: other)
    with pytest.raises(sk.SynthkitError, match="another user's"):
        cache_place.cache_folder()


def test_the_command_shows_it_and_clears_only_its_own(tmp_path):
    def shown(*options):
        return CliRunner().invoke(app, ["cache", *options], catch_exceptions=False).stdout

    sk.Soundscapes(tiny_recipe(tmp_path / "bank"), "train")
    size = entry(1).stat().st_size
    before = json.loads(shown("--json"))
    assert (before["limit"], before["bytes"]["audio"]) == (20e9, size)
    assert before["bytes"]["scans"] > 0
    assert before["folder"] in shown()
    (theirs := Path(before["folder"], "notes.txt")).touch()
    assert not any(json.loads(shown("--clear", "--json"))["bytes"].values())
    assert list(theirs.parent.iterdir()) == [theirs]


@pytest.mark.parametrize("how", DAMAGES)
def test_a_damaged_array_is_made_again(how):
    rng = np.random.default_rng(0)
    for number in range(40):
        channels, length = int(rng.integers(1, 4)), int(rng.choice([1, 2048, 4096, rng.integers(1, 9000)]))
        # A constant, whose sum in 32 bits would be that of zeros.
        audio = np.ones((channels, length), np.float32) if number % 2 else rng.random((channels, length), "f")
        path, start = array_path("audio", entry_name(number)), int(rng.integers(length + 3))
        out = np.empty((channels, int(rng.integers(1, length + 9))), np.float32)
        wanted = np.pad(audio, ((0, 0), (0, 2 * length + 20)))[:, start : start + out.shape[1]]
        cached_array(path, channels, audio.copy)
        copy_cached(path, start, out, None)
        assert np.array_equal(out, wanted)
        damage(path, how, rng)
        copy_cached(path, start, out, audio.copy)
        assert np.array_equal(out, wanted)
        damage(path, how, rng)
        assert np.array_equal(cached_array(path, channels, audio.copy), audio)
        assert np.array_equal(cached_array(path, channels, None), audio)


def test_one_entry_does_not_pass_for_another():
    entry(1).replace(path := entry(2))
    assert (cached_array(path, 1, lambda: np.full((1, 10_000), 2)) == 2).all()


@pytest.mark.parametrize("how", DAMAGES)
def test_a_damaged_database_is_made_again(how):
    rng = np.random.default_rng(0)
    wanted = {b"%d" % number: rng.bytes(int(rng.integers(9000))) for number in range(70)}
    names, compute = list(wanted), {name: Computed(value) for name, value in wanted.items()}.get
    for _ in range(12):
        assert cached_results("", compute, names, names, Workers(1)) == list(wanted.values())
        damage(cache_place.cache_folder() / "scans.sqlite", how, rng)
    (cache_place.cache_folder() / "scans.sqlite").write_text("junk" * 100)
    with ThreadPoolExecutor(4) as threads:
        found = threads.map(lambda _: cached_results("", compute, names, names, Workers(1)), range(4))
        assert list(found) == [list(wanted.values())] * 4
    assert cached_results("", None, names, names, Workers(1)) == list(wanted.values())


def test_a_damaged_cache_gives_the_same_dataset(tmp_path):
    recipe, rng = tiny_recipe(tmp_path / "bank"), np.random.default_rng(0)
    sk.generate(recipe, tmp_path / "clean", jobs=1)
    for how in DAMAGES:
        files = [path for path in cache_place.cache_folder().rglob("*") if path.is_file()]
        assert len(files) > 10
        for path in files:
            damage(path, how, rng)
        sk.generate(recipe, tmp_path / how, jobs=1)
        assert contents(tmp_path / how) == contents(tmp_path / "clean")


def test_a_damaged_starter_bank_is_made_again():
    folder = starter_folder()
    wanted = contents(folder / "events")
    damage(min((folder / "events").rglob("*.wav")), "zeros in it", np.random.default_rng(0))
    assert contents(folder / "events") != wanted
    assert contents(starter_folder() / "events") == wanted


def test_a_result_brings_its_extras_along():
    def compute(name):
        return Computed(name, extras=((b"more of " + name, b"more"),))

    assert cached_results("", compute, [b"a"], [b"a"], Workers(1)) == [b"a"]
    assert cached_results("", None, [0, 0], [b"more of a", b"a"], Workers(1)) == [b"more", b"a"]


@pytest.mark.parametrize("ending", ["nbi", "nbc"])
def test_damaged_compiled_code_is_compiled_again(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (source := tmp_path / "loops.py").write_text("def double(x):\n    return 2 * x\n")
    exec(compile(source.read_text(), source, "exec"), module := {"__name__": "builtins"})
    for how in ("emptied", "cut", "zeroed"):
        assert kernel(module["double"])(4) == 8
        damage(next(tmp_path.rglob(f"*.{ending}")), how, np.random.default_rng(0))
    assert kernel(module["double"])(4) == 8
    assert (again := kernel(module["double"]))(4) == 8
    assert again.stats.cache_hits


def test_processes_that_compile_at_once_do_not_get_each_others_code(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (source := tmp_path / "loops.py").write_text("def size(x):\n    return x.nbytes\n")
    exec(compile(source.read_text(), source, "exec"), module := {"__name__": "builtins"})
    narrow, wide = np.zeros(3, np.float32), np.zeros(3)
    assert kernel(module["size"])(narrow) == 12
    # The second process finds no index yet, and the first one's index is the last to arrive.
    index = next(tmp_path.rglob("*.nbi"))
    late = index.rename(tmp_path / "late")
    assert kernel(module["size"])(wide) == 24
    late.replace(index)
    assert (again := kernel(module["size"]))(narrow) == 12
    assert again.stats.cache_hits
