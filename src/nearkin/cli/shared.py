"""What the commands share: printing, progress, and reading their table."""

import contextlib
import dataclasses
import importlib.util
import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from nearkin.jobs.dataset import Dataset
    from nearkin.tables.layout import ReadOptions
    from nearkin.tables.values import Conventions

# Work that ends sooner than this shows no progress.
QUIET_SECONDS = 3.0

CONNECT_SECONDS = 10


def say(text: str, *, err: bool = False) -> None:
    """Control characters in a user's cells must not reach the terminal."""
    shown = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    encoding = (sys.stderr if err else sys.stdout).encoding or "ascii"
    click.echo(shown.encode(encoding, "backslashreplace").decode(encoding), err=err)


class Progress:
    def __init__(self) -> None:
        from nearkin.kernels.numba_internals import announcing_compilation

        self.start = time.monotonic()
        notice = announcing_compilation(lambda: say("Compiling for this CPU, once...", err=True))
        click.get_current_context().with_resource(notice)

    def __call__(self, line: str) -> None:
        if time.monotonic() - self.start > QUIET_SECONDS:
            say(line, err=True)


def reading_options(given: dict[str, Any], names: list[str]) -> tuple["ReadOptions", "Conventions"]:
    from nearkin.tables.layout import ReadOptions
    from nearkin.tables.values import Conventions

    how = ReadOptions(given["header"], given["sheet"], given["encoding"], names)
    return how, Conventions(given["na"], given["decimal"], given["dates"])


def read_dataset(given: dict[str, Any]) -> "Dataset":
    from nearkin.jobs.dataset import ColumnOptions, prepare
    from nearkin.tables.read import read_table

    how, conventions = reading_options(given, [])
    how = dataclasses.replace(how, keeps_text=conventions.decimal == ",")
    columns = {name: given[name] for name in ("label", "group", "drop", "keep", "categorical")}
    options = ColumnOptions(**columns, conventions=conventions)
    device = device_of(given)
    if given.get("scheduler"):
        connect(given["scheduler"])
        from nearkin.jobs.spreading import prepare_in_chunks

        dataset = prepare_in_chunks(given["table"], options)
    else:
        dataset = prepare(read_table(given["table"], how), options)
    if (given.get("k") or 0) >= (rows := len(dataset.data.values)):
        raise ValueError(f"-k is {given['k']}, but each row has only {rows - 1:,} others.")
    return dataset._replace(device=device)


def device_of(given: dict[str, Any]) -> str:
    """On a cluster it is the workers that must have it."""
    from nearkin.kernels.devices import CPU, checked_device, device_name

    check = device_name if given.get("scheduler") else checked_device
    return check(given.get("device", CPU).casefold())


def connect(address: str) -> None:
    """Dask then computes on that cluster, until the command ends."""
    if not importlib.util.find_spec("distributed"):
        raise ValueError("--scheduler needs Dask. In nearkin's folder, run: pip install '.[dask]'")
    from distributed import Client

    click.get_current_context().with_resource(Client(address, timeout=CONNECT_SECONDS))


def refuse_overwriting(output: str | None, *inputs: str | None) -> None:
    if output is None or output == "-" or not Path(output).is_file():
        return
    from nearkin.tables.formats import files_of

    for source in (one for given in filter(None, inputs) for one in files_of(given) or [given]):
        with contextlib.suppress(OSError):  # Standard input need not be a file.
            known = os.fstat(sys.stdin.fileno()) if source == "-" else os.stat(source)
            if os.path.samestat(known, os.stat(output)):
                raise click.ClickException(f"{output} is an input. Choose another name with -o.")
