import hashlib

import numpy as np
import pytest

from synthkit.banks import scan as examine


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.ogg", "a.mp3"])
@pytest.mark.parametrize("channels", [1, 2])
def test_one_decoding_of_a_short_file_gives_what_pieces_give(studio, monkeypatch, name, channels):
    audio = np.stack([studio.noise(4, str(channel)) for channel in range(channels)], axis=1)
    audio[10_000:20_000] /= 100
    path = studio.write(name, np.tile(audio, (3, 1)) + 0.05, 22050)
    results = [examine.examine_file((str(path), True))]
    monkeypatch.setattr(examine, "_SHORT", 0)
    results.append(examine.examine_file((str(path), True)))
    for (*header, scan), _ in results:
        assert header == examine.examine_file((str(path), False))[0][:-1]
        assert scan[0] == hashlib.sha256(path.read_bytes()).hexdigest()
        assert scan[3] == pytest.approx([0.05] * channels, abs=0.003)
        del scan[1]
    assert results[0] == results[1]
