import zlib

import numpy as np
import pytest
import soundfile

import synthkit as sk
from synthkit.datasets.soundscapes import open_catalog
from synthkit.runtime.workers import Workers


class Studio:
    """A folder of made-up recordings, and recipes that use it as the bank `b`."""

    rate = 8000

    def __init__(self, folder):
        self.root, self.folder = folder, folder / "bank"

    def write(self, name, audio=None, rate=rate, **options):
        """By default, a noise that no other name has."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(audio, str | bytes):
            path.write_bytes(audio.encode() if isinstance(audio, str) else audio)
        else:
            soundfile.write(path, self.noise(0.1, name) if audio is None else audio, rate, **options)
        return path

    def fill(self, *names):
        for name in names:
            self.write(name)

    def noise(self, seconds, seed="", level=0.1):
        return np.random.default_rng(zlib.crc32(seed.encode())).normal(0, level, round(seconds * self.rate))

    def tone(self, hertz, seconds, rate=rate):
        return 0.25 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)

    def recipe(self, bank="split: shared", scene="events: {bank: b}", more="", splits="train validate test"):
        path = self.root / "recipe.yaml"
        path.write_text(
            f"audio: {{sample_rate: {self.rate}, duration: 3}}\n"
            f"splits: {{{', '.join(f'{split}: 12' for split in splits.split())}}}\n"
            f"scenes: {{s: {{{scene}}}}}\n"
            f"banks:\n  b: {{path: bank, {bank}}}\n  {more}\n"
        )
        return sk.load_recipe(path)

    def catalog(self, *settings, **named):
        return open_catalog(self.recipe(*settings, **named), Workers(1))

    def sources(self, *settings, **named):
        return [each for own in self.catalog(*settings, **named).banks["b"].sources.values() for each in own]

    def labels(self, *settings):
        return {source.ref.file: source.label for source in self.sources(*settings)}

    def clips(self, *settings, split="train", **named):
        return sk.Soundscapes(self.recipe(*settings, **named), split, stems=True, workers=Workers(1))

    def mistake(self, *settings, **named):
        with pytest.raises(sk.SynthkitError) as error:
            recipe = self.recipe(*settings, **named)
            for split in recipe.splits:
                sk.Soundscapes(recipe, split, workers=Workers(1))
        return str(error.value).replace(f"{self.root}/", "")


@pytest.fixture
def studio(tmp_path):
    return Studio(tmp_path.resolve())
