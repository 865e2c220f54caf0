"""`voxrecipe clean`."""

from argparse import ArgumentParser, Namespace

from voxrecipe.runner.cli import options
from voxrecipe.runner.contract.command import Command
from voxrecipe.runner.contract.console import Console, printable
from voxrecipe.runner.report.wording import size


def add_arguments(parser: ArgumentParser) -> None:
    options.add_recipe(parser)
    parser.add_argument("--dry-run", action="store_true", help="list what would go")
    parser.add_argument(
        "--work",
        action="store_true",
        help="also delete the periodic checkpoints and other work of finished steps",
    )


def run(args: Namespace, console: Console) -> int:
    from voxrecipe.runner.engine.claim import claimed
    from voxrecipe.runner.engine.cleaning import find_leftovers, find_usage
    from voxrecipe.runner.engine.layout import OutFolder
    from voxrecipe.runner.recipe.overrides import from_command_line
    from voxrecipe.runner.recipe.plan import load_plan

    plan = load_plan(args.recipe, from_command_line(args.set), args.out, look_around=False)
    out, freed = OutFolder(plan.out), 0
    if out.is_ours:
        with claimed(out.claim, console):
            usage = find_usage(plan)
            for step in usage:
                held = f"{size(step.outputs)} of outputs and {size(step.work)} of work"
                console.say(f"{step.step} holds {held}")
            work = [each for step in usage for each in step.resume_state]
            for leftover in [*find_leftovers(plan), *(work if args.work else ())]:
                print(printable(f"{leftover.path}: {leftover.what}, {size(leftover.size)}"))
                freed += leftover.size
                if not args.dry_run:
                    leftover.delete()
        if work and not args.work:
            for each in work:
                print(printable(f"kept {each.path}: {each.what}, {size(each.size)}"))
            print(
                f"--work would free that {size(sum(each.size for each in work))} too. The steps "
                "stay cached, but a longer training would then start from step 0."
            )
    print(f"{'would free' if args.dry_run else 'freed'} {size(freed)}")
    return 0


COMMAND = Command("Delete what no step uses, and say where the space is.", add_arguments, run)
