"""A Hugging Face stream through synthkit's transforms, with events that follow the audio.

python examples/huggingface_loop.py [--recipe demo] [--epochs 3]

It needs `datasets` and `torchcodec`. Any dataset with audio and a list of events works in place of the converted one.
"""

import argparse
import tempfile
from pathlib import Path

import torch
from datasets import load_dataset
from torch import nn
from torch.utils.data import DataLoader

import synthkit as sk
from synthkit.datasets import frame_targets

SAMPLE_RATE, HOP_SAMPLES = 16000, 512
AUGMENT = sk.augment.Compose(steps=[sk.augment.Shift(), sk.augment.Gain(db=(-6, 6))])


def item(row, classes, augment):
    samples = row["audio"].get_all_samples().data.mean(0)
    events = row["events"]
    if augment:
        samples, events = AUGMENT(samples, sample_rate=SAMPLE_RATE, events=events)
    frames = samples.unfold(0, HOP_SAMPLES, HOP_SAMPLES) * torch.hann_window(HOP_SAMPLES)
    levels = torch.fft.rfft(frames).abs().add(1e-4).log10()
    events = [sk.Event(**event) for event in events]
    targets = frame_targets(
        events, classes, len(samples) / SAMPLE_RATE, HOP_SAMPLES / SAMPLE_RATE, len(frames)
    )
    return {"features": levels - levels.median(0).values, "targets": torch.from_numpy(targets)}


def train(folder, classes, epochs):
    def loader(split):
        rows = load_dataset(str(folder), split=split, streaming=True)
        options = {"classes": classes, "augment": split == "train"}
        return DataLoader(rows.map(item, fn_kwargs=options, remove_columns=rows.column_names), batch_size=4)

    def loss_of(batch):
        return nn.functional.binary_cross_entropy_with_logits(model(batch["features"]), batch["targets"])

    torch.manual_seed(0)  # it also decides what the transforms draw
    model = nn.Linear(HOP_SAMPLES // 2 + 1, len(classes))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    training, held_out = loader("train"), list(loader("validation"))
    for epoch in range(epochs):
        for batch in training:
            optimizer.zero_grad()
            loss_of(batch).backward()
            optimizer.step()
        with torch.no_grad():
            print(f"epoch {epoch}: validation loss {sum(map(loss_of, held_out)) / len(held_out):.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipe", default="demo")
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()

    recipe = sk.load_recipe(arguments.recipe, {"audio.sample_rate": SAMPLE_RATE, "splits.test": 0})
    with tempfile.TemporaryDirectory() as work:
        data, hub = Path(work, "data"), Path(work, "hub")
        sk.generate(recipe, data, jobs=1)
        sk.convert(data, hub, to="huggingface")
        train(hub, sk.Dataset(data).classes, arguments.epochs)


if __name__ == "__main__":
    main()
