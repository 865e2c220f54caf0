"""`voxrecipe diff`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from voxrecipe.runner.contract.command import Command
from voxrecipe.runner.contract.console import Console, printable


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("before", type=Path, metavar="RUN", help="an output folder or a run.json")
    parser.add_argument(
        "after",
        type=Path,
        nargs="?",
        metavar="OTHER",
        help="without it, the last two runs in RUN that did something are compared",
    )
    parser.add_argument("--json", action="store_true", help="print the differences as JSON")


def run(args: Namespace, console: Console) -> int:
    from voxrecipe.runner.engine import history
    from voxrecipe.runner.engine.records import to_json
    from voxrecipe.runner.report.comparison import compare

    paths = [args.before, args.after] if args.after else history.last_two(args.before)
    differences = compare(*map(history.open_run, paths))
    if args.json:
        print(to_json(differences).decode(), end="")
    else:
        print(printable("\n".join(map(str, differences))) or "no differences")
    return 0


COMMAND = Command("Compare the parameters and metrics of two runs.", add_arguments, run)
