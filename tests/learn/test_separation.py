"""Stems of one shape in training items, and DESED_task's rounding of targets."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import synthkit as sk
from synthkit.datasets import frame_targets
from synthkit.learn import SoundscapeDataset, make_loader
from tests.learn.tones import PITCHES, write_recipe

DISTRACTOR = {"bank": "tones", "labels": ["middle"], "labelled": False, "duration": 0.3}


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    changes = {"splits": {"train": 8}, "scenes.hiss.events.1": DISTRACTOR}
    return sk.load_recipe(write_recipe(tmp_path_factory.mktemp("tones")), changes)


def pitch_of(row, rate):
    return np.fft.rfftfreq(row.shape[-1], 1 / rate)[np.abs(np.fft.rfft(row[0].numpy())).argmax()]


@pytest.mark.parametrize(
    ("stems", "steps", "rows"),
    [
        ("class", [], 3),
        ("source", [], 4),
        ("source", ["mixup", "gain"], 7),
        ("class", ["clipping", "shift"], 3),
    ],
)
def test_stems_have_one_shape_and_sum_to_the_mix(recipe, stems, steps, rows):
    own = recipe.with_overrides({"augment.steps": steps})
    data, plain = SoundscapeDataset(own, stems=stems), SoundscapeDataset(own)
    (batch,) = make_loader(data, batch_size=8, num_workers=0)
    assert batch["stems"].shape == (8, rows, 1, 16000)
    torch.testing.assert_close(batch["stems"].sum(1), batch["audio"], atol=1e-6, rtol=0)
    for at, index in enumerate(batch["index"].tolist()):
        assert torch.equal(batch["audio"][at], plain[index, 0]["audio"])
        sounding = [
            (row, int(n)) for row, n in zip(batch["stems"][at][:-1], batch["stem_classes"][at], strict=False)
        ]
        found = [(row, data.classes[n] if n >= 0 else "middle") for row, n in sounding if row.any()]
        assert all(pitch_of(row, 8000) == pytest.approx(PITCHES[label], abs=10) for row, label in found)
        assert {label for _, label in found} - {"middle"} == {e.label for e in data.clip(index, 0).events}


@pytest.mark.parametrize("output", [{"stems": True}, {"stems": True, "clips_per_tar": 3}])
def test_a_stored_dataset_gives_the_stems_of_its_recipe(recipe, tmp_path, output):
    sk.generate(recipe.with_overrides({"output": output}), tmp_path, jobs=1)
    fresh = SoundscapeDataset(recipe, stems="source")
    stored, resampled = (
        SoundscapeDataset(tmp_path, stems="source", max_sources=3, sample_rate=rate) for rate in (8000, 16000)
    )
    for index in range(8):
        for key in "stems", "stem_classes":
            torch.testing.assert_close(stored[index][key], fresh[index, 0][key])
        item = resampled[index]
        torch.testing.assert_close(item["stems"].sum(0), item["audio"], atol=1e-4, rtol=0)


def test_sources_beyond_the_rows_join_the_last_and_batches_are_padded(recipe):
    own = recipe.with_overrides({"audio.duration": {"uniform": [1, 2]}, "scenes.hiss.events.0.count": 2})
    (batch,) = make_loader(SoundscapeDataset(own, stems="source", max_sources=1), batch_size=8, num_workers=0)
    assert batch["stems"].shape[1] == 2 and (batch["stem_classes"][:, 1] == -1).all()
    torch.testing.assert_close(batch["stems"].sum(1), batch["audio"], atol=1e-6, rtol=0)


def test_clips_without_stems_and_bad_arguments_are_refused(recipe, tmp_path):
    sk.generate(recipe, tmp_path, jobs=1)
    endless = recipe.with_overrides({"scenes.hiss.events.0.count": {"poisson": {"mean": 90}}})
    for source, options, cause in [
        (tmp_path, {"stems": "class"}, "output.stems=true"),
        (sk.Soundscapes(recipe), {"stems": "class"}, "no stems"),
        (endless, {"stems": "source"}, "give `max_sources`"),
        (recipe, {"stems": True}, "choose from class, source"),
        (recipe, {"rounding": "outward"}, "did you mean 'outwards'"),
    ]:
        with pytest.raises(sk.SynthkitError, match=cause):
            SoundscapeDataset(source, **options)[0]


@given(st.integers(0, 9999), st.integers(1, 10000))
def test_rounding_outwards_marks_every_frame_that_holds_a_sample_of_the_event(onset, length):
    offset = min(onset + length, 10000)
    milliseconds = np.zeros(157 * 64)
    milliseconds[onset:offset] = 1
    targets = frame_targets(
        [sk.Event("a", onset / 1000, offset / 1000)], ["a"], 10, 0.064, 156, rounding="outwards"
    )
    assert targets[:, 0].tolist() == milliseconds.reshape(-1, 64).max(axis=1)[:156].tolist()


def test_a_dataset_rounds_outwards():
    clip = sk.Clip(np.zeros(8000), 8000, [sk.Event("dog", 0.24, 0.51)])
    targets = [
        SoundscapeDataset([clip], hop=0.25, rounding=each)[0]["targets"] for each in ("centres", "outwards")
    ]
    assert [each[:, 0].tolist() for each in targets] == [[0, 1, 0, 0], [1, 1, 1, 0]]
