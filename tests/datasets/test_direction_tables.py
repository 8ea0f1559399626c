"""Direction tables beside the audio, checked against the intensity vector of that audio."""

import tarfile

import numpy as np
import pytest
import soundfile

import synthkit as sk
from testkit.files import digests
from testkit.workshop import bank, hiss, recipe

RATE = 8000


@pytest.fixture(scope="module")
def moving(tmp_path_factory):
    sounds = bank(tmp_path_factory.mktemp("bank"), RATE, {"a": hiss(0.6, RATE), "b": hiss(0.6, RATE, 1)})
    position = {"elevation": {"uniform": [-40, 40]}, "distance": 3, "speed": 60}
    scene = {"events": {"count": {"integers": [0, 1]}, "loudness": -30, "position": position}}
    return recipe(sounds, scene, rate=RATE, duration=1, clips=8, array="foa")


@pytest.fixture(scope="module")
def data(moving, tmp_path_factory):
    sk.generate(moving, folder := tmp_path_factory.mktemp("data"), jobs=1)
    return folder


def rows_that_fit_the_audio(audio_folder, table_folder):
    """Their number, having checked each."""
    count = 0
    for path in audio_folder.glob("*.wav"):
        audio = soundfile.read(path)[0].reshape(-1, RATE // 10, 4)
        for row in (table_folder / f"{path.stem}.csv").read_text().split():
            frame, _, _, azimuth, elevation, distance = map(int, row.split(","))
            _, y, z, x = audio[frame, :, 0] @ audio[frame]
            assert abs((np.degrees(np.arctan2(y, x)) - azimuth + 180) % 360 - 180) < 2.5
            assert abs(np.degrees(np.arctan2(z, np.hypot(x, y))) - elevation) < 1 and distance == 300
            count += 1
    return count


def test_tables_fit_the_audio_and_the_dataset_gives_its_directions_back(moving, data):
    clips, sounding = sk.Dataset(data).split("train"), 0
    for index, (stored, fresh) in enumerate(zip(clips, sk.Soundscapes(moving), strict=True)):
        assert [event.direction for event in stored.events] == [event.direction for event in fresh.events]
        rows = sorted((data / "spatial/train").iterdir())[index].read_text().split()
        assert {clips.classes[int(row.split(",")[1])] for row in rows} == {
            event.label for event in stored.events
        }
        sounding += bool(rows)
    assert 0 < sounding < 8 and clips.array == "foa"
    assert rows_that_fit_the_audio(data / "audio/train", data / "spatial/train") == 6 * sounding


def test_shards_growth_tars_and_replay_give_the_same_tables(moving, data, tmp_path):
    expected = {path.name: path.read_bytes() for path in data.glob("spatial/train/*")}
    sk.generate(moving.with_overrides({"splits.train": 3}), tmp_path / "grown", jobs=1)
    for shard in range(2):
        sk.generate(moving, tmp_path / "grown", jobs=1, shard=(shard, 2))
    assert digests(tmp_path / "grown/spatial") == digests(data / "spatial")
    sk.generate(moving.with_overrides({"output.clips_per_tar": 8}), tmp_path / "tars", jobs=1)
    with tarfile.open(next(tmp_path.glob("tars/shards/train/*"))) as tar:
        assert {
            each.name: tar.extractfile(each).read() for each in tar if each.name.endswith(".csv")
        } == expected
    sk.replay(data / "annotations/train", tmp_path / "again", jobs=1)
    assert {path.name: path.read_bytes() for path in tmp_path.glob("again/*.csv")} == expected


def test_a_lost_table_is_noticed_and_overwriting_leaves_none(moving, tmp_path):
    sk.generate(moving, tmp_path, jobs=1)
    sk.generate(moving, tmp_path, jobs=1)  # an empty table is no damage
    path = max(tmp_path.glob("spatial/train/*"), key=lambda path: path.stat().st_size)
    for content in path.read_bytes()[:20], b"":
        path.write_bytes(content)
        with pytest.raises(sk.SynthkitError, match=path.name):
            sk.generate(moving, tmp_path, jobs=1)
    sk.generate(moving.with_overrides({"audio.array": "stereo"}), tmp_path, jobs=1, overwrite=True)
    assert path.read_text().startswith("frame,class,source,azimuth,distance,onscreen\n")
    mono = moving.with_overrides({"audio.array": None, "scenes.place.events.0.position": None})
    sk.generate(mono, tmp_path, jobs=1, overwrite=True)
    assert not (tmp_path / "spatial").exists()


def test_recordings_with_tables_are_augmented_and_cut_into_windows(data, tmp_path):
    given = data / "audio/train", data / "spatial/train"
    steps = {"augment": {"steps": [{"shift": {"seconds": 0.3, "wrap": True}}]}}
    with pytest.raises(sk.SynthkitError, match=r"audio.array"):
        sk.augment(steps, *given, tmp_path, jobs=1)
    sk.augment(steps | {"audio": {"array": "foa"}}, *given, tmp_path, jobs=1)
    assert rows_that_fit_the_audio(tmp_path / "audio", tmp_path / "spatial") == rows_that_fit_the_audio(
        *given
    )

    windows = sk.learn.SoundscapeDataset(
        sk.datasets.load_recordings(*given, array="foa"), "train", duration=0.5, hop=0.1, fresh=False
    )
    cosines = []
    for index in range(len(windows)):
        audio, targets = windows[index]["audio"].reshape(4, 5, -1), windows[index]["accdoa"].sum(dim=(1, 2))
        heard = (audio[0] * audio[[3, 1, 2]]).sum(dim=2).T
        cosines += ((heard * targets).sum(dim=1) / heard.norm(dim=1))[targets.any(dim=1)].tolist()
    assert len(cosines) == rows_that_fit_the_audio(*given) and min(cosines) > np.cos(np.radians(3))
    with pytest.raises(sk.SynthkitError, match=r"has 4 channel.*its `array` has 2"):
        sk.datasets.load_recordings(*given, array="stereo")


@pytest.mark.parametrize("rename", [{}, {0: "woman", 1: "man", 2: "clap"}])
def test_the_classes_of_recordings_keep_the_order_of_their_numbers(tmp_path, rename):
    soundfile.write(tmp_path / "room.wav", np.random.default_rng(0).normal(0, 0.1, (2 * RATE, 4)), RATE)
    (tmp_path / "room.csv").write_text("".join(f"{number},{number},0,10,0,200\n" for number in range(13)))
    given = {"audio": tmp_path / "room.wav", "labels": tmp_path / "room.csv", "rename": rename}
    expected = [rename.get(number, str(number)) for number in range(13)]
    assert sk.datasets.load_recordings(**given, array="foa").classes == expected
    real = {"audio": {"sample_rate": RATE, "array": "foa"}, "recordings": {"real": given}}
    assert sk.learn.recipe_datasets(real)[0][0].classes == expected


def test_a_conversion_says_that_it_leaves_out_the_directions(data, tmp_path):
    assert "directions were left out" in " ".join(sk.convert(data, tmp_path, to="lhotse", jobs=1).notes)
