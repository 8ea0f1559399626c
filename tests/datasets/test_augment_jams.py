"""Audio with a JAMS file, as muda takes it."""

import jams
import numpy as np
import pytest
import soundfile

import synthkit as sk
from synthkit.datasets.augment_files import augment_files
from testkit.peer_tools import run_peer
from tests.tone_recordings import RATE, write

LAYERS = {
    "beat": [(0.0, 0, 1), (1.0, 0, 2), (2.5, 0, 3)],
    "tag_open": [(0.5, 0.5, "low"), (2.0, 0.75, "high")],
    "tempo": [(0.0, 3, 120.0)],
    "chord": [(0.0, 1, "Bb:min7"), (1.0, 1, "N"), (2.0, 1, "G/5")],
    "key_mode": [(0.0, 3, "C:major")],
    "chord_roman": [(0.0, 3, {"tonic": "D", "chord": "iv"})],
    "pitch_hz": [(0.5, 0, 500.0), (2.0, 0, -2000.0)],
    "pitch_midi": [(0.5, 0, 71.0)],
    "pitch_contour": [(time, 0, {"index": 0, "frequency": 500.0, "voiced": True}) for time in (0.5, 0.6)],
}
DELAY = 0.05


def recording(folder, name="song", layers=LAYERS):
    write(folder / f"{name}.wav", 3, [("low", 0.5, 1.0), ("high", 2.0, 2.75)])
    jam = jams.JAMS(file_metadata={"duration": 3, "title": "Tones"}, sandbox={"mine": 1})
    for namespace, rows in layers.items():
        jam.annotations.append(layer := jams.Annotation(namespace, duration=3))
        for time, duration, value in rows:
            layer.append(time=time, duration=duration, value=value, confidence=0.01)
    jam.save(str(folder / f"{name}.jams"))
    return folder


def augmented(folder, out, *steps, **sections):
    augment_files(
        sk.Recipe.from_document({"augment": {"steps": list(steps)}, **sections}, "r"), folder, folder, out
    )
    return jams.load(str(out / "annotations/song.jams"))


def rows(jam, namespace):
    (layer,) = (layer for layer in jam.annotations if layer.namespace == namespace)
    return [(round(each.time, 6), round(each.duration, 6), each.value) for each in layer.data]


def first_sound(path):
    audio, rate = soundfile.read(path)
    return np.argmax(np.abs(audio) > np.abs(audio).max() / 4) / rate


@pytest.fixture(scope="module")
def by_muda(tmp_path_factory, peers_python):
    work = tmp_path_factory.mktemp("muda")
    recording(work / "in")
    response = np.r_[np.zeros(int(DELAY * RATE)), 0.9, np.random.default_rng(0).normal(0, 0.002, 400)]
    (work / "rooms").mkdir()
    soundfile.write(work / "rooms/room.wav", response, RATE)
    deformers = {
        "stretch": ["TimeStretch", {"rate": 0.8}],
        "pitch": ["PitchShift", {"n_semitones": 2}],
        "room": ["IRConvolution", {"ir_files": str(work / "rooms/room.wav")}],
    }
    files = [str(work / "in/song.wav")]
    calls = {
        name: ["deform", {"files": files, "out": str(work / name), "deformers": [deformer]}]
        for name, deformer in deformers.items()
    }
    run_peer("migration_peer.py", calls)
    return work


@pytest.mark.parametrize(
    ("case", "step"),
    [("stretch", {"time_stretch": {"factor": 1.25}}), ("pitch", {"pitch_shift": {"semitones": 2}})],
)
def test_every_annotation_changes_as_in_muda(by_muda, tmp_path, case, step):
    ours = augmented(by_muda / "in", tmp_path, step)
    theirs = jams.load(str(by_muda / case / "song.jams"), validate=False)
    assert ours.file_metadata.duration == theirs.file_metadata.duration
    assert (ours.file_metadata.title, ours.sandbox.mine) == ("Tones", 1)
    for mine, reference in zip(ours.annotations, theirs.annotations, strict=True):
        assert mine.namespace == reference.namespace
        for one, other in zip(mine.data, reference.data, strict=True):
            assert (one.time, one.duration) == pytest.approx((other.time, other.duration), abs=1e-3)
            assert one.value == pytest.approx(other.value)
            assert one.confidence == other.confidence


def test_muda_delays_sound_and_labels_in_a_room_and_we_delay_neither(by_muda, tmp_path):
    banks = {"rooms": {"path": by_muda / "rooms"}}
    ours = augmented(by_muda / "in", tmp_path, {"reverb": {"bank": "rooms"}}, banks=banks)
    theirs = jams.load(str(by_muda / "room/song.jams"), validate=False)
    mine, reference = rows(ours, "tag_open"), rows(theirs, "tag_open")
    assert np.allclose([(t + DELAY, d) for t, d, _ in mine], [row[:2] for row in reference], atol=1e-3)
    assert first_sound(tmp_path / "audio/song.wav") == pytest.approx(mine[0][0], abs=1e-3)
    assert first_sound(by_muda / "room/song.wav") == pytest.approx(reference[0][0], abs=1e-3)


def test_annotations_follow_steps_that_muda_lacks(tmp_path):
    steps = [{"speed": {"factor": 0.5}}, {"shift": {"seconds": 1}}, {"crop": {"start": 0, "duration": 4}}]
    jam = augmented(recording(tmp_path / "in"), tmp_path / "out", *steps)
    assert rows(jam, "beat") == [(0, 0, 3), (1, 0, 1), (3, 0, 2)]
    assert rows(jam, "tag_open") == [(0, 0.5, "high"), (2, 1, "low")]
    assert rows(jam, "chord") == [(0, 1, "G/5"), (1, 2, "Bb:min7"), (3, 1, "N")]
    assert rows(jam, "tempo") == [(0, 1, 60), (1, 3, 60)]
    assert rows(jam, "pitch_midi") == [(2, 0, 59)]


def test_an_erased_event_goes_and_a_partners_comes(tmp_path):
    recording(tmp_path / "in", layers={"tag_open": LAYERS["tag_open"], "beat": LAYERS["beat"]})
    recording(tmp_path / "in", "other", {"tag_urbansound": [(0.5, 0.5, "siren")], "beat": [(0.3, 0, 1)]})
    jam = augmented(
        tmp_path / "in", tmp_path / "out", {"low_pass": {"cutoff": 800}}, {"mixup": {"weight": 0.75}}
    )
    assert [(each.value, each.confidence) for each in jam.annotations[0].data] == [
        ("low", 0.01 * 0.75),
        ("siren", 0.01 * 0.25),
    ]
    assert rows(jam, "beat") == LAYERS["beat"]
    assert jams.load(str(tmp_path / "out/annotations/other.jams")).annotations[0].namespace == "tag_open"


def test_a_file_without_events(tmp_path):
    recording(tmp_path / "in", layers={"beat": LAYERS["beat"]})
    jam = augmented(tmp_path / "in", tmp_path / "out", {"time_stretch": {"factor": 2}})
    assert [time for time, *_ in rows(jam, "beat")] == [0, 2, 5]
    assert (tmp_path / "out/annotations/song.txt").read_text() == ""


def test_an_annotation_of_a_part_keeps_to_that_part(tmp_path):
    jam = jams.load(file := str(recording(tmp_path / "in") / "song.jams"))
    jam.annotations[0].time, jam.annotations[0].duration = 0.5, 2
    jam.save(file)
    jam = augmented(tmp_path / "in", tmp_path / "out", {"time_stretch": {"factor": 2}})
    assert [(layer.time, layer.duration) for layer in jam.annotations[:2]] == [(1, 4), (0, 6)]


def test_a_value_of_the_wrong_form_is_refused_before_any_output(tmp_path):
    file = recording(tmp_path / "in") / "song.jams"
    file.write_text(file.read_text().replace("120.0", '"fast"'))
    with pytest.raises(sk.SynthkitError, match=r"song\.jams: not a valid JAMS"):
        augmented(tmp_path / "in", tmp_path / "out", "gain")
    assert not (tmp_path / "out").exists()
