"""The review page in Chromium: how soon the next candidate appears, and the picture for docs/review.md.

It follows the tutorial, from one long synthetic recording with five labelled calls.
"""

import argparse
import queue
import shutil
import tempfile
from pathlib import Path
from threading import Thread

import numpy as np
import soundfile
from playwright.sync_api import sync_playwright

import synthkit as sk
from synthkit.banks.distractors import sweeps

_RATE, _SECONDS = 22050, 600
_TIMED_ANSWER = """async (key) => {
    const shown = () => document.getElementById("candidate").dataset.candidate;
    const before = shown(), began = performance.now();
    dispatchEvent(new KeyboardEvent("keydown", { key }));
    while (shown() === before && !document.getElementById("work").hidden) await new Promise(requestAnimationFrame);
    await document.querySelector("#view img").decode();
    return performance.now() - began;
}"""


def call(rng: np.random.Generator) -> np.ndarray:
    """Three falling whistles."""
    time = np.arange(round(0.17 * _RATE)) / _RATE
    hertz = rng.uniform(3900, 4500) * np.exp(-rng.uniform(2.5, 3.5) * time) + 120 * np.sin(
        2 * np.pi * 45 * time
    )
    phase = 2 * np.pi * hertz.cumsum() / _RATE
    note = (np.sin(phase) + 0.2 * np.sin(2 * phase)) * np.hanning(len(time))
    return np.tile(np.pad(note, (0, len(note) // 4)), 3)


def write_site(folder: Path) -> None:
    rng, events = np.random.default_rng(0), []
    audio = 0.004 * rng.standard_normal(_SECONDS * _RATE)
    for start in np.arange(1, _SECONDS - 6, 2.0):
        is_target = rng.random() < 0.3
        sound = call(rng) if is_target else sweeps(rng)[: 3 * _RATE // 2]
        audio[round(start * _RATE) :][: len(sound)] += sound / np.abs(sound).max() * rng.uniform(0.01, 0.08)
        events += [sk.Event("wren", start, start + len(sound) / _RATE)] * is_target
    folder.mkdir()
    soundfile.write(folder / "dawn.flac", audio, _RATE)
    (folder / "dawn.txt").write_text(sk.formats.label_lines(events[:5]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="a folder to keep the model in")
    parser.add_argument("--steps", type=int, default=60, help="of the model's training")
    parser.add_argument("--picture", type=Path, help="the PNG file to write")
    parser.add_argument("--answers", type=int, default=50)
    parser.add_argument("--pause", type=float, default=0.5, help="seconds for which each candidate is shown")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, sync_playwright() as playwright:
        folder, addresses = options.out or Path(temporary), queue.Queue[str]()
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / "model").exists():
            write_site(folder / "site")
            sk.init(folder / "site", folder / "recipe.yaml")
            sk.train(sk.load_recipe(folder / "recipe.yaml", {"train.steps": options.steps}), folder / "model")
        arguments = folder / "model", folder / "site", Path(temporary, "answers")
        (
            server := Thread(
                target=sk.review, args=arguments, kwargs={"on_ready": addresses.put}, daemon=True
            )
        ).start()
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1180, "height": 700})
        page.goto(addresses.get(timeout=600))
        page.wait_for_selector("#summary td")
        if options.picture:
            page.screenshot(path=options.picture)
        times = []
        while len(times) < options.answers and page.is_visible("#work"):
            page.wait_for_timeout(1000 * options.pause)
            times.append(page.evaluate(_TIMED_ANSWER, "ynx"[len(times) % 3]))
        page.keyboard.press("Shift+Q")
        server.join()
    print(f"From a key to the next picture, over {len(times)} answers: ", end="")
    print(
        f"median {np.median(times):.0f} ms, 95% within {np.quantile(times, 0.95):.0f} ms, longest {max(times):.0f} ms"
    )


if __name__ == "__main__":
    main()
