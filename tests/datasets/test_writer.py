"""The dataset on disk, read with other tools and with ours."""

import csv
import json
import pickle

import jams
import numpy as np
import pytest
import soundfile

import synthkit as sk
from synthkit.datasets import Dataset
from synthkit.errors import SynthkitError
from testkit.files import digests, stems_against_mix
from testkit.workshop import WARPED, bank, hiss, recipe, tone

RATE = 8000
PITCHES = {"low": 400, 'high, "odd" <one>': 1500, "hum": 2800}


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bank")
    sounds = bank(folder, RATE, {f"{at}": tone(hertz, 1, RATE) for at, hertz in enumerate(PITCHES.values())})
    with (folder / "t.csv").open("w", newline="") as table:
        rows = [(f"{at}/0.wav", label, f"Author {at}", "CC0") for at, label in enumerate(PITCHES)]
        csv.writer(table).writerows([("path", "label", "author", "licence"), *rows])
    targets = {"labels": list(PITCHES)[:2], "count": {"integers": [1, 4]}, "pitch": {"uniform": [-1, 1]}}
    scene = {
        "background": [{"noise": "pink"}, {"bank": "places"}],
        "events": [WARPED | targets, {"labels": ["hum"], "labelled": False}],
        "empty": 0.3,
        "room": {"rt60": 0.2},
    }
    return recipe(
        sounds | {"table": str(folder / "t.csv")},
        scene,
        rate=RATE,
        duration={"uniform": [2, 3]},
        banks={"places": bank(tmp_path_factory.mktemp("places"), RATE, {"street": hiss(4, RATE)})},
        splits={"train": 12, "test": 3, "spare": 0},
        output={"stems": True},
    )


@pytest.fixture(scope="module")
def written(settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("out") / "data"
    sk.generate(settings, folder, jobs=1)
    return folder


@pytest.fixture
def small(settings):
    return settings.with_overrides({"splits": {"train": 2}})


def table(path, delimiter="\t"):
    with path.open(newline="", encoding="utf-8") as lines:
        return list(csv.reader(lines, delimiter=delimiter))


def test_the_layout(written):
    wanted = {"dataset.json", "recipe.yaml", "CREDITS.csv"}
    for split, count in (("train", 12), ("test", 3)):
        endings = (".tsv", "_weak.tsv", "_durations.tsv", "_scenes.tsv", "_plans.jsonl")
        wanted |= {f"metadata/{split}{ending}" for ending in endings}
        for kind, suffix in (("audio", "wav"), ("annotations", "txt"), ("annotations", "jams")):
            wanted |= {f"{kind}/{split}/{split}_{index:06d}.{suffix}" for index in range(count)}
    assert {name for name in digests(written) if not name.startswith("stems/")} == wanted
    assert soundfile.info(written / "audio/test/test_000000.wav").subtype == "PCM_16"
    index = json.loads((written / "dataset.json").read_text())
    assert (index["format_version"], index["complete"]) == (2, True)
    assert index["classes"] == sorted(list(PITCHES)[:2])
    assert index["counts"] == {"train": 12, "test": 3, "spare": 0}
    assert index["bank_fingerprints"].keys() == {"sounds", "places"}
    assert ["sounds", "2/0.wav", "Author 2", "CC0", "", ""] in table(written / "CREDITS.csv", ",")


def test_the_tables_agree_with_each_other_and_with_the_audio(written):
    strong, weak, durations, scenes = (
        table(written / f"metadata/train{ending}.tsv") for ending in ("", "_weak", "_durations", "_scenes")
    )
    assert strong[0] == ["filename", "onset", "offset", "event_label"]
    assert weak[0] == ["filename", "event_labels"]
    assert {scene for _, scene in scenes[1:]} == {"place"}
    assert any(row[1:] == ["", "", ""] for row in strong)
    for (name, duration), (_, present) in zip(durations[1:], weak[1:], strict=True):
        audio, _ = soundfile.read(written / "audio/train" / name)
        assert float(duration) == pytest.approx(len(audio) / RATE, abs=1e-6)
        own = table(written / "annotations/train" / name.replace("wav", "txt"))
        assert [row[1:] for row in strong if row[0] == name] == (own or [["", "", ""]])
        assert next(csv.reader([present]), []) == sorted({label for *_, label in own})
        for onset, offset, label in own:
            part = audio[round(float(onset) * RATE) : round(float(offset) * RATE)]
            near = np.abs(np.fft.rfftfreq(len(part), 1 / RATE) / PITCHES[label] - 1) < 0.07
            power = np.abs(np.fft.rfft(part))[near] ** 2
            assert power.max() > 30 * np.median(power)


def test_jams_validates_and_lists_the_stems_in_order(written):
    for path in written.glob("annotations/train/*.jams"):
        placed, labels = jams.load(str(path), validate=True, strict=True).annotations
        assert (placed.namespace, labels.namespace) == ("scaper", "tag_open")
        assert len(labels.data) == sum(each.value.get("labelled", False) for each in placed.data)
        folder = written / "stems/train" / path.stem
        assert len(list(folder.iterdir())) == len(placed.data)
        assert (folder / "background0_pink_noise.wav").exists()
        assert (folder / "background1_street.wav").exists()
        events = [each for each in placed.data if each.value["role"] == "foreground"]
        for number, event in enumerate(events):
            (stem,) = folder.glob(f"foreground{number}_*.wav")
            audio, _ = soundfile.read(stem)
            assert np.flatnonzero(audio)[0] / RATE == pytest.approx(event.time, abs=0.001)
            hertz = PITCHES[event.value["label"]] * 2 ** (event.value["pitch_shift"] / 12)
            assert np.abs(np.fft.rfft(audio)).argmax() * RATE / len(audio) == pytest.approx(hertz, abs=5)
    assert stems_against_mix(written) <= 1


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"output.format": "flac", "audio.channels": 2},
        {"augment": {"copies": 1, "steps": [{"time_stretch": {"factor": 0.9}}]}},
    ],
    ids=["wav", "stereo flac", "augmented"],
)
def test_the_reader_gives_back_what_was_made(settings, tmp_path, changes):
    settings = settings.with_overrides(changes)
    sk.generate(settings, tmp_path, jobs=1)
    dataset, made = Dataset(tmp_path), sk.Soundscapes(settings, "train")
    stored = pickle.loads(pickle.dumps(dataset.split("train")))
    assert (len(stored), stored.classes, len(dataset.split("spare"))) == (len(made), made.classes, 0)
    for index, (read, clip) in enumerate(zip(stored, made, strict=True)):
        np.testing.assert_allclose(read.audio, clip.audio, atol=0.51 / 32768, rtol=0)
        assert (read.events, read.scene, read.gain, read.plan) == (
            clip.events,
            clip.scene,
            clip.gain,
            clip.plan,
        )
        assert stored.recordings(index) == made.recordings(index)
    np.testing.assert_array_equal(made.render(stored.plan(-1)).audio, made[-1].audio)
    assert sk.load_recipe(dataset.recipe_path) == settings


def test_the_reader_names_what_is_wrong(small, tmp_path):
    with pytest.raises(SynthkitError, match="not a synthkit dataset"):
        Dataset(tmp_path)
    sk.generate(small, tmp_path, jobs=1)
    with pytest.raises(SynthkitError, match=r"trian.*train"):
        Dataset(tmp_path).split("trian")
    plans = tmp_path / "metadata/train_plans.jsonl"
    plans.write_bytes(plans.read_bytes()[:-20])
    with pytest.raises(SynthkitError, match=r"train_plans\.jsonl:2: damaged"):
        Dataset(tmp_path).split("train")[1]


def test_the_summary_counts_what_was_lost_and_scaled(tmp_path):
    sounds = bank(tmp_path / "bank", RATE, {"gone": tone(3500, 1, RATE), "kept": tone(500, 1, RATE)})
    pools = [
        {"labels": ["gone"], "pitch": 6},
        {"labels": ["kept"], "count": {"choice": {1: 1e-9, 5: 1}}, "min_gap": 0, "loudness": 0},
    ]
    summary = sk.generate(recipe(sounds, {"events": pools}, rate=RATE, duration=3, clips=4), tmp_path / "out")
    assert (summary.clips, summary.seconds, summary.events) == (4, 12, {"gone": 0, "kept": 12})
    assert (summary.unplaced, summary.erased, summary.scaled) == (8, 4, 4)


@pytest.mark.parametrize(
    "mistake",
    [
        {"scenes.place.events.0.labels": ["lwo"]},
        {"scenes.place.events.0.onset": 5},
        {"banks.places.split": "auto"},
        {"splits": {"train": 0}},
    ],
    ids=str,
)
def test_nothing_is_written_after_a_mistake(settings, tmp_path, mistake):
    with pytest.raises(SynthkitError):
        sk.generate(settings.with_overrides(mistake), tmp_path / "out", jobs=1)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["notes.txt", "recipe.yaml", "dataset.json", "audio/train/train_000000.wav"])
@pytest.mark.parametrize("overwrite", [False, True])
def test_a_folder_of_the_users_is_refused(small, tmp_path, name, overwrite):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("{}")
    before = digests(tmp_path)
    with pytest.raises(SynthkitError):
        sk.generate(small, tmp_path, jobs=1, overwrite=overwrite)
    assert digests(tmp_path) == before


def test_a_finished_dataset_is_left_as_it_is(small, tmp_path):
    first = sk.generate(small, tmp_path, jobs=1)
    (tmp_path / "annotations/train/train_000000.txt").write_text("corrected")
    before = digests(tmp_path)
    assert (
        sk.generate(sk.load_recipe(tmp_path / "recipe.yaml"), tmp_path, jobs=1).to_data() == first.to_data()
    )
    with pytest.raises(SynthkitError, match="seed was 0, and is now 1"):
        sk.generate(small.with_overrides({"seed": 1}), tmp_path, jobs=1)
    (tmp_path / "metadata/train.tsv").unlink()
    with pytest.raises(SynthkitError, match=r"missing or damaged files .*train\.tsv"):
        sk.generate(small, tmp_path, jobs=1)
    assert digests(tmp_path).items() <= before.items()


def test_overwriting_removes_the_old_dataset_and_nothing_else(settings, small, tmp_path):
    out, fresh = tmp_path / "out", tmp_path / "fresh"
    sk.generate(settings, out, jobs=1)
    theirs = ["notes.txt", ".draft.partial", "audio/test/mine.wav", "stems/train/train_000005/edit.wav"]
    for name in theirs:
        (out / name).write_text("mine")
    other = small.with_overrides({"seed": 5, "output": {"format": "flac"}})
    sk.generate(other, out, jobs=1, overwrite=True)
    sk.generate(other, fresh, jobs=1)
    assert digests(out).items() >= digests(fresh).items()
    assert digests(out).keys() - digests(fresh).keys() == set(theirs)


@pytest.mark.parametrize("name", ["audio/train/train_000007.wav", "metadata/test.tsv"])
def test_overwriting_never_covers_a_file_of_the_users(settings, small, tmp_path, name):
    sk.generate(small, tmp_path, jobs=1)
    (tmp_path / name).write_text("mine")
    before = digests(tmp_path)
    with pytest.raises(SynthkitError, match=name):
        sk.generate(settings, tmp_path, jobs=1, overwrite=True)
    assert digests(tmp_path) == before


def test_an_interrupted_run_is_marked_and_finishes_to_the_same_bytes(
    settings, written, tmp_path, monkeypatch
):
    render = sk.Soundscapes.render

    def interrupted(clips, plan):
        if plan.index == 7:
            raise KeyboardInterrupt
        return render(clips, plan)

    with monkeypatch.context() as patch:
        patch.setattr(sk.Soundscapes, "render", interrupted)
        with pytest.raises(KeyboardInterrupt):
            sk.generate(settings, tmp_path, jobs=1)
    (tmp_path / "audio/train/.train_000007.wav.41-41.partial").touch()
    with pytest.raises(SynthkitError, match="is incomplete"):
        Dataset(tmp_path)
    sk.generate(settings, tmp_path, jobs=1)
    assert digests(tmp_path) == digests(written)
