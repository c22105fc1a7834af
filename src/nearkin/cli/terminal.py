"""What the commands share: printing, progress, the cluster, and care for the user's files."""

import contextlib
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

import click

from nearkin.cli import precompile
from nearkin.cli.options import say
from nearkin.kernels.devices import checked_device, device_name
from nearkin.kernels.numba_internals import announcing_compilation
from nearkin.search.index import RunOptions
from nearkin.support.files import is_stream
from nearkin.support.progress import Progress
from nearkin.tables.layout import ReadOptions
from nearkin.tables.parquet import files_of
from nearkin.tables.values import Conventions
from nearkin.tables.vectors import POSITIONAL_NAME

# Work that ends sooner than this shows no progress.
QUIET_SECONDS = 3.0

CONNECT_SECONDS = 10


def start_progress() -> Progress:
    """Announces any compiling from now on, and shows progress once a command has run a while."""
    context = click.get_current_context()

    def announce() -> None:
        say("Compiling for this CPU, once...", err=True)
        context.with_resource(precompile.in_another_process())

    context.with_resource(announcing_compilation(announce))
    return Progress(QUIET_SECONDS)


def reading_options(given: dict[str, Any], names: list[str]) -> tuple[ReadOptions, Conventions]:
    """How to read a file and its cells. `names` are the columns that it is expected to have."""
    if given["header_row"] and given["header"] is False:
        raise ValueError("--header-row cannot go with --no-header.")
    how = ReadOptions(
        given["header"],
        given["header_row"],
        [lines for ranges in given["skip_rows"] for lines in ranges],
        **{name: given[name] for name in ("format", "separator", "sheet", "encoding")},
        known_names=names,
        spreads_arrays=bool(names) and all(map(POSITIONAL_NAME.fullmatch, names)),
    )
    return how, Conventions(given["na"], given["decimal"], given["dates"], given["not_na"])


def listed_ks(given: dict[str, Any]) -> list[int]:
    ks = given.get("n_neighbors") or []
    return ks if isinstance(ks, list) else [ks]


def run_options(given: dict[str, Any]) -> RunOptions:
    """With --scheduler, it also connects: Dask then computes there until the command ends."""
    device = given.get("device", "cpu").casefold()
    if not given.get("scheduler"):
        return RunOptions(device=checked_device(device))
    if not importlib.util.find_spec("distributed"):
        raise ValueError("--scheduler needs Dask. In nearkin's folder, run: pip install '.[dask]'")
    from distributed import Client

    click.get_current_context().with_resource(Client(given["scheduler"], timeout=CONNECT_SECONDS))
    return RunOptions(device=device_name(device))  # It is the workers that must have the device.


def refuse_overwriting(output: str | None, *inputs: str | None) -> None:
    if output is None or output == "-" or not Path(output).is_file():
        return
    for source in (str(one.path) for one in files_of([*filter(None, inputs)])):
        with contextlib.suppress(OSError):  # Standard input need not be a file.
            known = os.fstat(sys.stdin.fileno()) if source == "-" else os.stat(source)
            if os.path.samestat(known, os.stat(output)):
                raise click.ClickException(f"{output} is an input. Give the output another name.")


def check_output(path: str, *, is_model: bool) -> None:
    """Checks a path before the work starts, so that a bad one fails at once."""
    folder = Path(path).resolve().parent
    if path == "-" or not folder.is_dir() or (is_model and is_stream(path)):
        raise ValueError(f"Cannot write {path}: it must be a file in a folder that exists.")
    if not (is_stream(path) or os.access(folder, os.W_OK)):
        raise ValueError(f"Cannot write {path}: its folder is read-only.")
