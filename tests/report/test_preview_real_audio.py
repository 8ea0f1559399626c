"""The parts of the preview that show isolation, and real audio beside the clips."""

import numpy as np
import pytest

from synthkit.report.preview import preview
from testkit.isolation import annotated
from testkit.workshop import bank, hiss, recipe, tone
from tests.report.pages import SCRIPT, decoded, overflows

RATE = 16000
SCENE = {"background": {"noise": "white"}, "events": {"isolate": True, "snr_by": "band", "snr": 30}}


@pytest.fixture(scope="module")
def sounds(tmp_path_factory):
    """Two calls of 0.25 s in 5 s."""
    recorded = hiss(5, RATE) / 2
    for start in (RATE, 3 * RATE):
        recorded[start : start + 4000] += tone(2000, 0.25, RATE) / 3
    labels = [(SCRIPT, start, start + 4000) for start in (RATE, 3 * RATE)]
    return annotated(tmp_path_factory.mktemp("calls"), RATE, [(recorded, labels)])


def test_it_plays_what_was_kept_and_measures_both_sides(sounds, tmp_path, visit):
    page = visit(preview(recipe(sounds, SCENE, duration=2, clips=4), tmp_path, clips=1, jobs=1))
    players = page.locator(".trio").first.locator(".player")
    assert players.locator("h3").all_inner_texts() == ["Recorded", "Kept", "Removed"]
    powers = [np.abs(np.fft.rfft(decoded(players.nth(at), RATE)[3200:7200])) ** 2 for at in range(3)]
    recorded, kept, removed = (power[495:506].sum() / power.sum() for power in powers)
    assert 0.5 < recorded < 0.85 and kept > 0.95 and removed < 0.05

    def cells(table):
        return [row.locator("td").all_inner_texts() for row in page.locator(f"#{table} tbody tr").all()]

    assert [row[1:3] for row in cells("density")] == [["0.4", "10%"], ["0.5", "12%"]]
    real, synthetic = ([float(c.split()[0].replace(",", "")) for c in row[1:]] for row in cells("by-class"))
    # The real calls have a power of 0.005, and the noise has 0.0025 over 8 kHz, of which 463 Hz count.
    assert real[:3] == pytest.approx([2, 0.25, 15.4], abs=1) and real[-1] == pytest.approx(2000, abs=20)
    assert synthetic[:3] == pytest.approx([4, 0.25, 30], abs=1)
    assert page.locator("#by-class tbody th").inner_text() == SCRIPT and page.locator("script").count() == 1
    page.set_viewport_size({"width": 375, "height": 700})
    assert not overflows(page)


@pytest.mark.parametrize(("split", "is_shown"), [("train", True), ("test", False)])
def test_only_recordings_of_the_split_are_shown(sounds, tmp_path, split, is_shown):
    real = {
        "field": {"audio": sounds["path"], "labels": sounds["path"], "split": split, "rename": {SCRIPT: "a"}}
    }
    (folder := tmp_path / "bank").mkdir()
    own = bank(folder, RATE, {"a": tone(900, 0.3, RATE)})
    splits = {"train": 2, "test": 0}
    text = preview(
        recipe(own, SCENE, duration=2, recordings=real, splits=splits), tmp_path, jobs=1
    ).read_text()
    assert ('id="real"' in text) == is_shown and 'id="isolation"' not in text
