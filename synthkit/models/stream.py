"""Detection on live audio."""

import numpy as np
from numpy.typing import ArrayLike

from synthkit.clip import Audio, Event, to_samples
from synthkit.dsp.offset import recording_offsets
from synthkit.errors import SynthkitError
from synthkit.formats.audio import fitted, remove_offsets, with_channels
from synthkit.models.causal import CausalScorer, CausalStep, is_causal
from synthkit.models.detector import Detector
from synthkit.models.inference import WindowScorer, as_audio, check_model, usable_rate, why_not_located
from synthkit.plan import Seconds
from synthkit.postprocessing.live import EventTracker

_BLOCK: Seconds = 1.0
_CAUSAL_BLOCK: Seconds = 0.02
_AT_ONCE: Seconds = 30.0


class Stream:
    """Finds events in audio that comes in pieces of any size, in constant memory.

    The events are those that `detect` finds in the whole recording. A model of the `causal` preset gives them within
    a fraction of a second. Any other first waits for its window and for 6 s more. The events of a stream have no
    directions.

    Args:
        model: A model from `load_model` or `train`.
        sample_rate: The rate of the audio in Hz. By default, the model's.

    Raises:
        SynthkitError: If the model knows no events, or the rate is no whole number from 100 up.

    Example:
        >>> model = sk.models.Detector(sk.models.ModelConfig(classes=["dog"], sample_rate=8000))
        >>> stream = sk.learn.Stream(model, sample_rate=48000)
        >>> stream.push(np.zeros(4800)), stream.duration, stream.finish()
        ([], 0.1, [])
    """

    def __init__(self, model: Detector, sample_rate: int | None = None) -> None:
        check_model(model)
        if not (classes := model.config.classes):
            raise SynthkitError("a stream gives events, but this model only classifies scenes")
        self._model = model
        self._rate = model.config.sample_rate if sample_rate is None else usable_rate(sample_rate)
        self._scorer = CausalScorer(CausalStep(model)) if is_causal(model) else WindowScorer(model)
        self._tracker = EventTracker({name: model.postprocessing[name] for name in classes})
        # Audio is converted in blocks of one size, so that the sizes of the pieces change nothing.
        self._block = to_samples(_CAUSAL_BLOCK if is_causal(model) else _BLOCK, self._rate)
        self._offsets: list[float] | None = []
        self._wanted = self._block
        if isinstance(self._scorer, WindowScorer):
            # A DC offset is measured on the audio that the first window waits for. Causal features ignore it.
            wait = self._scorer.windows.first_wait * self._rate // model.config.sample_rate
            self._offsets, self._wanted = None, wait
        self._resampler = None
        if self._rate != model.config.sample_rate:
            import soxr

            self._resampler = soxr.ResampleStream(self._rate, model.config.sample_rate, model.config.channels)
        self._waiting: list[Audio] = []
        self._channels = self._pushed = self._converted = self._resampled = self._frames = 0
        self._is_finished = False

    @property
    def duration(self) -> Seconds:
        """The seconds of audio that have been pushed."""
        return self._pushed / self._rate

    @property
    def active(self) -> list[Event]:
        """The events that have begun and have not been returned yet. Their offsets and scores may still rise.

        A bounding box is not known before its end, so this is for models that use thresholds, as `causal` does.
        """
        return self._tracker.active()

    def push(self, samples: ArrayLike) -> list[Event]:
        """Take the next piece of audio.

        Args:
            samples: An array or a tensor shaped (samples,) or (channels, samples). Floats have full scale at 1.

        Returns:
            The events that have ended, with times in seconds from the start and `attributes["score"]`.

        Raises:
            SynthkitError: If the piece is no audio, holds NaN, or has other channels than the first. The stream is
                then as it was before.
        """
        self._refuse_if_finished()
        audio = as_audio(samples)
        if not audio.size:
            return []
        if self._channels not in (0, len(audio)):
            raise SynthkitError(
                f"the stream has {self._channels} channel(s), but this piece is shaped {audio.shape}; "
                "give (channels, samples)"
            )
        if cause := why_not_located(self._model.config, len(audio)):
            raise SynthkitError(f"the stream {cause}")
        if not np.isfinite(audio).all():
            raise SynthkitError(f"the piece at {self.duration:.3f} s holds NaN or infinite samples")
        self._channels, events, size = len(audio), [], to_samples(_AT_ONCE, self._rate)
        for first in range(0, audio.shape[1], size):
            # A copy, since a sound card's driver fills the same array again.
            self._waiting.append(audio[:, first : first + size].copy())
            self._pushed += self._waiting[-1].shape[1]
            if self._pushed - self._converted >= self._wanted:
                events += self._advance(last=False)
        return events

    def finish(self) -> list[Event]:
        """End the stream.

        Returns:
            The events that have not been returned yet. One that still sounds ends with the audio.
        """
        self._refuse_if_finished()
        self._is_finished = True
        return self._advance(last=True) if self._pushed else []

    def _refuse_if_finished(self) -> None:
        if self._is_finished:
            raise SynthkitError("this stream is finished; make a new Stream for further audio")

    def _advance(self, last: bool) -> list[Event]:
        scored = self._scorer.score(self._convert(last), last)
        classes = len(self._model.config.classes)
        values = np.concatenate([np.empty((0, classes)), *(part[:, :classes] for part in scored)])
        offsets = (self._frames + 1 + np.arange(len(values), dtype=np.float64)) * self._model.hop
        self._frames += len(values)
        if last:
            offsets[-1:] = self.duration
        return self._tracker.push(values, offsets, last)

    def _convert(self, last: bool) -> Audio:
        """The whole blocks that are waiting, at the model's rate and channel count."""
        config, audio = self._model.config, np.concatenate(self._waiting, axis=1)
        if self._offsets is None:
            start = audio[:, : self._wanted]
            self._offsets = recording_offsets(lambda a, b: start[:, a:b], start.shape[1], self._rate)
        count = audio.shape[1] if last else audio.shape[1] // self._block * self._block
        self._waiting, self._wanted, blocks = [audio[:, count:]], self._block, []
        self._converted += count
        for first in range(0, count, self._block):
            remove_offsets(block := audio[:, first : first + self._block], self._offsets)
            blocks.append(with_channels(block, config.channels))
        audio = np.concatenate([np.empty((config.channels, 0), np.float32), *blocks], axis=1)
        if self._resampler:
            audio = np.ascontiguousarray(
                self._resampler.resample_chunk(np.ascontiguousarray(audio.T), last).T
            )
        if last:
            audio = fitted(audio, max(to_samples(self.duration, config.sample_rate), 1) - self._resampled)
        self._resampled += audio.shape[1]
        return audio
