"""CPU seconds that each pretrained encoder needs for a minute of audio, in clips of 10 s. See docs/encoders.md.

python scripts/time_encoders.py ['{transformers: NAME}' ...]
"""

import sys
import time

import torch

import synthkit as sk
from synthkit.models.encoders.loading import resolve
from synthkit.models.store import ModuleFile
from synthkit.recipe.document import parse_assignments

USUAL = (
    "{transformers: openai/whisper-tiny}",
    "{transformers: openai/whisper-tiny, window: 4}",
    "{transformers: facebook/wav2vec2-base-960h}",
    "{transformers: microsoft/resnet-50}",
    "{transformers: facebook/dinov2-small}",
)
SECONDS = 10


def main() -> None:
    torch.set_num_threads(1)
    features = sk.models.FeatureSettings(sample_rate=22050)
    for text in sys.argv[1:] or USUAL:
        settings = sk.load_recipe("demo", parse_assignments([f"train.encoder={text}"])).train.encoder
        code = settings.file and ModuleFile(settings.file, settings.name)
        encoder = resolve(settings, features, code)
        config = sk.models.ModelConfig(classes=["a"], sample_rate=encoder.sample_rate, encoder=encoder)
        model, audio = (
            sk.models.Detector(config, code),
            0.01 * torch.randn(1, 1, SECONDS * config.sample_rate),
        )
        with torch.inference_mode():
            model.extract_features(audio)
            began = time.process_time()
            model.extract_features(audio)
        print(f"{text}: {(time.process_time() - began) * 60 / SECONDS:.2f} s; frames of {model.hop:.3f} s")


if __name__ == "__main__":
    main()
