"""`voxrecipe clean`."""

from argparse import ArgumentParser, Namespace

from voxrecipe.runner.cli import options
from voxrecipe.runner.contract.command import Command
from voxrecipe.runner.contract.console import Console, printable
from voxrecipe.runner.report.wording import size


def add_arguments(parser: ArgumentParser) -> None:
    options.add_recipe(parser)
    parser.add_argument("--dry-run", action="store_true", help="list what would go")


def run(args: Namespace, console: Console) -> int:
    from voxrecipe.runner.engine.claim import claimed
    from voxrecipe.runner.engine.cleaning import find_leftovers
    from voxrecipe.runner.engine.layout import OutFolder
    from voxrecipe.runner.recipe.overrides import from_command_line
    from voxrecipe.runner.recipe.plan import load_plan

    plan = load_plan(args.recipe, from_command_line(args.set), args.out, look_around=False)
    out, freed = OutFolder(plan.out), 0
    if out.is_ours:
        with claimed(out.claim):
            for leftover in find_leftovers(plan):
                print(printable(f"{leftover.path}: {leftover.what}, {size(leftover.size)}"))
                freed += leftover.size
                if not args.dry_run:
                    leftover.delete()
    print(f"{'would free' if args.dry_run else 'freed'} {size(freed)}")
    return 0


COMMAND = Command("Delete what voxrecipe wrote and no step uses.", add_arguments, run)
