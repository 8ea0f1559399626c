"""A recipe of tiny clips, and ways to run it as a user would and to look at what it leaves."""

import os
import subprocess
import sys
import time

from testkit.files import digests
from testkit.workshop import bank, recipe, tone

RATE = 8000
DAMAGES = ("emptied", "cut", "zeroed", "zeros in it")


def tiny_recipe(folder):
    sounds = bank(
        folder,
        RATE,
        {f"{hertz}/{at}": tone(hertz + at, 0.2, RATE) for hertz in (400, 900) for at in range(20)},
    )
    scene = {"background": {"noise": "pink"}, "events": {"count": {"integers": [0, 2]}}}
    return recipe(sounds, scene, rate=RATE, duration={"uniform": [0.4, 0.6]}, splits={"train": 40, "test": 5})


def contents(folder):
    """Every file's hash, and every folder's name."""
    return {path.relative_to(folder).as_posix(): None for path in folder.rglob("*")} | digests(folder)


def stamps(folder, pattern="audio/*/[!.]*"):
    """These change if a file is written again, even with the same bytes."""
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.glob(pattern)}


def damage(path, how, rng):
    """As a power cut or a full disk may leave a file."""
    content = path.read_bytes()
    at = int(rng.integers(len(content) or 1))
    holed = content[:at] + bytes(len(content[at : at + 4096])) + content[at + 4096 :]
    path.write_bytes(dict(zip(DAMAGES, (b"", content[:at], bytes(len(content)), holed), strict=True))[how])


def start(settings, out, *options, **popen):
    """`synthkit generate`, in a process group of its own as under a shell."""
    path = out.with_suffix(".yaml")
    if not path.exists():
        path.write_text(settings.to_yaml())
    command = [sys.executable, "-m", "synthkit", "generate", path, "-o", out, *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, start_new_session=True, env=os.environ, **pipes, **popen)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return result
