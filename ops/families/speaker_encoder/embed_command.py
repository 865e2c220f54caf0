"""`voxrecipe embed`: speaker embeddings through ggml."""

import json
from argparse import ArgumentParser, Namespace

from voxrecipe import cpp_check
from voxrecipe.runner.api import (
    Command,
    Console,
    ItemError,
    UsageError,
    UserError,
    available_cores,
    printable,
    require_paths,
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
    from voxrecipe.ops.families.speaker_encoder.clips import clips_in, embed_file

    if not cpp_check.is_built():
        raise UsageError(f"voxrecipe embed {cpp_check.NOT_BUILT}")
    require_paths([args.model, *args.audio])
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
            embedding = embed_file(encoder, path)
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


COMMAND = Command("Print the speaker embeddings of clips, through ggml.", _add_arguments, _run)
