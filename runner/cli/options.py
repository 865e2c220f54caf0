"""Options that several commands share."""

from argparse import ArgumentParser
from pathlib import Path

from voxrecipe.runner.store.layout import OutFolder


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


def out_folder(run: Path) -> OutFolder:
    """`run` is an output folder, or its recipe."""
    from voxrecipe.runner.recipe.plan import load_plan

    return OutFolder(load_plan(run, look_around=False).out if run.is_file() else run)
