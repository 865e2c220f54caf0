"""`voxrecipe verify`: check files from any exporter."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from voxrecipe.ops.families import VerifyOptions
from voxrecipe.ops.verify import audio_problems, find_format, verify_files
from voxrecipe.ops.verify.report import to_json, to_junit
from voxrecipe.runner.api import Command, Console, UsageError, is_hub_id, printable, require_paths


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "models",
        nargs="+",
        metavar="MODEL",
        help="a .gguf that holds an encoder, or an .onnx encoder or voice",
    )
    parser.add_argument(
        "--checkpoint", metavar="PATH", help="compare with these weights (a path or a hub id)"
    )
    parser.add_argument(
        "--audio", metavar="PATH", help="compare on this clip or folder, not on built-in probes"
    )
    parser.add_argument(
        "--max-error", type=float, metavar="E", help="budget for the output's relative L2 error"
    )
    parser.add_argument(
        "--dump", metavar="PATH", help="your program's embedding, or folder of layers, for --audio"
    )
    parser.add_argument(
        "--encoder-only", action="store_true", help="do not scan the other tensors of a port's file"
    )
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")
    parser.add_argument("--json", action="store_true", help="print every check as JSON")
    parser.add_argument("--junit", type=Path, metavar="FILE", help="also write JUnit XML")


def _run(args: Namespace, console: Console) -> int:
    _refuse_mistakes(args)
    options = VerifyOptions(args.checkpoint, args.audio, args.max_error, args.strict)
    reports = []
    checked = verify_files(args.models, options, dump=args.dump, encoder_only=args.encoder_only)
    for model, report in zip(args.models, checked, strict=True):
        reports.append(report)
        if not args.json:
            print(printable(f"{model}\n{report.text}"), end="", flush=True)
    if args.json:
        print(to_json(reports), end="")
    if args.junit:
        _write(args.junit, to_junit(reports, strict=args.strict))
    return 0 if all(report.ok for report in reports) else 1


def _refuse_mistakes(args: Namespace) -> None:
    # An unset variable in a CI script must not turn a proof into a weaker check that passes.
    if "" in (args.checkpoint, args.audio, args.dump):
        raise UsageError("--checkpoint, --audio and --dump take a path, and one is empty")
    local = None if args.checkpoint and is_hub_id(args.checkpoint) else args.checkpoint
    for model in args.models:
        for problem in find_format(model)[1].verify_problems():
            raise UsageError(f"voxrecipe verify {problem.message}")
    require_paths(filter(None, [*args.models, args.audio, args.dump, local]))
    for problem in audio_problems(args.audio, args.checkpoint, args.dump):
        raise UsageError(f"--{problem.message}")
    if args.max_error is not None and not args.max_error > 0:
        raise UsageError(f"--max-error takes a number above 0, not {args.max_error}")
    # `--junit *.gguf` would take the first model for the report, and overwrite it.
    if args.junit and args.junit.suffix.lower() in (".gguf", ".onnx"):
        raise UsageError(f"{args.junit}: --junit names the report to write, such as verify.xml")


def _write(path: Path, document: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(document)
    except OSError as error:
        raise UsageError(f"{path}: cannot write the JUnit report ({error.strerror})") from error


COMMAND = Command(
    "Check speaker encoders, ours or a port's, and ONNX voices.", _add_arguments, _run
)
