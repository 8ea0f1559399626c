"""An encoder's frames line up with the labels, whatever its hop, window and padding."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import pad

from synthkit.errors import SynthkitError
from tests.learn.encoder_kit import click_time, detector, noise

RATE = 8000
FINE = {"units": 2, "blocks": [{"filters": 1}]}
"""Output frames of 20 ms."""


def framed(hop, field, padding):
    before, after = {"none": (0, 0), "both": (field // 2,) * 2, "causal": (field, 0), "end": (0, field - 1)}[
        padding
    ]

    def peaks(audio):
        frames = pad(audio, (before, after)).unfold(1, field, hop).abs() * torch.hann_window(field + 1)[1:]
        return frames.amax(2, keepdim=True)

    return peaks


def errors(model, seconds, hop):
    clicks = np.linspace(0.25, 0.75, 7) * seconds + np.arange(7) / 7 * hop
    return np.array([click_time(model, seconds, click) - click for click in clicks])


@settings(max_examples=25)
@given(
    hop=st.integers(40, 2000),
    overlap=st.floats(2, 6),
    padding=st.sampled_from(["none", "both", "causal", "end"]),
    join=st.booleans(),
)
def test_frames_of_any_length_of_audio(hop, overlap, padding, join):
    model = detector(framed(hop, round(hop * overlap), padding), FINE, sample_rate=RATE, join=join)
    assert model.config.encoder.step == hop
    frame = max(hop / RATE, 0.02)
    found = errors(model, 9.3, frame)
    assert abs(found).max() < 0.5 * frame and abs(found.mean()) < 0.2 * frame


@pytest.mark.parametrize(
    ("window", "hop", "field", "padding", "given_hop"),
    [(1, 160, 400, "both", None), (2, 1000, 4000, "none", None), (1.3, 441, 900, "none", 441 / RATE)],
)
def test_frames_of_a_fixed_window_do_not_drift_over_many_windows(window, hop, field, padding, given_hop):
    def one_length(audio):
        assert audio.shape[1] == round(window * RATE)
        return framed(hop, field, padding)(audio)

    model = detector(one_length, FINE, sample_rate=RATE, window=window, hop=given_hop)
    assert abs(errors(model, 21, model.hop)).max() < 0.7 * model.hop


@settings(max_examples=15)
@given(window=st.floats(0.05, 3), slides=st.floats(1, 12), join=st.booleans())
def test_one_vector_for_a_window_slides(window, slides, join):
    def peak(audio):
        return audio.amax(1, keepdim=True)

    model = detector(peak, FINE, sample_rate=RATE, window=window, hop=window / slides, join=join)
    frame = max(window / slides, 0.02)
    found = errors(model, 8 * window + 1, frame)
    assert abs(found).max() <= 0.55 * frame + 0.01 and abs(found.mean()) < 0.3 * frame


def test_an_encoder_that_normalises_its_input_is_measured_too():
    def scaled(audio):
        return -framed(200, 800, "causal")(audio / audio.abs().amax(1, keepdim=True)).clamp_min(1e-9).log()

    assert detector(scaled, sample_rate=RATE).config.encoder.first == pytest.approx(-400, abs=50)


@pytest.mark.parametrize(("hop", "first"), [(None, 0.25), (0.375, 0.5625)])
def test_frames_that_do_not_follow_clicks_are_centred_in_the_window(hop, first):
    def scrambled(audio):
        return (
            (audio.unflatten(1, (6, -1))[..., :4] + 1e3 * audio.cumsum(1).mean(1)[:, None, None])
            .mul(1e3)
            .sin()
        )

    assert detector(scrambled, sample_rate=RATE, window=3, hop=hop).config.encoder.first == first * RATE


@pytest.mark.parametrize("changes", [{}, {"window": 1}, {"join": True}])
@pytest.mark.parametrize("samples", [1, 159, 8001])
def test_any_length_gives_a_frame_for_each_hop_begun(changes, samples):
    model = detector(framed(100, 3000, "none"), sample_rate=RATE, **changes)
    assert model(noise(2, 1, samples)).events.shape == (2, -(-samples // model.hop_samples), 1)


@pytest.mark.parametrize(
    ("code", "changes", "cause"),
    [
        (lambda audio: audio.std(1, keepdim=True), {}, "needs a sliding window; give the `window`"),
        (
            lambda audio: audio.unfold(1, 8, 80).transpose(1, 2),
            {},
            r"\(batch, frames, width\), in that order",
        ),
        (framed(160, 400, "none"), {"hop": 0.05}, "own frames are 0.02 s apart"),
        (lambda audio: audio[0], {}, r"it must return \(batch, frames, width\)"),
        (lambda audio: (audio, None), {}, "returns tuple"),
        (lambda audio: torch.rand(1, 50, 4), {}, "different embeddings on each call"),
        (lambda audio: audio[..., None].log(), {}, "NaN"),
        (lambda audio: audio.missing, {}, r"timing.py:\d+: your encoder fails with AttributeError"),
        (framed(160, 400, "none"), {"learning_rate": 0.1}, "only a torch.nn.Module"),
        (None, {}, "needs one of"),
    ],
)
def test_a_broken_encoder_is_explained(code, changes, cause):
    with pytest.raises(SynthkitError, match=cause):
        detector(code, sample_rate=RATE, **changes)
