"""Items of a streaming Hugging Face dataset, in each of its formats."""

import datasets
import numpy as np
import pytest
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
