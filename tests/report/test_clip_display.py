import io
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from synthkit import Clip, Event
from synthkit.report.clips import Player, Spectrogram, boxes_of, lanes_of
from tests.report.pages import AWKWARD, SCRIPT, extent, loaded_durations, position


def beep(rate=16000, seconds=2.0, channels=1):
    """2 kHz from half way to three quarters of the way."""
    time = np.arange(max(round(seconds * rate), 1)) / rate
    audio = 0.1 * np.sin(2 * np.pi * 2000 * time) * ((time >= seconds / 2) & (time < seconds * 0.75))
    return Clip(np.tile(audio, (channels, 1)), rate, [Event(SCRIPT, seconds / 2, seconds * 0.75)], AWKWARD)


@pytest.mark.parametrize(("rate", "seconds"), [(8000, 2), (16000, 100), (44100, 2)])
def test_a_tone_is_drawn_at_its_time_and_by_its_tick(rate, seconds):
    picture = Spectrogram(beep(rate, seconds).audio, rate)
    shades = np.asarray(Image.open(io.BytesIO(picture.webp(picture.peak))).convert("L"))
    rows, columns = np.nonzero(shades > 215)
    assert np.array([columns.min(), columns.max()]) / shades.shape[1] == pytest.approx([0.5, 0.75], abs=0.01)
    ticks = {text: height for height, text in picture.ticks}
    assert 1 - (rows.mean() + 0.5) / len(shades) == pytest.approx(ticks["2 kHz"], abs=0.01)


def test_no_click_falls_between_the_columns_of_a_long_clip():
    audio, at = (
        np.zeros((1, 8000 * 300), np.float32),
        np.random.default_rng(0).choice(1000, 40, replace=False),
    )
    audio[0, at * 2400 + np.random.default_rng(1).integers(2400, size=40)] = 1
    picture = Spectrogram(audio, 8000)
    assert (picture.levels[0, at] > picture.peak - 12).all()


def test_a_plot_has_the_labels_under_the_spectrogram():
    clip = beep().changed(events=[Event(AWKWARD, 0.2, 0.9), Event(AWKWARD, 0.5, 1.2), Event("dog", 1, 1.5)])
    figure = clip.plot()
    above, below = figure.axes
    assert above.get_xlim() == below.get_xlim() == (0, 2) and len(above.images) == 1
    bars = [(bar.get_x(), bar.get_x() + bar.get_width(), bar.get_center()[1]) for bar in below.patches]
    np.testing.assert_allclose(bars, [(0.2, 0.9, 0), (0.5, 1.2, 1), (1, 1.5, 2)], atol=1e-9)
    assert [label.get_text() for label in below.get_yticklabels()] == [AWKWARD[:32], "dog"]
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_weak_labels_claim_no_times():
    [lane] = lanes_of(boxes_of(beep().changed(supervision="weak")))
    assert [(mark.event.onset, mark.event.offset) for mark in lane.rows[0]] == [(0, 2)]


def test_a_long_clip_is_cut_and_says_so():
    player = Player("long", beep(seconds=4), 1.5)
    assert player.time.high == 1.5 and player.tags == ["first 1.5 s of 4"] and player.groups == {"": []}


def test_any_clip_shows_and_plays_in_a_notebook(tmp_path, visit):
    clips = [
        beep(),
        beep(11025, channels=2),
        beep(192000, channels=4),
        Clip(np.zeros(8000), 4000, unreviewed=[(0.5, 1)]),
        Clip(np.zeros(32000), 16000).changed(audio=np.full((1, 32000), np.nan, np.float32)),
        beep(seconds=1e-5),
    ]
    notebook = tmp_path / "notebook.html"
    notebook.write_text("<!doctype html><meta charset=utf-8>" + "".join(clip._repr_html_() for clip in clips))
    page = visit(notebook)
    frames = page.main_frame.child_frames
    durations = sorted(loaded_durations(frame)[0] for frame in frames)
    assert durations == pytest.approx([0.1] + [2] * 5, abs=0.01)
    first = page.frame_locator("iframe >> nth=0")
    first.locator(".mark").click()
    assert first.locator(".facts").inner_text() == f"{SCRIPT}, 1.00 to 1.50 s"
    assert first.locator(".tags li").first.inner_text() == AWKWARD
    assert all(frame.evaluate("document.documentElement.scrollHeight <= innerHeight") for frame in frames)
    assert page.evaluate("getComputedStyle(document.body).margin") == "8px"


def test_folded_lanes_open_on_the_same_axis(tmp_path, visit):
    clip = beep().changed(events=[Event(f"class {number:02}", 0.5, 1.5) for number in range(14)])
    (tmp_path / "notebook.html").write_text(clip._repr_html_())
    player = visit(tmp_path / "notebook.html").frame_locator("iframe").locator(".player")
    assert player.locator(".mark:visible").count() == 10
    player.get_by_text("4 more").click()
    assert extent(player.get_by_title("class 13, "), player) == pytest.approx((0.25, 0.75), abs=0.005)
    assert position(player) == 0


def test_showing_a_clip_needs_neither_torch_nor_pyplot():
    code = (
        "import sys, numpy; from synthkit import Clip; clip = Clip(numpy.zeros(800), 8000);"
        "assert 'synthkit.report' not in sys.modules; clip._repr_html_(); assert 'matplotlib' not in sys.modules;"
        "clip.plot(); import synthkit.report.preview; assert not {'torch', 'matplotlib.pyplot'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
