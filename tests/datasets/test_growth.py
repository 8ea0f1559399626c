"""Work and memory follow the job. Calls and bytes are counted, since times differ between machines."""

import cProfile
import pstats
import tracemalloc

import pytest
import soundfile

import synthkit as sk
from synthkit.banks.scan import Span
from synthkit.datasets.soundscapes import open_catalog
from synthkit.runtime.workers import Workers
from testkit.workshop import bank, recipe, tone
from tests.small_runs import RATE


def calls(work):
    profile = cProfile.Profile()
    profile.runcall(work)
    return pstats.Stats(profile).total_calls


def tones(folder, count):
    return bank(folder, RATE, {f"{at % 2}/{at}": tone(300 + at, 0.2, RATE) for at in range(count)})


@pytest.fixture(scope="module")
def long_clips(tmp_path_factory):
    sounds = tones(tmp_path_factory.mktemp("bank"), 4)

    def of(seconds):
        scene = {"background": {"noise": "pink"}, "events": {"count": seconds}, "max_polyphony": 2}
        return sk.Soundscapes(recipe(sounds, scene, rate=RATE, duration=seconds), "train", stems=True)

    return of


def test_placing_ten_times_the_events_is_about_ten_times_the_work(long_clips):
    short, long = long_clips(200), long_clips(2000)
    assert len(long.plan(0).events) == 2000
    assert calls(lambda: long.plan(0)) < 15 * calls(lambda: short.plan(0))


def test_no_event_has_an_array_as_long_as_the_clip(long_clips):
    clips = long_clips(300)
    clips[0]
    tracemalloc.start()
    try:
        clip = clips[0]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(clip.stems) == 301
    assert clip.audio.nbytes < peak < 8 * clip.audio.nbytes


def test_a_scanned_bank_opens_in_linear_work_and_decodes_nothing(tmp_path, monkeypatch):
    recipes = [recipe(tones(tmp_path / str(size), size), {"events": {}}, rate=RATE) for size in (60, 600)]
    for each in recipes:
        open_catalog(each, Workers(1))
    monkeypatch.delattr(soundfile, "SoundFile")
    small, large = (calls(lambda each=each: open_catalog(each, Workers(1))) for each in recipes)
    assert large < 10 * small


def test_an_excerpt_of_a_long_background_decodes_only_its_own_minutes(tmp_path, monkeypatch):
    sounds = bank(tmp_path, RATE, {"hum/0": tone(123, 600, RATE)})
    clips = sk.Soundscapes(
        recipe(sounds, {"background": {"bank": "sounds"}}, rate=RATE, duration=10), "train"
    )
    pieces, read = [], Span.read_piece
    monkeypatch.setattr(Span, "read_piece", lambda *given: pieces.append(given[1]) or read(*given))
    start = clips[0].plan.backgrounds[0].source_time
    clips[0]
    assert pieces == sorted({int(start // 60), int((start + 10) // 60)})
