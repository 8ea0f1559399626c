import numpy as np
import pytest
import soundfile

import synthkit as sk
from synthkit.formats.labels import read_labels
from testkit.data import real_data

TABLE = "table: bank/t.csv, split: shared"
HEADER = "path,onset,offset,label,low_hz,high_hz,quality\n"


def power_at(audio, hertz, rate=8000):
    """Of a tone, in decibels."""
    audio = np.ravel(audio)
    window = np.blackman(len(audio))
    return 20 * np.log10(
        abs(np.sum(audio * window * np.exp(2j * np.pi * hertz * np.arange(len(audio)) / rate)))
    )


@pytest.fixture
def field(studio):
    """A night with a wren at 1 kHz, which an owl at 3 kHz overlaps the second time."""
    audio = studio.noise(20, level=0.003)
    for hertz, onset in ((1000, 2), (1000, 10), (3000, 10.5)):
        audio[round(onset * 8000) :][:8000] += studio.tone(hertz, 1)
    studio.write("night.wav", audio)
    studio.write(
        "t.csv",
        HEADER + "night.wav,1.5,3.2,wren,,,A\nnight.wav,10,11,wren,,,B\nnight.wav,10.5,11.5,owl,,,A\n",
    )
    return studio


def test_regions_of_a_long_file_are_read_by_seeking(studio, monkeypatch):
    hours, frames = 10, 10 * 3600 * studio.rate
    path = studio.write("long.wav", np.zeros(1))
    with path.open("r+b") as file:  # sparse, so it takes no room
        for position, number in ((4, 2 * frames + 36), (40, 2 * frames)):
            file.seek(position)
            file.write(number.to_bytes(4, "little"))
        file.seek(44 + 2 * 30_000 * studio.rate)
        file.write((studio.tone(1000, 1) * 32767).astype("<i2").tobytes())
        file.truncate(44 + 2 * frames)
    studio.write("t.csv", HEADER + "long.wav,30000,30001,wren\n")
    read, original = [], soundfile.SoundFile.read
    monkeypatch.setattr(soundfile.SoundFile, "read", lambda f, n, **k: read.append(n) or original(f, n, **k))
    clip = studio.clips(TABLE)[0]
    assert power_at(clip.audio, 1000) > power_at(clip.audio, 1100) + 40
    assert 0 < sum(read) < 0.01 * hours * 3600 * studio.rate


def test_a_region_keeps_its_extent_and_an_overlapped_one_is_skipped(field):
    clips = field.clips(TABLE)
    assert clips.catalog.banks["b"].overlapped == 2
    for clip in clips[:4]:
        assert [(each.label, round(each.offset - each.onset, 3)) for each in clip.events] == [("wren", 1.7)]
    assert "`overlaps: label` keeps them" in field.mistake(TABLE, "events: {bank: b, labels: owl}")


def test_an_overlapping_sound_is_labelled_where_it_sounds(field):
    clip = field.clips(
        f"{TABLE}, overlaps: label",
        "events: [{bank: b, where: {quality: B}}, {bank: b, labels: owl, count: 0}]",
    )[0]
    wren, owl = clip.events
    assert (owl.label, owl.onset - wren.onset, owl.offset) == (
        "owl",
        pytest.approx(0.5),
        pytest.approx(wren.offset),
    )
    start, middle = round(wren.onset * 8000), round(owl.onset * 8000)
    assert power_at(clip.audio[0, middle:][:4000], 3000) > power_at(clip.audio[0, start:middle], 3000) + 30


def test_a_box_keeps_other_frequencies_out_and_so_overlaps_nothing(field):
    field.write("t.csv", HEADER + "night.wav,10,11,wren,700,1400\nnight.wav,10.5,11.5,owl,2500,9000\n")
    owl, wren = (
        field.clips(TABLE, f"events: {{bank: b, labels: {label}, pin: start}}")[0].audio[0, :8000]
        for label in ("owl", "wren")
    )
    assert power_at(wren, 1000) > power_at(wren, 3000) + 60
    assert power_at(owl, 3000) > power_at(owl, 1000) + 60


@pytest.mark.parametrize(
    "bank", [TABLE, "annotations: bank/night.txt, split: shared", "annotations: bank/t.csv, split: time"]
)
def test_backgrounds_avoid_annotations(field, bank):
    field.write("night.txt", "1.5\t3.2\twren\n10\t11\twren\n10.5\t11.5\towl\n")
    for clip in field.clips(bank, "background: {bank: b}"):
        assert max(power_at(clip.audio, hertz) for hertz in (1000, 3000)) < 20 * np.log10(
            clip.audio.std() * 400
        )


def test_where_chooses_regions_and_recordings_but_the_rest_still_sound(field):
    field.write("day.wav", field.noise(5))
    field.write(
        "t.csv", (field.folder / "t.csv").read_text() + "day.wav,1,2,wren,,,C\nnight.wav,90,91,wren,,,C\n"
    )
    for where in ("where: {quality: A}", "where: {quality: A, label: wren}"):
        assert [source.ref.region for source in field.sources(f"{TABLE}, {where}")] == [(1.5, 3.2)]
        backgrounds = field.sources(f"{TABLE}, {where}", "background: {bank: b}")
        assert [source.ref.region for source in backgrounds] == [(0, 1.4), (3.3, 9.9), (11.6, 20)]


def test_annotations_can_be_filtered_by_label(field):
    field.write("night.txt", "1.5\t3.2\twren\n10\t11\towl\n")
    bank = "annotations: bank/night.txt, where: {label: owl}, rename: {owl: bird}"
    assert [(source.label, source.ref.region) for source in field.sources(bank)] == [("bird", (10, 11))]


def test_regions_take_their_label_from_any_column(field):
    field.write("t.csv", "path,onset,offset,call type\nnight.wav,2,3,song\ngone.wav,2,3,alarm\n")
    assert field.labels(f"{TABLE}, label_column: call type, exclude: gone.wav") == {"night.wav": "song"}


def test_decoys_are_like_regions_but_hold_no_target_and_get_no_label(field):
    decoys = field.sources(TABLE, "events: {bank: b, decoys: true}")
    assert sorted(round(decoy.duration, 3) for decoy in decoys) == [1, 1, 1.7]
    assert all(
        np.abs(each.read(each.start, round(each.duration * 8000), 8000)).max() < 0.02 for each in decoys
    )
    clip = field.clips(TABLE, "events: {bank: b, decoys: true}")[0]
    assert clip.audio.any()
    assert not clip.events


def test_regions_that_their_recording_cannot_hold_are_named_by_row(field):
    field.write(
        "t.csv", HEADER + "night.wav,19,20.00000002,a\nnight.wav,2000,3000,a\nnight.wav,2,3,a,5000,6000\n"
    )
    message = field.mistake(TABLE)
    assert "t.csv:2" not in message
    assert "t.csv:3 (night.wav, 2000 to 3000 s): runs past the end" in message
    assert "t.csv:4 (night.wav, 2 to 3 s): its frequency band lies above the 4000 Hz" in message
    assert "t.csv:3" in field.mistake(TABLE, "background: {bank: b}")


def test_a_real_raven_table(studio):
    birds = real_data("labelled/raven_birds")
    studio.write("night.wav", next(birds.glob("*.wav")).read_bytes())
    studio.write("night.Table.1.selections.txt", next(birds.glob("*.txt")).read_bytes())
    bank = "annotations: bank, split: shared, overlaps: label"
    assert "runs past the end" in studio.mistake(bank)
    assert all(source.ref.band for source in studio.sources(f"{bank}, unusable: skip"))
    assert studio.clips(f"{bank}, unusable: skip")[0].events


def test_our_own_jams_give_the_labels_and_not_the_placed_extents(studio):
    studio.write("dog/a.wav", np.pad(studio.tone(500, 0.3), 4000))
    studio.fill("car/a.wav")
    scene = "events: [{bank: b, labels: dog}, {bank: b, labels: car, labelled: false}]"
    recipe = studio.recipe(scene=scene, splits="train")
    sk.generate(recipe, studio.root / "out", jobs=1)
    path = studio.root / "out/annotations/train/train_000000.jams"
    ((event,),), ((row,),) = read_labels(path).values(), read_labels(path.with_suffix(".txt")).values()
    assert (event.onset, event.offset) == pytest.approx((row.onset, row.onset + 0.3), abs=1e-5)
