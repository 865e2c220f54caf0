"""The declaration of a subcommand, found through the entry point group `voxrecipe.commands`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import dataclass

from voxrecipe.runner.contract.console import Console


@dataclass(frozen=True)
class Command:
    """`--help` loads every command, so keep the declaring module light."""

    summary: str
    add_arguments: Callable[[ArgumentParser], None]
    run: Callable[[Namespace, Console], int]
    """Prints results to standard output and returns the exit status."""
