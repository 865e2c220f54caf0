"""`voxrecipe report`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from voxrecipe.runner.cli import options
from voxrecipe.runner.contract.command import Command
from voxrecipe.runner.contract.console import Console, printable


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="an output folder, or its recipe")
    parser.add_argument("--markdown", action="store_true", help="print the Markdown summary")


def run(args: Namespace, console: Console) -> int:
    from voxrecipe.runner.engine.history import open_run
    from voxrecipe.runner.report.writing import write_reports

    out = options.out_folder(args.run)
    write_reports(out, open_run(out.path))
    print(out.summary.read_text("utf-8") if args.markdown else printable(str(out.report)))
    return 0


COMMAND = Command("Rebuild a run's report.html, also while it runs.", add_arguments, run)
