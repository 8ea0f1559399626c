"""Items of a streaming Hugging Face dataset, in each of its formats."""

import datasets
import numpy as np
import pytest
import soundfile
import torch

from synthkit import augment as a

SAMPLES = np.linspace(-0.5, 0.5, 4000, dtype=np.float32)
ROWS = [{"label": "dog", "onset": 0.125, "offset": 0.25}]
COLUMNS = {"label": ["dog"], "onset": [0.125], "offset": [0.25]}
SHIFT = a.Compose([a.Shift(seconds=0.125), a.Gain()])


def augmented(item):
    audio = item["audio"]
    samples, events = SHIFT(audio["array"], sample_rate=audio["sampling_rate"], events=item["events"])
    return {"audio": {**audio, "array": samples}, "events": events}


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize("form", [None, "numpy", "torch"])
@pytest.mark.parametrize("events", [ROWS, COLUMNS], ids=["rows", "columns"])
def test_a_stream_maps_a_transform(events, form, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    empty = [] if events is ROWS else {key: [] for key in events}
    items = [{"audio": {"array": SAMPLES, "sampling_rate": 8000}, "events": each} for each in (events, empty)]
    datasets.Dataset.from_list(items).to_parquet(tmp_path / "items.parquet")
    stream = datasets.IterableDataset.from_parquet(str(tmp_path / "items.parquet"), cache_dir=str(tmp_path))
    torch.manual_seed(0)
    first, second = stream.with_format(form).map(augmented)
    gains = [np.asarray(item["audio"]["array"]) / np.roll(SAMPLES, 1000) for item in (first, second)]
    assert np.ptp(gains, axis=1).max() < 1e-5 < abs(gains[0][0] - gains[1][0])
    if events is ROWS:
        assert [(e["label"], e["onset"], e["offset"]) for e in first["events"]] == [("dog", 0.25, 0.375)]
    else:
        assert [list(first["events"][key]) for key in COLUMNS] == [["dog"], [0.25], [0.375]]


def shifted_row(row):
    decoded = row["audio"].get_all_samples()
    samples, events = a.Shift(seconds=(0, 0.25))(decoded.data, decoded.sample_rate, events=row["events"])
    mono = a.Gain(db=0)(row["audio"]["array"], sample_rate=row["audio"]["sampling_rate"])
    return {"samples": samples, "mono": mono, "onset": events[0]["onset"]}


@pytest.mark.filterwarnings("ignore:.*(worker|fork|To copy construct).*")
@pytest.mark.parametrize(("form", "workers"), [(None, 2), ("torch", 0), ("numpy", 0)])
def test_a_stream_of_audio_files_is_decoded_and_augmented_in_a_loader(form, workers, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    click = np.zeros((4000, 2))
    click[1000] = 0.5, 0.25
    soundfile.write(tmp_path / "click.wav", click, 8000)
    files = {
        "audio": [{"bytes": (tmp_path / "click.wav").read_bytes(), "path": None}] * 2,
        "events": [ROWS] * 2,
    }
    for shard in range(2):
        datasets.Dataset.from_dict(files).to_parquet(tmp_path / f"{shard}.parquet")
    stream = datasets.IterableDataset.from_parquet(str(tmp_path / "*.parquet"), cache_dir=str(tmp_path))
    stream = stream.cast_column("audio", datasets.Audio(sampling_rate=16000)).with_format(form)
    shifted_row(next(iter(stream)))  # so that each worker need not import the decoder
    loader = torch.utils.data.DataLoader(
        stream.map(shifted_row, remove_columns=["audio", "events"]), batch_size=None, num_workers=workers
    )
    torch.manual_seed(0)
    rows = [*loader, *loader]
    for row in rows:
        assert (row["samples"].shape, row["mono"].shape) == ((2, 8000), (8000,))
        assert row["samples"].argmax(1).tolist() == [round(16000 * float(row["onset"]))] * 2
    assert len({float(row["onset"]) for row in rows}) == 8
    torch.manual_seed(0)
    assert [row["onset"] for row in loader] == [row["onset"] for row in rows[:4]]
