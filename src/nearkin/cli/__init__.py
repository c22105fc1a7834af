"""The command line. It parses, calls the library and prints."""

from nearkin.cli.commands import main

__all__ = ["main"]
