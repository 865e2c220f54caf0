"""`voxrecipe ops`."""

from argparse import ArgumentParser, Namespace

from voxrecipe.runner.contract.command import Command
from voxrecipe.runner.contract.console import Console
from voxrecipe.runner.contract.errors import UsageError
from voxrecipe.runner.contract.wording import did_you_mean
from voxrecipe.runner.plugins import OPS


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="without it, list the ops")
    parser.add_argument("--markdown", action="store_true", help="print reference pages")


def run(args: Namespace, console: Console) -> int:
    from voxrecipe.runner.report.op_reference import as_markdown, as_text

    if args.name is not None and args.name not in OPS:
        raise UsageError(f'unknown op "{args.name}".{did_you_mean(args.name, OPS)}')
    ops = {args.name: OPS[args.name]} if args.name else OPS.load_all(console.warn)
    if args.markdown:
        print(as_markdown(ops), end="")
    elif args.name:
        print(as_text(args.name, ops[args.name]))
    else:
        print("\n".join(f"{name:<12}{op.summary}" for name, op in ops.items()))
    return 0


COMMAND = Command("List the installed ops, or describe one.", add_arguments, run)
