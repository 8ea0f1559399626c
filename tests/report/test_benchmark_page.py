import numpy as np

from synthkit import load_recipe
from synthkit.experiments.benchmark import Answer, benchmark
from synthkit.metrics import FrameScores
from tests.learn.tones import write_recipe

HOSTILE = "<script>alert(1)</script>"


def test_the_page_shows_each_factor_and_keeps_names_as_text(tmp_path, visit):
    factors = {
        "snr": {"key": "scenes.*.events.*.snr", "values": [0, 10, 20]},
        HOSTILE: {"conditions": {HOSTILE: {}, "room": {"scenes.*.room.rt60": 0.3}}},
        "both": {"cross": [HOSTILE, "snr"]},
    }
    recipe = load_recipe(write_recipe(tmp_path), {"splits.test": 4, "benchmark.factors": factors})
    scores = FrameScores.regular(np.eye(2), 1, ["low", "high"])
    results = benchmark(
        recipe, tmp_path / "out", lambda clip: Answer([("low", 0, 1), (HOSTILE, 0, 1)], scores)
    )
    page = visit(tmp_path / "out/report.html", width=390)
    assert page.locator("h2").all_inner_texts() == ["snr", HOSTILE, "both", "Repeat it"]
    assert page.locator(".curves").first.locator("svg").first.locator("polyline").count() == 3
    assert {"PSDS1", "Always on"} <= set(page.locator("thead th").all_text_contents())
    assert page.locator(".whisker").count()
    first = results["factors"]["snr"]["conditions"][0]["scores"]["segment_f1"]["value"]
    assert page.locator("td").first.inner_text().startswith(f"{first:.3f}")
    assert results["bank_fingerprints"]["tones"] in page.inner_text("main")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
