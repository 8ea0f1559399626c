"""Soft labels, unknown spans and points, through `recordings` and `augment`."""

import jams
import numpy as np
import pytest
import soundfile

import synthkit as sk
from synthkit.clip import Event
from synthkit.datasets.augment_files import augment_files
from synthkit.datasets.recordings import load_recordings
from synthkit.datasets.targets import frame_targets, known_frames, weak_targets
from synthkit.errors import SynthkitError
from synthkit.formats.labels import read_labels
from testkit.workshop import tone

SOFT = "0\t1\tdog\t0.9\n1\t2\tdog\t0.25\n0.5\t2\tcat\t0.03\n"
FEW_SHOT = "Audiofilename,Starttime,Endtime,OWL,FROG\na.wav,0.5,1,POS,UNK\na.wav,2,3,UNK,NEG\n"


@pytest.fixture
def files(tmp_path):
    def save(text, seconds=4):
        (tmp_path / "in").mkdir(exist_ok=True)
        soundfile.write(tmp_path / "in/a.wav", tone(400, seconds, 8000), 8000)
        (tmp_path / "a.txt").write_text(text)
        return tmp_path / "in", tmp_path / "a.txt"

    return save


def test_soft_labels_are_the_targets(files):
    recordings = load_recordings(*files(SOFT))
    events = recordings.files[0].read(0.5, 2).events
    np.testing.assert_allclose(
        frame_targets(events, ["dog", "cat"], 2, 0.5).T, [[0.9, 0.25, 0.25, 0], [0.03] * 3 + [0]]
    )
    np.testing.assert_allclose(weak_targets(events, ["dog", "cat"]), [0.9, 0.03])


def test_unknown_spans_are_masked_but_for_events_in_them(files):
    clip = load_recordings(*files(FEW_SHOT)).files[0].read()
    assert clip.events == [Event("OWL", 0.5, 1)]
    assert known_frames(clip, 1).tolist() == [True, True, False, True]
    assert not load_recordings(*files(FEW_SHOT), ignore=["OWL", "FROG"]).files[0].unreviewed


def test_a_point_fills_one_frame(files):
    events = load_recordings(*files("1.6\t1.6\tclick\n")).files[0].events
    assert frame_targets(events, ["click"], 4, 1)[:, 0].tolist() == [0, 1, 0, 0]


def test_only_training_masks_audio_far_from_the_labels(files):
    paths = files("1\t2\tdog\n3\t4\tdog\n", 200)
    recordings = load_recordings(*paths)
    assert (recordings.files[0].unreviewed, recordings.for_training().files[0].unreviewed) == (
        (),
        ((4, 200),),
    )
    assert not load_recordings(*paths, reviewed="all").for_training().files[0].unreviewed


def test_labels_in_a_file_that_is_not_read_do_not_make_a_recording_empty(files, tmp_path):
    audio, labels = files("1\t2\tdog\n")
    labels.rename(audio / "a.txt")
    soundfile.write(audio / "b.wav", tone(400, 1, 8000), 8000)
    (audio / "b.eaf").write_text("<ANNOTATION_DOCUMENT/>")
    with pytest.raises(SynthkitError, match=r"b\.eaf: may hold the labels of b\.wav"):
        load_recordings(audio, audio, unlisted="empty")


def stretched(audio, labels, out, **options):
    recipe = sk.Recipe.from_document({"augment": {"steps": [{"time_stretch": {"factor": 2}}]}}, "recipe")
    augment_files(recipe, audio, labels, out, jobs=1, **options)
    jams.load(str(out / "annotations/a.jams"))
    table, *others = (
        sorted((row.onset, row.offset, row.label, row.weight, row.unknown) for row in rows)
        for name in ("metadata/labels.tsv", "annotations/a.txt", "annotations/a.jams")
        for rows in read_labels(out / name).values()
    )
    assert others == [table, table]
    return table


def test_augment_keeps_weights(files, tmp_path):
    assert stretched(*files(SOFT), tmp_path / "out") == [
        (0, 2, "dog", 0.9, False),
        (1, 4, "cat", 0.03, False),
        (2, 4, "dog", 0.25, False),
    ]


def test_augment_keeps_unknown_spans(files, tmp_path):
    assert stretched(*files(FEW_SHOT), tmp_path / "out") == [
        (1, 2, "FROG", 1, True),
        (1, 2, "OWL", 1, False),
        (4, 6, "OWL", 1, True),
    ]


def test_augment_never_gives_a_recording_the_labels_of_another(files, tmp_path):
    audio, labels = files("clip,start,end,name\nb,1,2,dog\n")
    with pytest.raises(SynthkitError, match="column 'clip'"):
        stretched(audio, labels, tmp_path / "out")
    with pytest.raises(SynthkitError, match="unknown recording 'b'"):
        stretched(audio, labels, tmp_path / "out", columns={"path": "clip", "label": "name"})
