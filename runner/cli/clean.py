"""`voxrecipe clean`."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from threading import Event

from voxrecipe.runner.cli import options
from voxrecipe.runner.contract.command import Command
from voxrecipe.runner.contract.console import Console, printable
from voxrecipe.runner.contract.wording import file_size

_COSTS = {
    "--work": "The steps stay cached, but a longer training would then start from step 0.",
    "--experiments": "A run with another --set would then have to compute its results again.",
}


def add_arguments(parser: ArgumentParser) -> None:
    options.add_recipe(parser)
    parser.add_argument("--dry-run", action="store_true", help="list what would go")
    parser.add_argument(
        "--work",
        action="store_true",
        help="also delete the periodic checkpoints and other work of finished steps",
    )
    parser.add_argument(
        "--experiments", action="store_true", help="also delete the results of other --set"
    )


def run(args: Namespace, console: Console) -> int:
    from voxrecipe.runner.engine.claim import claimed
    from voxrecipe.runner.engine.cleaning import Cleaner
    from voxrecipe.runner.recipe.overrides import from_command_line
    from voxrecipe.runner.recipe.plan import load_plan
    from voxrecipe.runner.store.hashing import Hasher
    from voxrecipe.runner.store.layout import OutFolder

    plan = load_plan(args.recipe, from_command_line(args.set), args.out, look_around=False)
    out, freed = OutFolder(plan.out), 0
    hasher = Hasher(out.digests, console, Event(), remember=False)
    cleaner = Cleaner(plan, hasher, args.experiments, args.work)
    if out.is_ours:
        with claimed(out.claim, console):
            for step, outputs, work in cleaner.usage():
                console.say(
                    f"{step} holds {file_size(outputs)} of outputs and {file_size(work)} of work"
                )
            leftovers = list(cleaner.leftovers())
            freed = sum(each.size for each in leftovers)
            offers = {
                "--work": replace(cleaner, work=True),
                "--experiments": replace(cleaner, experiments=True),
            }
            more = {name: sum(each.size for each in offers[name].leftovers()) for name in offers}
            for each in leftovers:
                print(printable(f"{each.path}: {each.what}, {file_size(each.size)}"))
                for edit in () if args.dry_run else each.delete() or ():
                    print(printable(f"kept {edit}: you had edited it"))
        for name, total in more.items():
            if total > freed:
                print(f"{name} would free {file_size(total - freed)} more. {_COSTS[name]}")
    print(f"{'would free' if args.dry_run else 'freed'} {file_size(freed)}")
    return 0


COMMAND = Command("Delete what no step uses, and say where the space is.", add_arguments, run)
