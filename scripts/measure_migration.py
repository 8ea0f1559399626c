"""How closely `replay` follows Scaper, on real recordings.

Usage: measure_migration.py FOREGROUND BACKGROUND. Both are folders of label folders.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from synthkit.banks.listing import audio_files
from synthkit.datasets.replay import replay
from synthkit.formats.audio import audio_info, read_span, write_audio
from testkit.migration import error_level, label_error, loudness_errors
from testkit.peer_tools import run_peer

CASES = {
    "plain": {},
    "16 kHz": {"scene": {"sr": 16000}},
    "reverb": {"reverb": 0.1, "fix_clipping": True},
    "pitch and stretch": {"warp": True},
}
CLIPS = 40


def copy_as_wav(bank: Path, to: Path) -> str:
    """At 44.1 kHz, mono and up to 30 s, which is Scaper's fastest input."""
    for name in audio_files(bank):
        (to / name).parent.mkdir(parents=True, exist_ok=True)
        audio = read_span(bank / name, 0, min(audio_info(bank / name).duration, 30), 44100, 1)
        write_audio((to / name).with_suffix(".wav"), audio, 44100)
    return str(to)


def peer(function: str, **keywords: object) -> float:
    return run_peer("migration_peer.py", {"only": [function, keywords]})["only"]


def accuracy(work: Path, banks: dict[str, str]) -> None:
    for name, settings in CASES.items():
        theirs, ours = work / name, work / f"{name} replayed"
        peer("compose", out=str(theirs), count=CLIPS, duration=10, **banks, **settings)
        replay(theirs, ours, jobs=1)
        labels = max(label_error(ours / file.name, file) for file in theirs.glob("*.txt"))
        waves = [error_level(ours / file.name, file) for file in theirs.glob("*.wav")]
        levels = np.abs([error for file in theirs.glob("*.jams") for error in loudness_errors(file)])
        print(
            f"{name}: labels within {1000 * labels:.4f} ms; waveform error {np.median(waves):.0f} dB, "
            f"at worst {max(waves):.0f}; loudness of {len(levels)} events within {np.median(levels):.2f} dB, "
            f"at worst {levels.max():.2f}, {np.sum(levels > 0.5)} over 0.5"
        )


def main() -> None:
    foreground, background = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        banks = {"foreground": foreground, "background": background}
        banks = {role: copy_as_wav(Path(bank), work / role) for role, bank in banks.items()}
        accuracy(work, banks)


if __name__ == "__main__":
    main()
