"""Running a causal model on audio as it comes, with all that it remembers in one row of numbers."""

import math
from collections.abc import Iterator
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from synthkit.clip import Audio
from synthkit.models.crnn import Crnn
from synthkit.models.detector import Detector
from synthkit.models.dropouts import STILL
from synthkit.models.frontends import CausalLogMel
from synthkit.models.windows import Values


def is_causal(model: Detector) -> bool:
    """Whether no part of it looks further ahead than `network.lookahead`."""
    network = model.config.network
    return bool(
        network
        and network.lookahead is not None
        and not (network.layers and network.bidirectional)
        and type(model.frontend) is CausalLogMel
        and not model.config.features.smoothing
    )


class CausalStep(nn.Module):
    """From audio of whole frames and a state to the probabilities of events and scenes, and the next state.

    The state starts as zeros. The scores are `lookahead` frames late, so the first that many belong to no frame.

    Training shows the recurrent layers only clips of one window. So two copies of their state are kept, and are
    restarted in turn every `turn` frames. The older one gives the scores, and never runs for more than a window.
    """

    def __init__(self, model: Detector) -> None:
        super().__init__()
        self.model = model
        self.frontend, self.network = cast(CausalLogMel, model.frontend), cast(Crnn, model.encoder)
        self.turn = max(round(model.config.window / model.hop / 2), 1)
        with torch.no_grad():
            self.shapes = list(self._state_shapes())
        self.sizes = [math.prod(shape) for shape in self.shapes]

    def _state_shapes(self) -> Iterator[tuple[int, ...]]:
        model, recurrent = self.model.eval(), self.network.recurrent
        audio = model.head.weight.new_zeros(1, model.config.channels, model.hop_samples)
        yield from (part.shape[1:] for part in self.frontend.initial_state(audio))
        maps = self.network.with_heights(self.frontend(audio))
        for block in self.network.blocks:
            yield *maps.shape[1:3], _padding(block)[0]
            maps = block(maps)
        if recurrent is not None:
            # The older and the younger copy; for an LSTM, the outputs and the cells.
            yield 2, 1 + isinstance(recurrent, nn.LSTM), recurrent.num_layers, recurrent.hidden_size
            yield (1,)
        yield (2 * self.network.lookahead,)

    def forward(self, audio: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        model, network, batch = self.model, self.network, audio.shape[0]
        parts = zip(state.split(self.sizes, dim=1), self.shapes, strict=True)
        before = (part.reshape(batch, *shape) if all(shape) else None for part, shape in parts)
        after: list[Tensor] = []

        def continued(values: Tensor) -> Tensor:
            """With the frames that were kept from before, and keeping as many again."""
            if (earlier := next(before)) is not None:
                values = torch.cat((earlier, values), dim=values.ndim - 1)
                after.append(values[..., -int(earlier.shape[-1]) :])
            return values

        features, *kept = self.frontend.step(audio, next(before), next(before))  # type: ignore[arg-type]
        after += kept
        maps = network.with_heights(model.standardise(features.flatten(1, 2)).reshape(features.shape))
        for block in network.blocks:
            maps = functional.pad(continued(maps), (0, 0, *_padding(block)[2:]))
            for layer in list(block.children())[1:]:
                maps = layer(maps)
        frames = network.to_frames(maps)
        if network.recurrent is not None:
            frames, *kept = self._recur(frames, next(before), next(before))  # type: ignore[arg-type]
            after += kept
        logits, classes = model.head(network.dense(frames)), len(model.config.classes)
        # A constant signal holds no event, unless there is sound within the lookahead on either side.
        rows = audio.reshape(batch, audio.shape[1], -1, model.hop_samples)
        moving = (rows.amax(dim=3) - rows.amin(dim=3) > STILL * rows.abs().amax(dim=3)).float().amax(dim=1)
        sounding = functional.max_pool1d(continued(moving)[:, None], 2 * network.lookahead + 1, stride=1)
        events = logits[..., :classes].sigmoid() * sounding.transpose(1, 2)
        return events, logits[..., 2 * classes :].softmax(dim=2), torch.cat([x.flatten(1) for x in after], 1)

    def _recur(self, frames: Tensor, memory: Tensor, age: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        recurrent = self.network.recurrent
        assert recurrent is not None
        is_lstm = isinstance(recurrent, nn.LSTM)
        # From (batch, copies, parts, layers, units) to torch's (layers, copies * batch, units) for each part.
        hidden = memory.permute(2, 3, 1, 0, 4).flatten(2, 3).contiguous()
        outputs, hidden = recurrent(frames.repeat(2, 1, 1), (hidden[0], hidden[1]) if is_lstm else hidden[0])
        hidden = torch.stack(hidden) if is_lstm else hidden[None]
        memory = hidden.reshape(*hidden.shape[:2], 2, -1, recurrent.hidden_size).permute(3, 2, 0, 1, 4)
        age = age + frames.shape[1]
        is_over = age >= self.turn
        restarted = torch.cat((memory[:, 1:], torch.zeros_like(memory[:, 1:])), dim=1)
        memory = torch.where(is_over[:, :, None, None, None], restarted, memory)
        return outputs[: frames.shape[0]], memory, torch.where(is_over, torch.zeros_like(age), age)


def _padding(block: nn.Module) -> tuple[int, ...]:
    """Frames before and after, then bands below and above."""
    return cast(nn.ZeroPad2d, next(block.children())).padding


class CausalScorer:
    """Scores one recording. The result does not depend on the pieces in which its audio comes."""

    def __init__(self, step: CausalStep) -> None:
        self._step, self._hop, self._late = step, step.model.hop_samples, step.network.lookahead
        self._state = step.model.head.weight.new_zeros(1, sum(step.sizes))
        self._frames = 0
        self._recent = self._waiting = np.empty((step.model.config.channels, 0), np.float32)

    def score(self, audio: Audio, last: bool) -> list[Values]:
        """The next frames' scores. `last` says that the recording ends with this audio."""
        hop, turn, scored = self._hop, self._step.turn, []
        reach = (self._late + 1) * hop
        self._recent = np.concatenate((self._recent, audio[:, -reach:]), axis=1)[:, -reach:]
        audio = np.concatenate((self._waiting, audio), axis=1)
        if last and (recent := self._recent.shape[1]):
            # The last frames need audio after them. A mirror image has no edge that could pass for an event.
            missing = -audio.shape[1] % hop + self._late * hop
            mirrored = np.pad(self._recent, ((0, 0), (0, missing)), "symmetric")[:, recent:]
            audio = np.concatenate((audio, mirrored), axis=1)
        while count := min(audio.shape[1] // hop, turn - self._frames % turn):
            piece, audio = torch.from_numpy(audio[None, :, : count * hop]), audio[:, count * hop :]
            with torch.inference_mode():
                *parts, self._state = self._step(piece.to(self._state.device), self._state)
            scored.append(torch.cat(parts, dim=2)[0, max(self._late - self._frames, 0) :].cpu().numpy())
            self._frames += count
        self._waiting = audio
        return scored
