"""`voxrecipe status`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from voxrecipe.runner.cli import options
from voxrecipe.runner.contract.command import Command
from voxrecipe.runner.contract.console import Console, printable


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="an output folder, or its recipe")


def run(args: Namespace, console: Console) -> int:
    from voxrecipe.runner.report.status import status_lines

    print(printable("\n".join(status_lines(options.out_folder(args.run)))))
    return 0


COMMAND = Command("Show how far a run has come, and the time left.", add_arguments, run)
