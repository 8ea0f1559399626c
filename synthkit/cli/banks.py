"""The commands that get, describe and verify sound banks, and show their cache."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from synthkit.cli.options import JsonOption, print_json, print_result
from synthkit.errors import SynthkitError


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
    from synthkit.banks.fetch import fetch as fetch_bank
    from synthkit.banks.manifest import load_manifest

    bank = load_manifest(name)
    typer.echo(f"Licence: {bank.licence or 'not stated'}\nCredit: {bank.credit or 'not stated'}", err=True)
    location = fetch_bank(bank, source, progress=True)
    result = {
        "name": bank.name,
        "folder": str(location.folder),
        "table": str(location.table),
        "licence": bank.licence,
        "credit": bank.credit,
    }
    text = f"{bank.name} is in {location.folder}\nIn a recipe's bank, write: manifest: {name}"
    print_result(result, text, as_json)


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
    from synthkit.banks.manifest import describe_bank, load_manifest, save_manifest, verify_bank

    if out and not verify:
        bank = describe_bank(folder, table, licence, credit)
        save_manifest(bank, out)
        written = {"manifest": str(out), "files": len(bank.files)}
        print_result(written, f"Listed {len(bank.files)} files in {out}", as_json)
    elif verify and not out:
        differences = verify_bank(load_manifest(verify), folder, table)
        result = {"same": not differences, **asdict(differences)}
        print_result(result, str(differences) or f"{folder} matches {verify}", as_json)
        if differences:
            raise typer.Exit(1)
    else:
        raise SynthkitError("give either -o FILE, to write a manifest, or --verify MANIFEST")


_TITLES = {
    "audio": "Decoded audio",
    "rooms": "Room responses",
    "scans": "Scans of banks",
    "starter": "Starter bank",
    "compiled": "Compiled code",
}


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Empty it. Your banks and datasets stay.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show the cache's place and size. SYNTHKIT_CACHE sets the place, and SYNTHKIT_CACHE_GB the limit."""
    from synthkit.banks import cache as cache_size
    from synthkit.runtime.cache_place import cache_folder

    limit = cache_size.size_limit()
    if clear:
        cache_size.clear()
    sizes = cache_size.sizes()
    if as_json:
        print_json({"folder": str(cache_folder()), "limit": limit, "bytes": sizes})
        return
    print(f"{'Cleared' if clear else 'The cache is in'} {cache_folder()}")
    for kind, size in sizes.items():
        print(f"  {_TITLES[kind]:<14}  {size / 1e6:>10,.1f} MB")
    print(f"Decoded audio and room responses are kept to {limit / 1e9:g} GB.")
