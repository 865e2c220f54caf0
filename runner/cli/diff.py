"""`voxrecipe diff`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from voxrecipe.runner.contract.command import Command
from voxrecipe.runner.contract.console import Console, printable


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "first",
        type=Path,
        metavar="RUN",
        help="an output folder or a run.json, one of its steps as RUN/STEP, "
        "or a recipe's lock file as PATH or REVISION:PATH",
    )
    parser.add_argument(
        "others",
        type=Path,
        nargs="*",
        default=[],
        metavar="OTHER",
        help="without any: the last two runs in RUN, the instances of the matrix step RUN/STEP, "
        "or the lock file at HEAD and as it is now",
    )
    parser.add_argument("--json", action="store_true", help="print the differences as JSON")


def run(args: Namespace, console: Console) -> int:
    from voxrecipe.runner.report.comparison import SideBySide, compare_paths
    from voxrecipe.runner.store.records import to_json

    differences = compare_paths([args.first, *args.others])
    if args.json:
        print(to_json(differences).decode(), end="")
    else:
        lines = differences.lines() if isinstance(differences, SideBySide) else differences
        print(printable("\n".join(map(str, lines))) or "no differences")
    return 0


COMMAND = Command(
    "Compare the parameters, inputs and metrics of runs, steps or lock files.", add_arguments, run
)
