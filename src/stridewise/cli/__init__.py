"""The `stridewise` command."""

from stridewise.cli.entry import main

__all__ = ["main"]
