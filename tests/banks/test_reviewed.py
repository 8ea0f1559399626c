import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from synthkit.banks.bank import free_stretches, labelled_stretch, within
from synthkit.errors import SynthkitError
from synthkit.formats.labels import Annotation
from synthkit.plan import SourceRef

BANK = "annotations: bank, split: shared"
BACKGROUNDS, DECOYS = "background: {bank: b}", "events: {bank: b, decoys: true}"


def night(studio, name, labelled, seconds=60):
    """A call every 3 s, of which some are labelled."""
    audio = studio.noise(seconds, name, level=0.003)
    for onset in range(1, seconds, 3):
        audio[onset * studio.rate :][: studio.rate // 2] += studio.tone(1000, 0.5)
    studio.write(f"{name}.wav", audio)
    if labelled is not None:
        onsets = range(1, seconds, 3)[labelled]
        studio.write(f"{name}.txt", "".join(f"{at}\t{at + 0.5}\towl\n" for at in onsets))


def holds_a_call(source):
    return np.abs(source.read(source.start, round(source.duration * 8000), 8000)).max() > 0.1


@pytest.mark.parametrize("scene", [BACKGROUNDS, DECOYS])
def test_no_negative_is_cut_over_a_call_that_nobody_labelled(studio, scene):
    partly = {"start": slice(5), "half": slice(10), "middle": slice(6, 14), "end": slice(12, None)}
    for name, labelled in (partly | {"all": slice(None), "none": None}).items():
        night(studio, name, labelled)
    sources = studio.sources(BANK, scene)
    assert {source.ref.file for source in sources} == {f"{name}.wav" for name in (*partly, "all")}
    assert not any(map(holds_a_call, sources))
    assert any(map(holds_a_call, studio.sources(f"{BANK}, reviewed: all", scene)))


@pytest.mark.parametrize(
    ("onsets", "duration", "expected"),
    [
        ([], 100, (0, 100)),
        ([4], 10, (0, 10)),
        ([4], 600, (0, 5)),
        ([500, 900, 2000], 3600, (0, 3600)),
        ([500, 505, 510], 3600, (500, 511)),
        (range(0, 20, 2), 30, (0, 19)),
    ],
)
def test_far_is_measured_by_the_recordings_own_pauses(onsets, duration, expected):
    assert labelled_stretch([Annotation("a", at, at + 1) for at in onsets], duration) == expected


@pytest.mark.parametrize(
    ("path", "text"), [("done.csv", "file,onset,offset\na.wav,0,7\na.wav,5,9\nb.wav,2,3.5"), ("done", None)]
)
def test_reviewed_spans_bound_backgrounds_and_decoys(studio, path, text):
    night(studio, "a", slice(3))
    night(studio, "b", None)
    night(studio, "c", slice(None))
    if text:
        studio.write(path, text)
    else:
        studio.write("done/a.txt", "0\t9\treviewed\n")
        studio.write("done/b.txt", "2\t3.5\n")
    bank = f"{BANK}, reviewed: bank/{path}"
    assert [(each.ref.file, each.ref.region) for each in studio.sources(bank, BACKGROUNDS)] == [
        ("a.wav", (1.6, 3.9)),
        ("a.wav", (4.6, 6.9)),
        ("a.wav", (7.6, 9)),
        ("b.wav", (2, 3.5)),
    ]
    assert [each.end <= 9 for each in studio.sources(bank, DECOYS)] == [True] * 3
    assert len(studio.sources(bank)) == 23


def test_labels_that_cannot_be_read_leave_their_recording_unreviewed(studio):
    night(studio, "a", slice(None), seconds=9)
    night(studio, "b", None, seconds=9)
    studio.write("b.wav.json", "{}")
    assert not any(map(holds_a_call, studio.sources(f"{BANK}, reviewed: all", BACKGROUNDS)))


def test_the_only_recording_takes_the_only_file_of_spans(studio):
    night(studio, "a", slice(1), seconds=9)
    studio.write("../done.txt", "0\t3.5\n")
    assert [each.ref.region for each in studio.sources(f"{BANK}, reviewed: done.txt", BACKGROUNDS)] == [
        (1.6, 3.5)
    ]


def test_a_bank_with_nothing_reviewed_says_how_to_go_on(studio):
    night(studio, "a", slice(1))
    assert "`reviewed: all`" in studio.mistake(BANK, BACKGROUNDS)
    assert "give a path, or `all`" in studio.mistake(f"{BANK}, reviewed: everything", BACKGROUNDS)


@pytest.mark.parametrize("bank", [BANK, "table: bank/t.csv, split: shared"])
def test_a_reviewed_recording_without_events_is_drawn_by_its_length(studio, bank):
    night(studio, "busy", slice(None))
    studio.write("quiet.wav", studio.noise(45))
    if bank == BANK:
        studio.write("quiet.txt", "")
    else:
        rows = "".join(f"busy.wav,{at},{at + 0.5},owl\n" for at in range(1, 60, 3))
        studio.write("t.csv", f"path,onset,offset,label\nquiet.wav\n{rows}")
    planner = studio.clips(bank, BACKGROUNDS).planner
    files = [planner.plan(index, 0).backgrounds[0].source.file for index in range(400)]
    assert files.count("quiet.wav") / 400 == pytest.approx(0.5, abs=0.07)


def test_a_plan_keeps_its_sources_when_the_bank_offers_others(studio):
    night(studio, "a", slice(5))
    night(studio, "b", None)
    scene = f"{BACKGROUNDS}, events: [{{bank: b}}, {{bank: b, decoys: true, count: 2}}]"
    before, now = studio.clips(f"{BANK}, reviewed: all", scene), studio.clips(BANK, scene)
    offered = {source.ref for own in now.catalog.banks["b"].sources.values() for source in own}
    assert {
        bool(ref.region) for n in range(12) for ref in before.plan(n).sources() if ref not in offered
    } == {
        True,
        False,
    }
    for clip in before:
        assert np.array_equal(now.render(clip.plan).audio, clip.audio)
    for ref in (SourceRef("b", "a.wav", (50, 70)), SourceRef("b", "gone.wav"), SourceRef("c", "a.wav")):
        with pytest.raises(SynthkitError, match="no longer has it"):
            now.catalog.source(ref)


spans = st.lists(st.tuples(st.integers(0, 40), st.integers(1, 9)), max_size=6).map(
    lambda pairs: [Annotation("a", start, start + length) for start, length in pairs]
)


@given(spans, spans)
def test_free_stretches_are_just_what_is_reviewed_and_not_annotated(annotations, reviewed):
    def seconds(pairs):
        return [at for start, end in pairs for at in range(50) if start < at + 0.5 < end]

    free = seconds(free_stretches(annotations, within(reviewed, 45)))
    heard, taken = (
        set(seconds((each.onset, each.offset) for each in own)) for own in (reviewed, annotations)
    )
    assert free == sorted(at for at in heard - taken if at < 45)
