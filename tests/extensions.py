"""An outside package, installed for one test, and programs that run with it."""

import os
import subprocess
import sys
from textwrap import dedent


def run_with_package(folder, source, entry_points, *arguments):
    """Install `source` as the module `outside`, and run Python in `folder`. Returns what it printed.

    `entry_points` maps each group to the entries, such as `{"synthkit.transforms": {"flip": "outside:Flip"}}`.
    """
    (info := folder / "site/outside-1.0.dist-info").mkdir(parents=True, exist_ok=True)
    (folder / "site/outside.py").write_text(dedent(source))
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: outside\nVersion: 1.0\n")
    groups = (
        f"[{group}]\n" + "".join(f"{name} = {value}\n" for name, value in entries.items())
        for group, entries in entry_points.items()
    )
    (info / "entry_points.txt").write_text("\n".join(groups))
    path = os.pathsep.join(filter(None, [str(folder / "site"), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
