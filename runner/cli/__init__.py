"""The `voxrecipe` command. Each subcommand is a thin module, found through an entry point."""

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from voxrecipe.runner.cli import streams
from voxrecipe.runner.contract.encoding import locale_fault
from voxrecipe.runner.contract.errors import UsageError, UserError, describe_os_error
from voxrecipe.runner.contract.wording import did_you_mean
from voxrecipe.runner.plugins import COMMANDS
from voxrecipe.runner.report.terminal import Terminal

INTERRUPTED = 130


def program() -> NoReturn:
    # A corpus is a great many small objects with no cycles, which the collector would walk in vain.
    gc.set_threshold(100_000)
    streams.set_up()
    status = main()
    gc.freeze()
    sys.exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    console = Terminal()
    try:
        args = _parser(arguments[0], console).parse_args(arguments)
        status = COMMANDS[arguments[0]].run(args, console)
        sys.stdout.flush()
        return status
    except SystemExit as error:  # argparse has printed the help, or what is wrong.
        return int(error.code or 0)
    except UserError as error:
        console.say(str(error))
        return error.exit_status
    except BrokenPipeError:  # The reader, `head` for one, has seen enough.
        _drop_output()
        return 1
    except OSError as error:
        if error.filename == streams.OUTPUT:
            _drop_output()
        console.say(describe_os_error(error))
        return 1
    except UnicodeEncodeError as error:
        if not (fault := locale_fault(error)):
            raise
        console.say(fault)
        return UsageError.exit_status
    except KeyboardInterrupt:
        console.say("interrupted")
        return INTERRUPTED


def _drop_output() -> None:
    """Else Python would try to flush it again as it exits, and print that error too."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _parser(first_argument: str, console: Terminal) -> argparse.ArgumentParser:
    """Only the chosen command is loaded, unless all of them are to be listed."""
    parser = argparse.ArgumentParser(
        prog="voxrecipe",
        description="Take speech to a trained and verified model with a YAML recipe.",
    )
    if first_argument in COMMANDS:
        commands = {first_argument: COMMANDS[first_argument]}
    elif first_argument.startswith("-"):
        from importlib.metadata import version

        parser.add_argument(
            "--version", action="version", version=f"%(prog)s {version('voxrecipe')}"
        )
        commands = COMMANDS.load_all(console.warn)
    else:
        raise UsageError(f'no command "{first_argument}".{did_you_mean(first_argument, COMMANDS)}')
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, command in commands.items():
        summary = command.summary
        command.add_arguments(subparsers.add_parser(name, help=summary, description=summary))
    return parser
