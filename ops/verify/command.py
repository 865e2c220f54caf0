"""`voxrecipe verify`: check files from any exporter."""

import math
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from voxrecipe.ops import families, junit
from voxrecipe.ops.verify import VerifyParams, find_format, options_for, verify_files
from voxrecipe.ops.verify.report import to_cases, to_json
from voxrecipe.runner.api import Command, Console, UsageError, is_hub_id, printable, require_paths


def _add_arguments(parser: ArgumentParser) -> None:
    about = "any .gguf files, which together are one model, or an .onnx encoder or voice"
    parser.add_argument("models", nargs="+", metavar="MODEL", help=about)
    # A value that is missing or wrong is refused later, once the earlier JUnit file is gone.
    valued = partial(parser.add_argument, nargs="?", const="", metavar="PATH")
    valued("--checkpoint", help="compare with these weights (a path or a hub id)")
    valued("--audio", help="compare on this clip or folder, not on built-in probes")
    valued("--max-error", type=_number, metavar="E", help="budget for the output's relative L2")
    valued("--dump", help="your program's embedding, or folder of layers, for --audio")
    parser.add_argument(
        "--complete", action="store_true", help="fail on any tensor that has no counterpart"
    )
    parser.add_argument(
        "--encoder-only", action="store_true", help="do not scan the other tensors of a port's file"
    )
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")
    parser.add_argument("--json", action="store_true", help="print every check as JSON")
    parser.add_argument("--junit", type=_discarded, metavar="FILE", help="also write JUnit XML")


def _number(text: str) -> float:
    with suppress(ValueError):
        return float(text)
    return math.nan


def _discarded(name: str) -> Path:
    junit.discard(path := Path(name))
    return path


def _run(args: Namespace, console: Console) -> int:
    given = {name: getattr(args, name) for name in VerifyParams.__struct_fields__ if name in args}
    params = VerifyParams(model=args.models[0], **given)
    _refuse_mistakes(args, params)
    reports = []
    for model, report in zip(args.models, verify_files(params, args.models), strict=True):
        reports.append(report)
        if not args.json:
            print(printable(f"{model}\n{report.text}"), end="", flush=True)
    if args.json:
        print(to_json(reports), end="")
    if args.junit:
        suites = [(report.path, to_cases(report, strict=args.strict)) for report in reports]
        junit.write(args.junit, "verify", suites)
    return 0 if all(report.ok for report in reports) else 1


def _refuse_mistakes(args: Namespace, params: Any) -> None:
    # An unset variable in a CI script must not turn a proof into a weaker check that passes.
    if "" in (args.checkpoint, args.audio, args.dump):
        raise UsageError("--checkpoint, --audio and --dump take a path, and one is empty")
    local = None if args.checkpoint and is_hub_id(args.checkpoint) else args.checkpoint
    for model in args.models:
        for problem in find_format(model)[1].verify_problems():
            raise UsageError(f"voxrecipe verify {problem.message}")
    require_paths(filter(None, [*args.models, args.audio, args.dump, local]))
    for model in args.models:
        for problem in options_for(params, *find_format(model)).problems():
            raise UsageError(f"--{problem.message}")
    if args.max_error is not None and not args.max_error > 0:
        raise UsageError("--max-error takes a number above 0")
    # `--junit *.gguf` would take the first model for the report, and overwrite it.
    suffixes = {f".{name}" for family in families.installed() for name in family.formats}
    if args.junit and args.junit.suffix.lower() in suffixes:
        raise UsageError(f"{args.junit}: --junit names the report to write, such as verify.xml")


COMMAND = Command("Check any GGUF file, and ONNX encoders and voices.", _add_arguments, _run)
