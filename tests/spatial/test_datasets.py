"""Spatial datasets on disk: stems, workers, replay, audit and pages."""

import re
import shutil

import numpy as np
import pytest
import soundfile

import synthkit as sk
from synthkit.datasets.audit.directions import false_directions
from testkit.workshop import recipe, rendered

RATE = 24000
LINE = [[0, -0.3, 0], [0, 0, 0], [0, 0.4, 0]]
POOL = {
    "count": 2,
    "duration": 0.6,
    "position": {"elevation": {"uniform": [-30, 30]}, "speed": {"choice": [0, 200]}},
}
STEPS = {"steps": ["channel_swap", {"mixup": {"weight": 0.6}}, "shift", "time_stretch"], "copies": 1}
SHOEBOX = {"shoebox": {"size": [7, 6, 3], "rt60": 0.2}}


def spatial(sounds, array="foa", room=None, clips=2, **sections):
    scene = {"background": {"noise": "pink"}, "events": POOL, "room": room, "min_angle": 20}
    return recipe(sounds, scene, rate=RATE, duration=1.5, clips=clips, array=array, **sections)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.suffix in (".wav", ".csv", ".jams", ".jsonl", ".tsv"))
    return {path.relative_to(folder): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def dataset(noises, tmp_path_factory):
    folder = tmp_path_factory.mktemp("spatial") / "data"
    sk.generate(spatial(noises, output={"stems": True}), folder, jobs=1)
    return folder


def test_workers_and_replay_give_the_same_bytes_and_stems_sum(noises, tmp_path):
    settings = spatial(noises, "tetra", SHOEBOX, clips=4, augment=STEPS, output={"stems": True})
    for jobs in (1, 2):
        sk.generate(settings, tmp_path / str(jobs), jobs=jobs)
    assert contents(tmp_path / "1") == contents(tmp_path / "2")
    for path in (tmp_path / "1/audio/train").iterdir():
        stems = [soundfile.read(each)[0] for each in (tmp_path / "1/stems/train" / path.stem).iterdir()]
        assert np.abs(sum(stems) - soundfile.read(path)[0]).max() < 1 / 32768
    stored, clips = sk.Dataset(tmp_path / "1").split("train"), sk.Soundscapes(settings)
    assert stored.plan(3) == clips.plan(3) and stored[3].array == "tetra"
    assert [event.direction for event in stored[3].events] == [event.direction for event in clips[3].events]
    sk.replay(tmp_path / "1/annotations/train/train_000003.jams", tmp_path / "again", jobs=1)
    for name in ("train_000003.wav", "train_000003.csv"):
        (again,), (first,) = ((tmp_path / each).rglob(name) for each in ("again", "1"))
        assert again.read_bytes() == first.read_bytes()


def test_mono_records_have_no_spatial_keys(noises, tmp_path):
    sk.generate(recipe(noises, {"events": {}}, duration=1, clips=1), tmp_path, jobs=1)
    for path in tmp_path.rglob("*"):
        if path.suffix in (".jams", ".jsonl", ".json", ".yaml"):
            assert not re.search(r'\b(array|direction|min_angle|azimuth)"?:', path.read_text())


@pytest.mark.parametrize(
    ("array", "room", "output"),
    [
        ("foa", {"rt60": 0.3}, {"clips_per_tar": 3}),
        ("tetra", SHOEBOX, {}),
        ("stereo", None, {}),
        (LINE, None, {"stems": True}),
    ],
)
def test_a_sound_dataset_passes_its_audit(noises, tmp_path, array, room, output):
    steps = STEPS | {"steps": STEPS["steps"][array == LINE :]}
    sk.generate(spatial(noises, array, room, augment=steps, output=output), tmp_path, jobs=1)
    audit = sk.audit(tmp_path, jobs=1)
    assert (audit.breaches, audit.passed) == ([], True) and audit.directions >= 8


def test_audit_finds_a_changed_table(dataset, tmp_path):
    table = shutil.copytree(dataset, tmp_path / "data") / "spatial/train/train_000001.csv"
    table.write_text(table.read_text().replace(",200\n", ",300\n", 1))
    (tmp_path / "data/spatial/train/train_000000.csv").unlink()
    breaches = sk.audit(tmp_path / "data", jobs=1).breaches
    assert [(each.check, each.clip) for each in breaches] == [
        ("files", "train_000000"),
        ("agreement", "train_000001"),
    ]


def test_audit_finds_exchanged_channels_without_the_banks(dataset, tmp_path):
    for path in shutil.copytree(dataset, tmp_path / "data").rglob("*.wav"):
        soundfile.write(path, soundfile.read(path)[0][:, [0, 3, 1, 2]], RATE, soundfile.info(path).subtype)
    breaches = sk.audit(tmp_path / "data", sample=0, jobs=1).breaches
    assert len(breaches) == 4 and all("its sound fits azimuth" in each.cause for each in breaches)


@pytest.mark.parametrize("array", ["foa", "tetra", "stereo", tuple(map(tuple, LINE))])
def test_a_label_that_is_25_degrees_out_is_found(noises, array):
    clip = rendered(noises, {"events": {"position": {"azimuth": 5}}}, rate=RATE, duration=0.3, array=array)[0]
    for error, found in ((0, 0), (6, 0), (25, 1)):
        label = sk.Event("a", 0, 0.3, direction=sk.Direction(5 + error, 0, 2))
        assert len(list(false_directions(clip.audio, label, array, RATE))) == found


def test_pages_and_figures_show_directions(noises, tmp_path):
    scene = {"events": {"position": {"azimuth": 150, "speed": 30, "elevation": 10}}}
    settings = recipe(noises, scene, rate=RATE, duration=2, clips=1, array="foa")
    sk.preview(settings, tmp_path, clips=1)
    page = next(tmp_path.glob("*.html")).read_text()
    assert (
        "<i>Azimuth</i> 150° to -150°" in page and "<i>Elevation</i> 10°" in page and "<li>foa</li>" in page
    )
    first, second = re.findall(r'<polyline style="--colour:[^"]+" points="([^"]+)"', page)[:2]
    assert first.startswith("0.00,-150") and second.endswith("100.00,150")
    assert [text.get_text() for text in sk.Soundscapes(settings)[0].plot().axes[1].texts] == [
        " 150° to -150°"
    ]


def test_ambisonics_in_mono_keeps_the_sounds_from_behind(tmp_path):
    ahead, behind = (0.1 * np.sin(2 * np.pi * hertz * np.arange(RATE) / RATE) for hertz in (500, 1000))
    audio = np.outer([1, 0, 0, 1], ahead) + np.outer([1, 0, 0, -1], behind)
    soundfile.write(tmp_path / "room.wav", audio.T, RATE, "FLOAT")
    recordings = sk.datasets.load_recordings(tmp_path / "room.wav", array="foa")
    for clips in (
        sk.datasets.Resampled([sk.Clip(audio, RATE, array="foa")], channels=1),
        sk.datasets.RecordingWindows(recordings, 1, RATE),
    ):
        np.testing.assert_allclose(clips[0].audio, [ahead + behind], atol=1e-3)
