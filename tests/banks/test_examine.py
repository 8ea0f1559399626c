import hashlib
from dataclasses import astuple, replace

import numpy as np
import pytest

from synthkit.banks import scan
from synthkit.runtime.workers import Workers


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.ogg", "a.mp3"])
@pytest.mark.parametrize("channels", [1, 2])
def test_one_decoding_of_a_short_file_gives_what_pieces_give(studio, monkeypatch, name, channels):
    audio = np.stack([studio.noise(4, str(channel)) for channel in range(channels)], axis=1)
    audio[10_000:20_000] /= 100
    path = studio.write(name, np.tile(audio, (3, 1)) + 0.05, 22050)

    def probed(depth, cache):
        monkeypatch.setenv("SYNTHKIT_CACHE", str(studio.root / cache))
        return scan.probe_files([(str(path), depth)], Workers(1))[0]

    header, at_once = probed("header", "one"), probed("envelope", "one")
    monkeypatch.setattr(scan, "_SHORT", 0)
    in_pieces = probed("envelope", "two")
    for probe in (at_once, in_pieces):
        assert (probe.identity, probe.info) == (header.identity, header.info)
        assert probe.whole.checksum == hashlib.sha256(path.read_bytes()).hexdigest()
        assert probe.whole.offsets == pytest.approx([0.05] * channels, abs=0.003)
    assert astuple(replace(at_once.whole, content="")) == astuple(replace(in_pieces.whole, content=""))
