"""`voxrecipe embed`: speaker embeddings through ggml."""

import json
from argparse import ArgumentParser, Namespace

from voxrecipe import cpp_check
from voxrecipe.ops.verify.arguments import require_inputs
from voxrecipe.runner.api import (
    Command,
    Console,
    ItemError,
    UsageError,
    UserError,
    available_cores,
    printable,
)

# ggml's threads spin while they wait, and one clip has too little work for more of them.
_MOST_THREADS_BY_DEFAULT = 8


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL.gguf")
    parser.add_argument("audio", nargs="+", metavar="AUDIO", help="clips, or folders of them")
    parser.add_argument("--json", action="store_true", help="print JSON, not a line for each clip")
    parser.add_argument(
        "--threads",
        type=int,
        default=min(available_cores(), _MOST_THREADS_BY_DEFAULT),
        metavar="N",
        help="(default: %(default)s)",
    )


def _run(args: Namespace, console: Console) -> int:
    from voxrecipe.ops.verify.clips import clips_in

    require_inputs("embed", [args.model, *args.audio])
    if args.threads < 1:
        raise UsageError(f"--threads takes a number of 1 or more, not {args.threads}")
    paths = [clip for given in args.audio for clip in clips_in(given)]
    try:
        encoder = cpp_check.Encoder(args.model, threads=args.threads)
    except cpp_check.ModelError as error:
        raise UserError(str(error)) from error

    results, failures = [], []
    for path in paths:
        try:
            embedding = _embed(encoder, path)
        except ItemError as error:
            failures.append(str(error))
            continue
        if args.json:
            results.append({"path": path, "embedding": embedding})
        else:
            print(printable(path), " ".join(map(str, embedding)), sep="\t")
    if args.json:
        print(json.dumps(results))
    if failures:
        raise UserError("\n".join(failures))
    return 0


def _embed(encoder: cpp_check.Encoder, path: str) -> list[float]:
    from voxrecipe.ops.verify.clips import read_start

    samples = read_start(path, encoder.sample_rate, encoder.max_samples + 1)
    try:
        # By way of str, each number has the fewest digits that give the same float32.
        return [float(str(value)) for value in encoder.embed(samples)]
    except ValueError as error:
        raise ItemError(f"{path}: {error}") from error


COMMAND = Command("Print the speaker embeddings of clips, through ggml.", _add_arguments, _run)
