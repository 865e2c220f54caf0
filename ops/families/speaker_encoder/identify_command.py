"""`voxrecipe identify`: name the speaker of each clip, among people enrolled from folders."""

import json
import os
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from voxrecipe.ops.families.scoring import Embedder
from voxrecipe.ops.families.speaker_encoder.embed_command import as_column
from voxrecipe.runner.api import Command, Console, UsageError, UserError, is_hub_id, require_paths

if TYPE_CHECKING:
    from voxrecipe.ops.corpus import Corpus

_UNKNOWN = "unknown"


class _Metrics(msgspec.Struct):
    threshold: float


class _Evaluation(msgspec.Struct):
    metrics: _Metrics


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="any speaker encoder that embed takes")
    parser.add_argument("audio", nargs="+", metavar="AUDIO", help="clips, or folders of them")
    parser.add_argument(
        "--enrol", "--enroll", required=True, metavar="PATH", help="a folder for each person"
    )
    parser.add_argument(
        "--threshold",
        required=True,
        metavar="X",
        help="the lowest cosine to accept, or the JSON that evaluate wrote for this model",
    )
    parser.add_argument(
        "--on-error",
        choices=("fail", "skip"),
        default="fail",
        help="what to do about a bad clip of a person's; default: fail",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, not a line for each clip")


def _run(args: Namespace, console: Console) -> int:
    from voxrecipe.ops.corpus import read_corpus
    from voxrecipe.ops.families.speaker_encoder.clips import clips_in
    from voxrecipe.ops.families.speaker_encoder.embedding import embed_files, load_embedder
    from voxrecipe.ops.families.speaker_encoder.scores import unit

    require_paths([*[args.model] * (not is_hub_id(args.model)), args.enrol, *args.audio])
    threshold = _threshold(args.threshold)
    paths = [clip for given in args.audio for clip in clips_in(given)]
    corpus = read_corpus(args.enrol)
    console.say(corpus.reading.one_line())
    embedder = load_embedder(args.model, None)
    people = _enrol(corpus, embedder, args.on_error, console)

    results: list[dict[str, Any]] = []
    failures = []
    for path, embedded in zip(paths, embed_files(paths, embedder, console), strict=True):
        if isinstance(embedded, str):
            failures.append(f"{path}: {embedded}")
            continue
        voice = unit(embedded[0])
        score, nearest = max((float(mean @ voice), name) for name, mean in people.items())
        speaker = nearest if score >= threshold else None
        results.append({"path": path, "speaker": speaker, "nearest": nearest, "score": score})
    if args.json:
        print(json.dumps(results))
    for row in () if args.json else results:
        columns = row["path"], row["speaker"] or _UNKNOWN, f"{row['score']:.3f}"
        print(*map(as_column, columns), sep="\t")
    if failures:
        raise UserError("\n".join(failures))
    return 0


def _threshold(given: str) -> float:
    try:
        if os.path.exists(given):
            return msgspec.convert(
                json.loads(Path(given).read_bytes()), _Evaluation
            ).metrics.threshold
        if -1 <= float(given) <= 1:
            return float(given)
    except (OSError, ValueError, msgspec.DecodeError):
        pass
    raise UsageError(
        f"--threshold: {given} is neither a cosine, such as 0.5, nor an encoder's scores. To "
        "measure one: voxrecipe evaluate MODEL --data SPEAKERS --json > scores.json"
    )


def _enrol(corpus: "Corpus", embedder: Embedder, on_error: str, console: Console) -> dict[str, Any]:
    """Each person's mean unit vector.

    Not scaled again: a score is then the mean cosine to their clips, on the threshold's own scale.
    """
    from voxrecipe.ops.corpus.rejects import Rejects
    from voxrecipe.ops.families.speaker_encoder.embedding import embed_files
    from voxrecipe.ops.families.speaker_encoder.scores import unit

    if any(clip.speaker == _UNKNOWN for clip in corpus.clips):
        raise UsageError(f'{corpus.root}: "{_UNKNOWN}" stands for a stranger. Rename that person.')
    rejects, voices = Rejects(corpus), defaultdict(list)
    embedded = embed_files([clip.audio for clip in corpus.clips], embedder, console)
    for clip, result in zip(corpus.clips, embedded, strict=True):
        if isinstance(result, str):
            rejects.add(clip, result)
        elif clip.speaker is None:
            rejects.add(clip, "has no speaker. Put it in a folder that is named after the person")
        else:
            voices[clip.speaker].append(unit(result[0]))
    if failure := rejects.judge(console, on_error, is_empty=not voices):
        raise UserError(failure)
    return {name: sum(vectors) / len(vectors) for name, vectors in voices.items()}


COMMAND = Command("Name the speaker of clips, among enrolled people.", _add_arguments, _run)
