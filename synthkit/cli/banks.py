"""The commands that get, describe and verify sound banks, and show their cache."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import synthkit as sk
from synthkit.cli.options import JsonOption, print_result


def fetch(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="esc10, urbansound8k, or the path of a manifest.")
    ],
    source: Annotated[
        Path | None, typer.Option("--from", help="Use this archive or folder instead of downloading.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Download a sound bank and verify its checksums."""
    from synthkit.banks.manifest import load_manifest

    bank = load_manifest(name)
    typer.echo(f"Licence: {bank.licence or 'not stated'}\nCredit: {bank.credit or 'not stated'}", err=True)
    fetched = sk.fetch(bank, source, progress=True)
    text = f"{bank.name} is in {fetched.folder}\nIn a recipe's bank, write: manifest: {name}"
    print_result({key: str(value) for key, value in asdict(fetched).items()}, text, as_json)


def manifest(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A folder of sounds.")],
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Write a manifest to this file.")] = None,
    verify: Annotated[
        str | None, typer.Option(help="Compare the folder with this manifest; exit 1 if it differs.")
    ] = None,
    table: Annotated[Path | None, typer.Option(help="The bank's table, to record or compare too.")] = None,
    licence: Annotated[str, typer.Option(help="The licence to record.")] = "",
    credit: Annotated[str, typer.Option(help="Whom to credit.")] = "",
    as_json: JsonOption = False,
) -> None:
    """Write a bank's manifest, or verify the bank against one."""
    from synthkit.banks.manifest import WrittenManifest

    result = sk.manifest(folder, out, verify=verify, table=table, licence=licence, credit=credit)
    if isinstance(result, WrittenManifest):
        print_result(result, f"Listed {result.files} files in {out}", as_json)
    else:
        print_result(result, str(result) or f"{folder} matches {verify}", as_json)
        raise typer.Exit(0 if result.same else 1)


_TITLES = {
    "audio": "Decoded audio",
    "rooms": "Room responses",
    "scans": "Scans of banks",
    "starter": "Starter bank",
    "embeddings": "Embeddings",
    "compiled": "Compiled code",
}


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Empty it. Your banks and datasets stay.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show the cache's place and size. SYNTHKIT_CACHE sets the place, and SYNTHKIT_CACHE_GB the limit."""
    usage = sk.cache(clear=clear)
    lines = [
        f"{'Cleared' if clear else 'The cache is in'} {usage.folder}",
        *(f"  {_TITLES[kind]:<14}  {size / 1e6:>10,.1f} MB" for kind, size in usage.bytes.items()),
        f"Decoded audio, room responses and embeddings are kept to {usage.limit / 1e9:g} GB.",
    ]
    print_result(usage, "\n".join(lines), as_json)
