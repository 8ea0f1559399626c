"""Recordings with two targets, and with a sound that a model of those has never heard."""

import queue
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

import numpy as np
import requests
import soundfile

import synthkit as sk
from tests.learn.tones import RATE, tone, write_recording

IMPOSTOR = tone("middle", 0.6)


def write_night(path, seed):
    """Gives its targets. An impostor follows each pair of them."""
    starts = np.arange(0.5, 20, 6) + np.random.default_rng(seed).uniform(0, 0.5, 4)
    events = [
        (label, at + by, at + by + 0.6) for at in starts.round(2) for label, by in (("low", 0), ("high", 2))
    ]
    audio, _ = soundfile.read(write_recording(path, 25, events, seed=seed))
    for at in starts:
        audio[round((at + 4) * RATE) :][: len(IMPOSTOR)] += IMPOSTOR
    soundfile.write(path, audio, RATE)
    return [sk.Event(*each) for each in events]


def write_season(folder):
    (folder / "labels").mkdir()
    for night in range(3):
        events = write_night(folder / f"season/night{night}.wav", night)
        (folder / f"labels/night{night}.txt").write_text(sk.formats.label_lines(events))


class Client:
    """Talks to the server whose address it is given, and to nothing else."""

    def __init__(self, address):
        parts = urlsplit(address)
        assert parts.hostname == "127.0.0.1"
        self.address, self.origin, self.query = address, f"http://{parts.netloc}", parts.query
        self.session = requests.Session()
        self.session.trust_env = False

    def request(self, path, body=None, query=None, **options):
        url = f"{self.origin}/{path}?{self.query if query is None else query}"
        return self.session.request("GET" if body is None else "POST", url, json=body, timeout=60, **options)

    def card(self):
        return self.request("state").json()["cards"][0]

    def answer(self, card, verdict, **changes):
        own = {key: card[key] for key in ("candidate", "label", "onset", "offset")}
        response = self.request("answer", own | {"verdict": verdict} | changes)
        self.request("state")  # as the page does
        return response


@contextmanager
def serving(model, audio, out, **options):
    addresses = queue.Queue()
    with ThreadPoolExecutor(1) as pool:
        served = pool.submit(sk.review, model, audio, out, on_ready=addresses.put, jobs=1, **options)
        served.add_done_callback(lambda _: addresses.put(None))
        client = Client(addresses.get() or served.result())
        client.served = served
        try:
            yield client
        finally:
            if not served.done():
                client.request("finish", {})
        served.result()
