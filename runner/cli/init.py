"""`voxrecipe init`."""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from voxrecipe.runner.cli.schema import schema_text
from voxrecipe.runner.contract.command import Command
from voxrecipe.runner.contract.console import Console, printable


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="without it, list the recipes")
    parser.add_argument("folder", nargs="?", type=Path, default=Path(), metavar="DIR")


def run(args: Namespace, console: Console) -> int:
    from voxrecipe.runner.recipe import shipped

    if args.name is None:
        for name, summary in shipped.summaries().items():
            print(f"{name:<20}{summary}")
        return 0
    recipe = shipped.copy(args.name, args.folder, schema_text(console))
    print(printable(str(recipe)))
    console.say(f"Next: voxrecipe run {shlex.quote(str(recipe))}")
    return 0


COMMAND = Command("Copy a shipped recipe, with its sample data and schema.", add_arguments, run)
