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
    text = f"{bank.name} is in {fetched.folder}\nTo use it, write this in a recipe's bank: manifest: {name}"
    print_result({key: str(value) for key, value in asdict(fetched).items()}, text, as_json)


def manifest(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A folder of sounds.")],
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Write the manifest to this file.")] = None,
    verify: Annotated[
        str | None,
        typer.Option(help="Compare the folder with this manifest. The exit status is 1 if they differ."),
    ] = None,
    table: Annotated[
        Path | None, typer.Option(help="The bank's table of labels, which is then also recorded or compared.")
    ] = None,
    licence: Annotated[str, typer.Option(help="The licence to record in the manifest.")] = "",
    credit: Annotated[str, typer.Option(help="The authors to record in the manifest.")] = "",
    as_json: JsonOption = False,
) -> None:
    """Write or verify a bank's manifest. It lists the files and their checksums."""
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
    clear: Annotated[
        bool, typer.Option("--clear", help="Empty the cache. Your banks and datasets are not changed.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show the location and size of the cache. Set them with SYNTHKIT_CACHE and SYNTHKIT_CACHE_GB."""
    usage = sk.cache(clear=clear)
    lines = [
        f"{'Cleared' if clear else 'The cache is in'} {usage.folder}",
        *(f"  {_TITLES[kind]:<14}  {size / 1e6:>10,.1f} MB" for kind, size in usage.bytes.items()),
        f"Decoded audio, room responses and embeddings are limited to {usage.limit / 1e9:g} GB.",
    ]
    print_result(usage, "\n".join(lines), as_json)
