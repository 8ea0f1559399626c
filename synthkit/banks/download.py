"""One checksummed download, which carries on where a cut connection left it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any, BinaryIO

from synthkit import __version__
from synthkit.banks.inventory import checksum
from synthkit.errors import SynthkitError
from synthkit.formats.files import PARTIAL_SUFFIX

RETRY_WAITS = (1.0, 2.0, 4.0)
"""Seconds before each new attempt. An attempt that gets further starts the list again."""
TIMEOUT = 30.0
"""Seconds for which a server may be silent before the attempt is given up."""
_HEADERS = {"Accept-Encoding": "identity", "User-Agent": f"synthkit/{__version__}"}
"""Some archives, such as Zenodo, have refused the User-Agent that `requests` sends."""
_WORTH_RETRYING = {408, 416, 429, 500, 502, 503, 504}


@dataclass
class _Appender:
    """What pooch writes to."""

    file: BinaryIO
    report: Callable[[int], None]

    def start(self, response: Any, **_: object) -> None:
        # Start again if the server ignores the range or refuses it.
        if response.status_code in (HTTPStatus.OK, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE):
            self.file.seek(0)
            self.file.truncate()

    def write(self, chunk: bytes) -> None:
        self.file.write(chunk)
        self.report(self.file.tell())

    def flush(self) -> None:
        self.file.flush()


def download(url: str, expected: str, path: Path, report: Callable[[int], None] = lambda size: None) -> None:
    """Make `path` hold the file with the `expected` checksum. `report` is told the bytes held so far."""
    if path.is_file() and checksum(path, expected) == expected:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}{PARTIAL_SUFFIX}")
    with partial.open("ab") as file:
        _complete(url, _Appender(file, report))
    if (found := checksum(partial, expected)) != expected:
        partial.unlink()
        raise SynthkitError(
            f"{url}: the download has checksum {found}, not the manifest's {expected}, so it was deleted; "
            "if that happens again, the server's file has changed"
        )
    partial.replace(path)


def _complete(url: str, appender: _Appender) -> None:
    from pooch import HTTPDownloader

    waits, furthest = iter(RETRY_WAITS), appender.file.tell()
    while True:
        held = appender.file.tell()
        headers = _HEADERS | ({"Range": f"bytes={held}-"} if held else {})
        try:
            HTTPDownloader(
                chunk_size=1 << 16, headers=headers, timeout=TIMEOUT, hooks={"response": appender.start}
            )(url, appender, None)
            return
        except OSError as error:  # the errors of requests are among these
            if appender.file.tell() > furthest:
                waits, furthest = iter(RETRY_WAITS), appender.file.tell()
            status = getattr(getattr(error, "response", None), "status_code", None)
            wait = next(waits, None)
            if wait is None or (status and status not in _WORTH_RETRYING):
                raise SynthkitError(
                    f"{url}: the download failed ({error}); run the command again to carry on from here"
                ) from None
            time.sleep(wait)
