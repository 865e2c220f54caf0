"""`voxrecipe validate`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from voxrecipe.runner.cli import options
from voxrecipe.runner.contract.command import Command
from voxrecipe.runner.contract.console import Console, printable
from voxrecipe.runner.contract.errors import UsageError
from voxrecipe.runner.contract.wording import count


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("recipes", nargs="+", type=Path, metavar="RECIPE")
    options.add_set(parser)
    parser.add_argument(
        "--recipe-only",
        action="store_true",
        help="do not look for inputs or extras, which another machine may have",
    )


def run(args: Namespace, console: Console) -> int:
    from voxrecipe.runner.recipe.overrides import from_command_line
    from voxrecipe.runner.recipe.plan import load_plan

    changes, status = from_command_line(args.set), 0
    for recipe in args.recipes:
        try:
            plan = load_plan(recipe, changes, look_around=not args.recipe_only)
            print(printable(f"{recipe}: ok, {count(len(plan.steps), 'step')}"))
        except UsageError as error:
            console.say(str(error))
            status = error.exit_status
    return status


COMMAND = Command("Report every error in recipes, without running them.", add_arguments, run)
