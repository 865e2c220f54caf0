"""Options that several commands share."""

from argparse import ArgumentParser
from pathlib import Path


def add_set(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="change a var, or STEP.PARAMETER (may be repeated)",
    )


def add_recipe(parser: ArgumentParser) -> None:
    parser.add_argument("recipe", type=Path, metavar="RECIPE")
    add_set(parser)
    parser.add_argument("--out", metavar="DIR", help="the output folder (default: runs/<name>)")
