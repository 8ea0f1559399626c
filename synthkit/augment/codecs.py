"""Lossy codecs, by writing a file in memory and reading it back without the delay."""

import io
from typing import Annotated, Literal

import numpy as np

from synthkit.augment.base import Transform
from synthkit.augment.chain import Context
from synthkit.augment.erasure import without_erased_by_unknown
from synthkit.augment.filters import BandPass
from synthkit.augment.stems import with_residual
from synthkit.clip import Audio, Clip
from synthkit.distributions import Distribution, Weighted, Within, as_distribution, between, fixed
from synthkit.dsp.mix import peak, to_pcm16
from synthkit.formats.audio import fitted, resampled
from synthkit.plan import Drawn
from synthkit.settings import Weights

Format = Literal["mp3", "opus", "vorbis", "telephone", "gsm"]

_FILES = {
    "opus": ("OGG", "OPUS"),
    "vorbis": ("OGG", "VORBIS"),
    "telephone": ("WAV", "ULAW"),
    "gsm": ("WAV", "GSM610"),
}
_MP3_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
_RATES = {
    "mp3": _MP3_RATES,
    "opus": (8000, 12000, 16000, 24000, 48000),
    "vorbis": (*_MP3_RATES, 96000, 192000),
    "telephone": (8000,),
    "gsm": (8000,),
}
_MP3_DELAY = 576 + 529
"""Samples, of LAME's encoder and of any decoder. The other formats' files say how much delay to take off."""
_MP3_EFFORT = 7
"""LAME's fast setting. It is five times as fast as the one that libsndfile is fixed to."""
_TELEPHONE_BAND = {"low": 300, "high": 3400}
_PEAK = 0.7
"""Audio is coded at this level, so that a codec does the same to a quiet clip, and has room to overshoot."""
_BLOCK = 1 << 15
"""Frames. libvorbis keeps what it is given at once on the stack."""


class Codec(Transform):
    """Encode and decode with a lossy codec, without its delay. An event that the codec removes loses its label.

    Opus takes much longer than the other formats.

    Example:
        >>> tone = np.sin(2 * np.pi * 6000 * np.arange(16000) / 16000)
        >>> clip = sk.Clip(np.pad(tone, 8000), 16000, [sk.Event("beep", 0.5, 1.5)])
        >>> [len(sk.augment.Codec(format=name)(clip).events) for name in ("vorbis", "telephone")]
        [1, 0]
    """

    format: Weights[Format] = {"mp3": 1, "opus": 1, "vorbis": 1}  # noqa: RUF012
    """One format, a list or a mapping to weights. `telephone` (G.711) and `gsm` keep only the telephone's band."""
    bitrate: Annotated[Distribution, Within(6, 320)] = as_distribution({"loguniform": [16, 96]})
    """Kilobits a second for each channel, for `mp3` and `opus`. The nearest that the sample rate allows is taken."""
    quality: Annotated[Distribution, Within(0, 10)] = between(0, 5)
    """For `vorbis`, which takes no bitrate. The scale is that of `oggenc`."""

    def draw(self, rng: np.random.Generator, context: Context) -> Drawn:
        name, drawn = Weighted(self.format).pick(rng.random()), super().draw(rng, context)
        used = {"mp3": ["bitrate"], "opus": ["bitrate"], "vorbis": ["quality"]}.get(name, [])
        return {"format": name} | {key: drawn[key] for key in used}

    def _may_erase(self, drawn: Drawn) -> bool:
        return True

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        name, rate = drawn["format"], clip.sample_rate
        is_telephone = name in ("telephone", "gsm")
        if is_telephone:
            band = BandPass(low=fixed(_TELEPHONE_BAND["low"]), high=fixed(_TELEPHONE_BAND["high"]))
            clip = band.apply(clip, _TELEPHONE_BAND, context)
        if not (highest := peak(clip.audio)):
            return clip
        coded_rate = next((each for each in _RATES[name] if each >= rate), _RATES[name][-1])
        # Silence after the end, since resampling rounds the length.
        audio = fitted(clip.audio / np.float32(highest / _PEAK), clip.samples + rate // 500)
        audio = resampled(audio, rate, coded_rate)
        # Stereo is coded as a pair, and the channels of an array one by one.
        parts = [audio] if len(audio) == 2 and not is_telephone else audio[:, None]
        audio = np.concatenate([_round_trip(part, coded_rate, drawn) for part in parts])
        audio = fitted(resampled(audio, coded_rate, rate), clip.samples) * np.float32(highest / _PEAK)
        return without_erased_by_unknown(clip, with_residual(clip, audio, name), clip.events)


def _round_trip(audio: Audio, sample_rate: int, drawn: Drawn) -> Audio:
    import soundfile

    is_mp3 = drawn["format"] == "mp3"
    file = io.BytesIO((_as_mp3 if is_mp3 else _encoded)(audio, sample_rate, drawn))
    decoded: Audio = soundfile.read(file, dtype="float32", always_2d=True)[0].T
    return decoded[:, _MP3_DELAY * is_mp3 :]


def _as_mp3(audio: Audio, sample_rate: int, drawn: Drawn) -> bytes:
    import lameenc

    encoder = lameenc.Encoder()
    encoder.silence()
    encoder.set_channels(len(audio))
    encoder.set_in_sample_rate(sample_rate)
    encoder.set_out_sample_rate(sample_rate)
    encoder.set_bit_rate(round(drawn["bitrate"] * len(audio)))
    encoder.set_quality(_MP3_EFFORT)
    return bytes(encoder.encode(to_pcm16(audio).tobytes()) + encoder.flush())


def _encoded(audio: Audio, sample_rate: int, drawn: Drawn) -> bytes:
    import soundfile

    memory, (container, subtype) = io.BytesIO(), _FILES[drawn["format"]]
    # libsndfile takes a level of compression from 0 to 1, which it spreads evenly over each codec's range.
    level = None
    if "quality" in drawn:
        level = 1 - drawn["quality"] / 10
    elif "bitrate" in drawn:
        level = float(np.interp(drawn["bitrate"], (6, 256), (1, 0)))
    with soundfile.SoundFile(
        memory, "w", sample_rate, len(audio), subtype, format=container, compression_level=level
    ) as file:
        for start in range(0, audio.shape[1], _BLOCK):
            file.write(audio[:, start : start + _BLOCK].T.clip(-1, 1))
    return memory.getvalue()
