"""An encoder that is the user's own function or module."""

import hashlib
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from synthkit.clip import to_samples
from synthkit.errors import SynthkitError
from synthkit.formats.python_file import Defined
from synthkit.models.encoders.backbone import Backbone, EncoderSource, OwnEncoder, as_frames


class Own(Backbone):
    """A module gets audio on its own device. A function gets it on the CPU, and may return a NumPy array."""

    def __init__(self, source: EncoderSource, code: OwnEncoder | None) -> None:
        super().__init__()
        if code is None:
            raise SynthkitError("this model has an encoder of your own; name it with --module FILE.py:NAME")
        assert source.sample_rate
        self.sample_rate = source.sample_rate
        self.window = to_samples(source.window, self.sample_rate) if source.window else None
        # Layers that the code leaves at random must be the same each time that it is run.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            found = code.load() if isinstance(code, Defined) else code
            found = found() if isinstance(found, type) else found
        # Training moves and changes a module, so the caller keeps theirs.
        self.code = deepcopy(found) if found is code and isinstance(found, nn.Module) else found
        if isinstance(self.code, nn.Module):
            digest = hashlib.sha256()
            for value in self.code.state_dict().values():
                if isinstance(value, Tensor):
                    digest.update(value.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
            self.checksum = f"sha256:{digest.hexdigest()}"

    def forward(self, audio: Tensor) -> Tensor:
        # A copy, since the code may scale its input in place.
        found = self.code((audio if isinstance(self.code, nn.Module) else audio.cpu()).clone())
        if isinstance(found, tuple | dict) or found is None:
            raise SynthkitError(
                f"your encoder returns {type(found).__name__}; it must return one tensor or array"
            )
        embeddings = found if isinstance(found, Tensor) else torch.from_numpy(np.array(found, np.float32))
        return as_frames(embeddings, len(audio), "your encoder").to(audio.device)
