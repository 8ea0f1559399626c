"""A peer script's side of `peer_tools.Peer`."""

import json
import os
import sys
import warnings
from collections.abc import Callable


def serve(answer: Callable[[dict], object]) -> None:
    """Answer each line of JSON on stdin with one on stdout. Whatever the tools print goes to stderr."""
    warnings.simplefilter("ignore")
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    for line in sys.stdin:
        print(json.dumps(answer(json.loads(line))), file=answers, flush=True)
