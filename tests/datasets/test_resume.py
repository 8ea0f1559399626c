"""Whatever stops a run, the same command ends in the bytes of an undisturbed one."""

import json
import multiprocessing
import os
import random
import resource
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import psutil
import pytest

import synthkit as sk
from synthkit.datasets import Dataset, generation
from synthkit.errors import SynthkitError
from synthkit.runtime.output import OutputDir
from tests.small_runs import contents, stamps, start, tiny_recipe, wait_for

TARS = {"output": {"clips_per_tar": 4, "parquet": True}}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_recipe(tmp_path_factory.mktemp("bank"))


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    known = {}

    def of(settings):
        if (key := settings.to_yaml()) not in known:
            sk.generate(settings, folder := tmp_path_factory.mktemp("whole"), jobs=1)
            known[key] = contents(folder)
        return known[key]

    return of


def is_complete(folder):
    with suppress(SynthkitError):
        return bool(Dataset(folder))
    return False


@pytest.mark.filterwarnings("ignore:.*fork")
def test_twenty_kills_at_random_moments(tiny, undisturbed, tmp_path):
    wanted, rng, kills = undisturbed(tiny), random.Random(0), 0

    def started(out):
        run = multiprocessing.get_context("fork").Process(target=lambda: sk.generate(tiny, out, jobs=1))
        run.start()
        return run

    began = time.monotonic()
    started(tmp_path / "timed").join()
    seconds = time.monotonic() - began
    while kills < 20:
        shutil.rmtree(out := tmp_path / "out", ignore_errors=True)
        finished = {}
        for _ in range(2):
            run = started(out)
            run.join(rng.uniform(0, seconds))
            run.kill()
            run.join()
            assert run.exitcode in (0, -signal.SIGKILL)
            kills += run.exitcode != 0
            named = {name: sha for name, sha in contents(out).items() if "/." not in f"/{name}"}
            assert not is_complete(out) or named == wanted
            assert all(wanted[name] == sha for name, sha in named.items() if name != "dataset.json")
            finished = stamps(out) | finished
        sk.generate(tiny, out, jobs=1)
        assert contents(out) == wanted
        assert stamps(out).items() >= finished.items()


class Killed(BaseException):
    pass


@pytest.mark.parametrize("output", [{}, TARS], ids=["files", "tars"])
@pytest.mark.parametrize("before", ["fewer clips", "another dataset"])
def test_a_stop_at_every_rename(tiny, undisturbed, tmp_path, monkeypatch, output, before):
    settings = tiny.with_overrides({"splits": {"train": 5 if output else 2}} | output)
    overwrite = before == "another dataset"
    sk.generate(
        settings.with_overrides({"seed": 9} if overwrite else {"splits.train": 1}), tmp_path / "old", jobs=1
    )
    rename = os.replace
    for last in count():
        out, renames = shutil.copytree(tmp_path / "old", tmp_path / str(last)), count()

        def stopping(path, target, last=last, renames=renames):
            rename(path, target)
            if next(renames) == last:
                raise Killed

        with monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(os, "replace", stopping)
            sk.generate(settings, out, jobs=1, overwrite=overwrite)
            break
        sk.generate(settings, out, jobs=1, overwrite=overwrite)
        assert contents(out) == undisturbed(settings), last
    assert last > 10


def test_ctrl_c_a_dead_worker_and_a_dead_parent_leave_no_process(tiny, undisturbed, tmp_path):
    settings, out = tiny.with_overrides({"splits.train": 2000}), tmp_path / "out"
    stops = {
        130: lambda run, _: os.killpg(run.pid, signal.SIGINT),
        2: lambda _, family: next(each for each in family if "LokyProcess" in str(each.cmdline())).kill(),
        -signal.SIGKILL: lambda run, _: run.kill(),
    }
    for code, stop in stops.items():
        before, run = len(stamps(out)), start(settings, out, "-j2")
        wait_for(lambda before=before: len(stamps(out)) > before)
        family = psutil.Process(run.pid).children(recursive=True)
        stop(run, family)
        # The pipes close only when every worker has gone.
        _, errors = run.communicate(timeout=60)
        assert run.returncode == code, errors
        assert ("a worker process died" in errors) == (code == 2)
        assert "Traceback" not in errors
        with pytest.raises(SynthkitError, match=r"incomplete.*synthkit generate .*recipe\.yaml -o"):
            Dataset(out)
    sk.generate(settings, out, jobs=1)
    assert contents(out) == undisturbed(settings)


@pytest.mark.parametrize("delay", [0, 0.03, 0.15])
def test_ctrl_c_while_workers_start_is_quiet(tiny, tmp_path, delay):
    run = start(tiny.with_overrides({"splits.train": 5000}), tmp_path / "out", "-j2")

    def has_a_worker():
        with suppress(psutil.Error):
            return any("LokyProcess" in str(each.cmdline()) for each in psutil.Process(run.pid).children())
        return False

    wait_for(has_a_worker)
    time.sleep(delay)
    os.killpg(run.pid, signal.SIGINT)
    _, errors = run.communicate(timeout=60)
    assert run.returncode == 130, errors
    assert [
        line for line in errors.splitlines() if line and not line.startswith(("Rendering", "Scanning"))
    ] == []


@pytest.mark.parametrize("output", [{}, {"output.format": "flac"}, TARS], ids=["wav", "flac", "tars"])
@pytest.mark.parametrize("limit", [3000, 12_000], ids=["clips", "tables"])
def test_a_full_disk(tiny, undisturbed, tmp_path, output, limit):
    settings = tiny.with_overrides(output)
    wanted, limits = undisturbed(settings), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limits[1]))
    try:
        with pytest.raises(SynthkitError, match="Free some disk space, then run the same command"):
            sk.generate(settings, tmp_path, jobs=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not is_complete(tmp_path)
    for path in list(tmp_path.glob("a*/train/*3.*")):  # the user makes room
        path.unlink()
    sk.generate(settings, tmp_path, jobs=1)
    assert contents(tmp_path) == wanted


@pytest.mark.parametrize("stop", ["train_000004.txt", "train.tsv"])
def test_stems_deleted_to_make_room_are_written_again(tiny, undisturbed, tmp_path, monkeypatch, stop):
    settings, rename = tiny.with_overrides({"output.stems": True}), os.replace

    def stop_before(ending):
        def stopping(path, target):
            if target.endswith(ending):
                raise Killed
            rename(path, target)

        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(os, "replace", stopping)
            sk.generate(settings, tmp_path, jobs=1)

    stop_before(stop)
    shutil.rmtree(tmp_path / "stems")
    stop_before("background0_pink_noise.wav")
    sk.generate(settings, tmp_path, jobs=1)
    assert contents(tmp_path) == undisturbed(settings)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        TARS,
        {"augment": {"copies": 1, "steps": [{"gain": {"db": -3}}]}},
        {"scenes.place.events.0.coverage": "even"},
    ],
    ids=["files", "tars", "copies", "even coverage"],
)
def test_raising_counts_adds_only_the_new_clips(tiny, undisturbed, tmp_path, changes):
    settings = tiny.with_overrides(changes)
    sk.generate(settings.with_overrides({"splits": {"train": 9, "test": 0}}), tmp_path, jobs=1)
    old = stamps(tmp_path) | stamps(tmp_path, "shards/train/*[01].tar")
    sk.generate(settings.with_overrides({"splits.train": 22}), tmp_path, jobs=1, shard=(0, 2))
    assert sk.generate(settings, tmp_path, jobs=1).clips == sum(Dataset(tmp_path).splits.values())
    assert contents(tmp_path) == undisturbed(settings)
    assert old and stamps(tmp_path, "*/*/*").items() >= old.items()


def test_raising_a_count_keeps_corrections_and_covers_nothing(tiny, tmp_path):
    sk.generate(tiny.with_overrides({"splits.train": 2}), tmp_path, jobs=1)
    (table := tmp_path / "metadata/train_scenes.tsv").write_text("filename\tscene_label\ncorrected\tpark")
    (theirs := tmp_path / "audio/train/train_000003.wav").write_text("mine")
    with pytest.raises(SynthkitError, match=theirs.name):
        sk.generate(tiny, tmp_path, jobs=1)
    assert is_complete(tmp_path)
    theirs.unlink()
    sk.generate(tiny, tmp_path, jobs=1)
    assert table.read_text().splitlines()[1:3] == ["corrected\tpark", "train_000002.wav\tplace"]


def test_a_split_that_mixes_its_clips_can_grow(tiny, undisturbed, tmp_path):
    mixed = tiny.with_overrides({"augment.steps": ["mixup"], "splits": {"train": 130, "test": 0}})
    sk.generate(mixed.with_overrides({"splits.train": 100}), tmp_path, jobs=1)
    old = stamps(tmp_path)
    sk.generate(mixed, tmp_path, jobs=1)
    assert contents(tmp_path) == undisturbed(mixed)
    assert stamps(tmp_path).items() > old.items()


def test_partners_are_spread_over_a_large_split(tiny):
    clips = sk.Soundscapes(tiny.with_overrides({"augment.steps": ["mixup"], "splits.train": 1000}), "train")
    partners = [clips.plan(index).steps[0].drawn["partner"] for index in range(1000)]
    assert all(partner != index and 0 <= partner < 1000 for index, partner in enumerate(partners))
    # Drawn from the whole split, 1 - 1/e of the clips would be somebody's partner.
    assert len(set(partners)) == pytest.approx(632, abs=45)


def test_a_count_that_decides_partners_cannot_be_raised(tiny, undisturbed, tmp_path):
    mixed = tiny.with_overrides({"augment.steps": [{"mixup": {}}], "splits": {"train": 3, "test": 1}})
    sk.generate(mixed, tmp_path, jobs=1)
    with pytest.raises(SynthkitError, match=r"splits\.train was 3, and is now 4\n.* under 100 clips"):
        sk.generate(mixed.with_overrides({"splits.train": 4}), tmp_path, jobs=1)
    sk.generate(more := mixed.with_overrides({"splits.test": 2}), tmp_path, jobs=1)
    assert contents(tmp_path) == undisturbed(more)


@pytest.mark.parametrize("difference", ["seed", "bank_fingerprints.sounds", "version"])
def test_an_unfinished_dataset_is_not_mixed_with_another(tmp_path, difference):
    settings, out = tiny_recipe(tmp_path / "bank"), tmp_path / "out"
    sk.generate(settings, out, jobs=1, shard=(0, 2))
    if difference == "seed":
        settings = settings.with_overrides({"seed": 1})
    elif difference == "version":
        index = json.loads((out / "dataset.json").read_text())
        (out / "dataset.json").write_text(json.dumps(index | {"version": "0.0.0"}))
    else:
        (tmp_path / "bank/400/0.wav").unlink()
    before = contents(out)
    with pytest.raises(SynthkitError, match=f"{difference} was"):
        sk.generate(settings, out, jobs=1, shard=(1, 2))
    assert contents(out) == before
    sk.generate(settings, out, jobs=1, overwrite=True)
    sk.generate(settings, tmp_path / "fresh", jobs=1)
    assert contents(out) == contents(tmp_path / "fresh")


@pytest.mark.parametrize("output", [{}, TARS], ids=["files", "tars"])
@pytest.mark.parametrize("order", [(2, 0, 1), (1, 1, 0, 2)], ids=str)
def test_the_last_shard_completes_the_dataset(tiny, undisturbed, tmp_path, output, order):
    settings, shares = tiny.with_overrides(output), {}
    for number in order:
        assert not is_complete(tmp_path)
        shares[number] = sk.generate(settings, tmp_path, jobs=1, shard=(number, 3)).clips
    assert shares.pop(order[-1]) == 45
    assert all(12 <= clips <= 18 for clips in shares.values())
    assert contents(tmp_path) == undisturbed(settings)


def test_shards_at_once_with_caches_of_their_own(tiny, undisturbed, tmp_path, monkeypatch):
    runs = []
    for number in range(3):
        with monkeypatch.context() as patch:
            patch.setenv("SYNTHKIT_CACHE", str(tmp_path / f"cache{number // 2}"))
            runs.append(start(tiny, tmp_path / "out", "-j1", "--json", "--shard", f"{number}/3"))
    results = [json.loads(run.communicate()[0]) for run in runs]
    assert any(result["complete"] for result in results)
    assert contents(tmp_path / "out") == undisturbed(tiny)


def test_overlapping_and_spare_shards_at_once(tiny, undisturbed, tmp_path):
    shards = [(0, 1), (0, 2), (1, 2), *((number, 30) for number in range(20, 25))]
    with ThreadPoolExecutor(len(shards)) as threads:
        list(threads.map(lambda shard: sk.generate(tiny, tmp_path, jobs=1, shard=shard), shards))
    assert contents(tmp_path) == undisturbed(tiny)


def test_a_folder_in_use_is_refused_whatever_the_cache(tiny, tmp_path, monkeypatch):
    with OutputDir(tmp_path / "out", "dataset.json").lock():
        monkeypatch.setenv("SYNTHKIT_CACHE", str(tmp_path / "another machine"))
        with pytest.raises(SynthkitError, match="another synthkit process is writing"):
            sk.generate(tiny, tmp_path / "out", jobs=1)
    assert contents(tmp_path / "out") == {}


@pytest.mark.parametrize(
    ("changes", "options"),
    [({"seed": 1}, {"overwrite": True}), ({"splits.train": 50}, {}), ({}, {"shard": (0, 2)})],
    ids=["overwrite", "raise", "same shard"],
)
def test_nothing_changes_under_a_running_shard(tiny, undisturbed, tmp_path, monkeypatch, changes, options):
    def intruding(*_):
        with pytest.raises(SynthkitError, match="another synthkit process is writing"):
            sk.generate(tiny.with_overrides(changes), tmp_path, jobs=1, **options)
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(generation, "write_chunk", intruding)
        sk.generate(tiny, tmp_path, jobs=1, shard=(0, 2))
    sk.generate(tiny, tmp_path, jobs=1)
    assert contents(tmp_path) == undisturbed(tiny)


def test_a_worker_that_outlives_its_run_writes_nothing(tiny, undisturbed, tmp_path, monkeypatch):
    tasks = []
    with (
        monkeypatch.context() as patch,
        pytest.raises(SynthkitError, match="all machines must share this folder"),
    ):
        patch.setattr(generation, "write_chunk", lambda *task: tasks.append(task) or 1)
        sk.generate(tiny, tmp_path, jobs=1)
    other = tiny.with_overrides({"seed": 1, "splits.train": 1})
    sk.generate(other, tmp_path, jobs=1, overwrite=True)
    generation.write_chunk(*tasks[3])
    assert contents(tmp_path) == undisturbed(other)


@pytest.mark.parametrize(
    "options", [{"shard": (2, 2)}, {"shard": (0, 0)}, {"shard": (0, 2), "overwrite": True}], ids=str
)
def test_mistaken_shards_are_refused(tiny, tmp_path, options):
    with pytest.raises(SynthkitError, match="shard"):
        sk.generate(tiny, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
