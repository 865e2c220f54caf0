"""`voxrecipe run`."""

from __future__ import annotations

import contextlib
import json
import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from voxrecipe.runner.cli import INTERRUPTED, options
from voxrecipe.runner.contract.command import Command
from voxrecipe.runner.contract.console import Console
from voxrecipe.runner.contract.errors import UserError

if TYPE_CHECKING:
    from voxrecipe.runner.store.records import RunResult


def add_arguments(parser: ArgumentParser) -> None:
    options.add_recipe(parser)
    parser.add_argument("--dry-run", action="store_true", help="say what would run, and why")
    parser.add_argument(
        "--force", action="append", default=[], metavar="STEP", help="redo STEP even if cached"
    )
    parser.add_argument(
        "--until", action="append", default=[], metavar="STEP", help="run STEP and what it needs"
    )
    parser.add_argument(
        "--locked", action="store_true", help="refuse if anything differs from the lock file"
    )
    parser.add_argument(
        "-j", "--jobs", type=int, default=1, metavar="N", help="steps to run side by side"
    )
    parser.add_argument(
        "--cache",
        metavar="LOCATION",
        help="share finished steps through a folder or a URL (default: $VOXRECIPE_CACHE)",
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(args: Namespace, console: Console) -> int:
    from voxrecipe.runner.report.plain import dry_run_lines, result_lines
    from voxrecipe.runner.store.records import to_json

    try:
        result = _run(args)
    except UserError as error:
        if args.json:
            print(json.dumps({"ok": False, "steps": [], "error": str(error)}, indent=2))
        raise
    if args.json:
        print(to_json(result).decode(), end="")
    else:
        print("\n".join(dry_run_lines(result) if args.dry_run else result_lines(result)))
    if result.interrupted:
        return INTERRUPTED
    return 0 if result.ok else 1


def _run(args: Namespace) -> RunResult:
    from voxrecipe.runner.recipe.overrides import from_command_line
    from voxrecipe.runner.recipe.plan import load_plan
    from voxrecipe.runner.running import run_plan

    # Libraries print as they please, and standard output is for the result alone.
    with contextlib.redirect_stdout(sys.stderr):
        changes = from_command_line(args.set)
        plan = load_plan(args.recipe, changes, args.out, until=args.until, force=args.force)
        return run_plan(
            plan, dry_run=args.dry_run, locked=args.locked, jobs=args.jobs, cache=args.cache
        )


COMMAND = Command("Run the steps of a recipe that are out of date.", add_arguments, run)
