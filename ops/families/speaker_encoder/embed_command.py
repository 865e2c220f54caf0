"""`voxrecipe embed`: speaker embeddings from any encoder."""

import json
import struct
from argparse import ArgumentParser, Namespace
from pathlib import Path

from voxrecipe.ops.families.speaker_encoder.exported import (
    default_threads,
    is_exported,
)
from voxrecipe.ops.kinds import AUDIO_SUFFIXES
from voxrecipe.runner.api import (
    Command,
    Console,
    ItemError,
    UsageError,
    UserError,
    count,
    is_hub_id,
    printable,
    require_paths,
)

# What would end a line, or its first column.
_SEPARATORS = {ord(each): ascii(each)[1:-1] for each in "\t\n\u2028\u2029"}


def as_column(text: str) -> str:
    return printable(text).translate(_SEPARATORS)


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a .gguf, an .onnx, a checkpoint or a hub id"
    )
    parser.add_argument("audio", nargs="+", metavar="AUDIO", help="clips, or folders of them")
    parser.add_argument("--json", action="store_true", help="print JSON, not a line for each clip")
    parser.add_argument(
        "--raw",
        type=Path,
        metavar="FILE",
        help="also write the one clip's embedding as bare float32, as qwentts.cpp's .spk",
    )
    parser.add_argument(
        "--threads", type=int, default=default_threads(), metavar="N", help="(default: %(default)s)"
    )


def _run(args: Namespace, console: Console) -> int:
    from voxrecipe.ops.families.speaker_encoder.clips import clips_in
    from voxrecipe.ops.families.speaker_encoder.embedding import embed_file, open_any

    require_paths([*[args.model] * (not is_hub_id(args.model)), *args.audio])
    if args.threads < 1:
        raise UsageError(f"--threads takes a number of 1 or more, not {args.threads}")
    paths = [clip for given in args.audio for clip in clips_in(given)]
    # `--raw *.wav` would take the first clip for the output, and overwrite it.
    if args.raw and (is_exported(args.raw) or args.raw.suffix.lower() in AUDIO_SUFFIXES):
        raise UsageError(f"{args.raw}: --raw names the file to write, such as voice.spk")
    if args.raw and len(paths) > 1:
        raise UsageError(f"--raw holds one embedding, and was given {count(len(paths), 'clip')}")
    encoder = open_any(args.model, args.threads)

    results, failures = [], []
    for path in paths:
        try:
            embedding = embed_file(encoder, path)
        except ItemError as error:
            failures.append(str(error))
            continue
        if args.raw:
            _write_raw(args.raw, embedding)
        if args.json:
            results.append({"path": path, "embedding": embedding})
        else:
            print(as_column(path), " ".join(map(str, embedding)), sep="\t")
    if args.json:
        print(json.dumps(results))
    if failures:
        raise UserError("\n".join(failures))
    return 0


def _write_raw(path: Path, embedding: list[float]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(struct.pack(f"<{len(embedding)}f", *embedding))
    except OSError as error:
        raise UsageError(f"{path}: cannot write the embedding ({error.strerror})") from error


COMMAND = Command("Print the speaker embeddings of clips.", _add_arguments, _run)
