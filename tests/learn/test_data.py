import copy
import shutil
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import synthkit as sk
from synthkit.augment import Mixup, TimeStretch
from synthkit.datasets import ClipSource, Subset, load_recordings
from synthkit.datasets.targets import events_from_frames
from synthkit.errors import SynthkitError
from synthkit.learn import SoundscapeDataset, collate, endless_batches, recipe_datasets
from synthkit.learn.data import FrozenEpochWarning
from tests.tone_recordings import TONES, write

RECIPE = """
name: tones
audio: {sample_rate: 8000, duration: 2}
splits: {train: 8, test: 4}
banks:
  tones: {path: tones, table: tones.csv, split: {by: fold, train: [1], test: [2]}}
scenes:
  room:
    background: {noise: white, loudness: -70}
    events: [{bank: tones, count: 1, snr: 50}]
"""


def levels(item):
    """Each tone's amplitude in each frame of 20 ms, from the audio alone."""
    audio = item["audio"][0].reshape(len(item["targets"]), -1)
    spectra = torch.fft.rfft(audio).abs() * 2 / audio.shape[1]
    return spectra[:, [tone // 50 for tone in TONES.values()]]


def assert_true_to_the_audio(item):
    heard = levels(item) > 0.03
    assert (heard != item["targets"].bool()).sum() <= 2 * len(events_from_frames(heard, list(TONES), 0.02))
    assert torch.equal(item["weak"].bool(), item["targets"].bool().any(0))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tones")
    rows = ["path,label,fold"]
    for fold in (1, 2):
        for label in TONES:
            write(folder / f"tones/{label}{fold}.wav", 0.6, [(label, 0, 0.6)], fold)
            rows.append(f"{label}{fold}.wav,{label},{fold}")
    (folder / "tones.csv").write_text("\n".join(rows))
    (folder / "recipe.yaml").write_text(RECIPE)
    write(folder / "field.wav", 9, [("low", 1, 2), ("low", 4, 4.6), ("low", 7, 8)])
    (folder / "field.txt").write_text("1\t2\tlow\n4\t4.6\tlow\n7\t8\tlow\n")
    write(folder / "short.wav", 0.5, [("high", 0, 0.5)])
    (folder / "tags.csv").write_text("filename,event_labels\nshort.wav,high\n")
    return folder


@pytest.fixture(scope="module")
def recipe(folder):
    return sk.load_recipe(folder / "recipe.yaml")


@pytest.fixture
def field(folder):
    return load_recordings(folder / "field.wav", folder / "field.txt")


def test_an_item_has_the_documented_tensors(recipe):
    item = SoundscapeDataset(recipe, hop=0.064)[3]
    assert {name: (value.dtype, tuple(value.shape)) for name, value in item.items()} == {
        "audio": (torch.float32, (1, 16000)),
        "targets": (torch.float32, (32, 2)),
        "weak": (torch.float32, (2,)),
        "strong_known": (torch.bool, (32,)),
        "weak_known": (torch.bool, ()),
        "scene": (torch.int64, ()),
        "index": (torch.int64, ()),
    }
    assert (item["scene"], item["index"], item["weak_known"], item["strong_known"].all()) == (
        0,
        3,
        True,
        True,
    )


@pytest.mark.parametrize("options", [{}, {"frames": 100}, {"sample_rate": 16000}])
def test_targets_are_true_to_the_audio(recipe, options):
    for item in SoundscapeDataset(recipe, **options):
        assert item["targets"].sum() > 20
        assert_true_to_the_audio(item)


def test_another_rate_is_rendered_directly(recipe):
    clip = sk.Soundscapes(recipe.with_overrides({"audio.sample_rate": 6000}), "train")[1]
    assert np.array_equal(SoundscapeDataset(recipe, sample_rate=6000)[1]["audio"], clip.audio)


@pytest.mark.parametrize(
    ("split", "fresh", "changes"), [("train", None, True), ("test", None, False), ("train", False, False)]
)
def test_only_training_clips_change_with_the_epoch(recipe, split, fresh, changes):
    data = SoundscapeDataset(recipe, split, fresh=fresh)
    first = data[0]["audio"]
    data.set_epoch(1)
    assert torch.equal(first, data[0]["audio"]) != changes
    assert torch.equal(first, data[0, 0]["audio"])


def test_a_copy_has_an_epoch_of_its_own(recipe):
    data = SoundscapeDataset(recipe)
    data.set_epoch(2)
    twin = copy.deepcopy(data)
    data.set_epoch(3)
    assert torch.equal(twin[0]["audio"], data[0, 2]["audio"])


def test_a_second_pass_over_one_training_epoch_warns(recipe):
    train, test = SoundscapeDataset(recipe), SoundscapeDataset(recipe, "test")
    with warnings.catch_warnings(action="error", category=FrozenEpochWarning):
        for epoch in range(2):
            train.set_epoch(epoch)
            for _ in range(20):
                train[0]
            list(DataLoader(train, 4))
            list(DataLoader(test, 4))
    with pytest.warns(FrozenEpochWarning, match="set_epoch") as caught:
        list(DataLoader(train, 4))
    assert len(caught) == 1


@pytest.mark.parametrize("weight", [0.7, 0.5])
def test_mixup_gives_soft_targets_that_follow_the_levels(field, weight):
    data = SoundscapeDataset(field, duration=2, classes=list(TONES), transform=Mixup(weight=weight))
    items = [data[index, epoch] for index in range(len(data)) for epoch in range(6)]
    for name in ("targets", "weak"):
        values = {round(value, 4) for item in items for value in item[name].unique().tolist()}
        assert values <= {0, weight, round(1 - weight, 4), 1}
        assert {weight, 1} <= values
    for item in items:
        alone = item["targets"] < 1  # two tones of one pitch may cancel
        assert ((levels(item) / 0.3 - item["targets"]).abs()[alone] > 0.05).sum() <= 8


def test_a_generated_dataset_gives_the_items_of_its_recipe(recipe, tmp_path):
    sk.generate(recipe, tmp_path / "data", jobs=1)
    for split in ("train", "test"):
        stored, fresh = SoundscapeDataset(tmp_path / "data", split), SoundscapeDataset(recipe, split)
        torch.testing.assert_close(list(stored), list(fresh), atol=1e-4, rtol=0)
    converted = SoundscapeDataset(str(tmp_path / "data"), sample_rate=16000, channels=2)[0]
    assert converted["audio"].shape == (2, 32000)
    assert_true_to_the_audio(converted)


def test_recordings_take_on_the_recipe_and_its_steps_in_training_only(recipe, folder, field):
    recipe = recipe.with_overrides({"augment.steps": [{"time_stretch": {"factor": 1.25}}]})
    data = SoundscapeDataset(field, recipe=recipe)
    assert data.classes == ["high", "low"]
    for index, item in enumerate(data):
        assert_true_to_the_audio(item)
        assert [step.name for step in data.clip(index).steps] == ["time_stretch"]
    held_out = load_recordings(folder / "field.wav", folder / "field.txt", split="test")
    assert not SoundscapeDataset(held_out, recipe=recipe).clip(0).steps


def test_a_batch_says_what_is_known_and_what_is_padding(recipe, folder):
    audio, labels = folder / "field.wav", folder / "field.txt"
    sets = [
        load_recordings(audio, labels, unreviewed_labels=["low"]),
        load_recordings(folder / "short.wav", folder / "tags.csv", supervision="weak"),
        load_recordings(audio),
    ]
    batch = collate([SoundscapeDataset(each, recipe=recipe, fresh=False)[0] for each in sets])
    assert batch["lengths"].tolist() == [16000, 4000, 16000]
    assert batch["mask"].sum(1).tolist() == [100, 25, 100]
    assert batch["strong_known"].sum(1).tolist() == [50, 0, 0]
    assert batch["weak_known"].tolist() == [False, True, False]
    assert batch["weak"].tolist() == [[0, 0], [1, 0], [0, 0]]
    assert batch["scene"].tolist() == [-1] * 3
    assert not batch["audio"][1, :, 4000:].any()


def test_a_fixed_frame_count_pads_a_short_recording(folder):
    last = SoundscapeDataset(
        load_recordings(folder / "field.wav", folder / "field.txt", split="test"), duration=2, frames=10
    )[-1]
    assert last["audio"].shape == (1, 16000)
    assert last["strong_known"].tolist() == [True] * 5 + [False] * 5


def test_a_recipes_recordings_take_their_share_of_each_batch(recipe, folder):
    section = {"field": {"audio": str(folder / "field.wav"), "labels": str(folder / "field.txt")}}
    pairs = recipe_datasets(recipe.with_overrides({"recordings": section}))
    assert next(iter(endless_batches(pairs, 8)))["source"].tolist() == [0] * 6 + [1] * 2


def test_a_bank_source_may_not_be_a_recording_of_another_split(recipe, folder, tmp_path):
    shutil.copy(folder / "tones/low1.wav", tmp_path / "mine.wav")

    def with_it_in(split):
        return recipe.with_overrides({"recordings": {"mine": {"audio": str(tmp_path), "split": split}}})

    assert len(recipe_datasets(with_it_in("train"))) == 2
    message = r"mine\.wav is a recording in the split 'test'.*low1\.wav is a source of bank 'tones'"
    with pytest.raises(SynthkitError, match=message):
        recipe_datasets(with_it_in("test"))
    with pytest.raises(SynthkitError, match=message):
        SoundscapeDataset(load_recordings(tmp_path, split="test"), recipe=recipe)


def test_a_recipe_of_recordings_alone_takes_its_classes_from_them(folder):
    (folder / "real.yaml").write_text(
        "audio: {sample_rate: 8000, duration: 2}\n"
        "augment: {copies: 1, steps: [{time_stretch: {factor: 0.8}}]}\n"
        "recordings:\n"
        "  field: {audio: field.wav, labels: field.txt}\n"
        "  tagged: {audio: short.wav, labels: tags.csv, supervision: weak}\n"
    )
    pairs = recipe_datasets(sk.load_recipe(folder / "real.yaml"))
    batch = next(iter(endless_batches(pairs, 4)))
    assert batch["source"].tolist() == [0, 0, 1, 1]
    assert batch["weak"][2:].tolist() == [[1, 0], [1, 0]]
    assert not batch["strong_known"][2:].any()
    changed = [bool(pairs[0][0].clip(0, epoch).steps) for epoch in range(60)]
    assert 20 < sum(changed) < 40


def test_unreviewed_spans_follow_a_stretch(folder):
    masked = load_recordings(folder / "field.wav", folder / "field.txt", unreviewed_labels=["low"])
    data = SoundscapeDataset(masked, duration=2.4, transform=TimeStretch(factor=1.25), fresh=False)
    items = [data[index] for index in range(3)]  # the whole windows
    heard = torch.stack([levels(item)[:, 1] > 0.1 for item in items])
    known = torch.stack([item["strong_known"] for item in items])
    assert heard.sum() > 50
    assert (heard == known).sum() <= 6  # a frame at each edge


def test_a_file_that_goes_missing_is_named_from_a_worker(folder, tmp_path):
    data = SoundscapeDataset(load_recordings(shutil.copy(folder / "field.wav", tmp_path)))
    (tmp_path / "field.wav").unlink()
    batches = iter(DataLoader(data, num_workers=1))
    with pytest.raises(SynthkitError, match=r"field\.wav: cannot be read"):
        next(batches)
    assert next(batches, None) is None


def test_own_clips_of_any_rate_give_true_targets(field):
    file = field.files[0]
    clips = [file.read(0, 3), file.read(3, 2, 16000, 2).changed(scene="wood")]
    data = SoundscapeDataset(clips, classes=list(TONES))
    assert [item["audio"].shape for item in data] == [(1, 24000), (1, 16000)]
    assert [item["scene"] for item in data] == [-1, 0]
    for item in data:
        assert item["targets"].any()
        assert_true_to_the_audio(item)


def test_changing_an_item_leaves_ones_own_clip_alone():
    clip = sk.Clip(np.ones(80), 8000)
    SoundscapeDataset([clip])[0]["audio"].zero_()
    assert clip.audio.all()


def test_own_clips_get_a_recipes_steps_once(recipe, field):
    recipe = recipe.with_overrides({"augment.steps": ["gain"]})
    made = sk.Soundscapes(recipe)
    for source in field[:1], made, Subset(made, [1]):
        data = SoundscapeDataset(source, recipe=recipe)
        assert [step.name for step in data.clip(0).steps] == ["gain"]
        assert data.clip(0, 0).steps != data.clip(0, 1).steps
    assert not SoundscapeDataset(field[:1], "test", recipe=recipe).clip(0).steps


def test_a_lazy_sequence_with_given_classes_is_not_read_in_advance():
    class Lazy:
        def __len__(self):
            return 1000

        def __getitem__(self, index):
            read.append(index)
            return sk.Clip(np.zeros(800), 8000, [sk.Event("dog", 0, 0.1)])

    read = []
    assert SoundscapeDataset(Lazy(), classes=["cat", "dog"])[7]["weak"].tolist() == [0, 1]
    assert read == [0, 7]
    assert SoundscapeDataset(Lazy()).classes == ["dog"]


def test_a_source_of_ones_own_is_given_the_epoch_in_training_only():
    class Steady(ClipSource):
        classes, sample_rate = (), 8000

        def __len__(self):
            return 2

        def clip(self, index, epoch=0):
            return sk.Clip(np.full(80, index + epoch / 4), 8000)

    assert SoundscapeDataset(Steady())[1, 2]["audio"][0, 0] == 1.5
    assert SoundscapeDataset(Steady(), "test")[1, 2]["audio"][0, 0] == 1


def test_a_recipe_may_be_a_file_and_a_source_brings_its_split(recipe, folder):
    expected = SoundscapeDataset(recipe, "test")[1]
    torch.testing.assert_close(SoundscapeDataset(folder / "recipe.yaml", "test")[1], expected)
    torch.testing.assert_close(SoundscapeDataset(sk.Soundscapes(recipe, "test"))[1, 5], expected)


def test_mistakes_are_named(recipe, folder, field):
    for source, options, message in [
        (recipe, {"hop": 0}, "hop must be"),
        (recipe, {"hop": 256}, "in seconds"),
        (recipe, {"frames": 1.5}, "frames must be"),
        (recipe, {"classes": ["low"]}, "the data has 'high'"),
        (recipe, {"split": "tset"}, "did you mean 'test'"),
        ([], {}, "one or more Clips"),
        (3, {}, "one or more Clips"),
        ([np.zeros(80)], {}, "must be a Clip"),
        (field[:1], {"classes": ["high"]}, "the data has 'low'"),
        (field[:1], {"duration": 2}, "keep their length"),
        (field, {"duration": "2"}, "number of seconds"),
        (field, {"transform": "gain"}, "the transform must be"),
        (field, {"split": "test"}, "in the split 'train', not 'test'"),
        (folder / "field.wav", {}, "load_recordings"),
    ]:
        with pytest.raises(SynthkitError, match=message):
            SoundscapeDataset(source, **options)
    with pytest.raises(SynthkitError, match="must agree on classes"):
        endless_batches([(SoundscapeDataset(recipe), 1), (SoundscapeDataset(field), 1)], 4)


def test_items_start_no_process_and_write_no_file_and_lightning_stays_out(folder):
    program = """
import os, sys, synthkit as sk
from synthkit.learn import SoundscapeDataset
data = SoundscapeDataset(sk.load_recipe("recipe.yaml"))
list(data)
data.set_epoch(1)
def watch(event, details):
    writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
    if writes or event.startswith(("subprocess", "tempfile", "os.fork", "os.posix_spawn", "os.system")):
        print(event, details)
sys.addaudithook(watch)
print(len(list(data)), "lightning" in sys.modules)
os._exit(sys.stdout.flush() or 0)
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=folder, capture_output=True, text=True)
    assert done.stdout == "8 False\n", done.stderr


def test_without_torch_the_error_names_the_extra():
    program = "import sys; sys.modules['torch'] = None; import synthkit.datasets.targets, synthkit.learn"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "the `train` extra, and torch is not installed. Run: pip install" in done.stderr.splitlines()[-1]
