"""`voxrecipe evaluate`: score a model without a recipe."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from textwrap import indent

import msgspec

from voxrecipe.ops import junit
from voxrecipe.ops.evaluate.params import EvaluateParams
from voxrecipe.runner.api import (
    Command,
    Console,
    UsageError,
    WiringError,
    is_hub_id,
    printable,
    require_paths,
)

_OPTIONS = {
    "data": ("PATH", "clips of several speakers, or for a voice, the real speaker's"),
    "trials": ("FILE", "for an encoder: a trial list; default: all pairs"),
    "target_prior": ("P", "the share of same-speaker trials that min_dcf assumes; default: 0.01"),
    "cohort": ("PATH", "for an encoder: other speakers, by whom to normalise scores (AS-norm)"),
    "cohort_size": ("N", "how many of them, the nearest to each clip; default: 300"),
    "texts": ("FILE", "sentences to speak, one on each line; default: held-out or built-in ones"),
    "max_sentences": ("N", "default: 100"),
    "recognizer": ("MODEL", "a Whisper or a CTC model, as a hub id or a folder"),
    "language": ("CODE", "default: the data's, or the voice's"),
    "speaker": ("NAME", "one of the voice's speakers"),
    "speaker_encoder": ("MODEL", "measures the likeness to the real speaker"),
    "baseline": ("MODEL", "a voice to compare with; default: the one that it was tuned from"),
    "seed": ("N", "decides the voice's noise"),
    "layout": ("NAME", "how the corpus is arranged, if that is in doubt"),
    "split": ("NAME", "which of the corpus's splits; default: test, if it has one"),
    "encoding": ("NAME", "of the transcripts and lists; default: utf-8"),
    "speaker_pattern": ("PATTERN", "where a clip's path names its speaker"),
    "on_error": ("fail|skip", "what to do about a bad clip; default: fail"),
    "junit": ("FILE.xml", "also write the bounds as JUnit XML"),
}


def _bound(text: str) -> tuple[str, float]:
    name, _, limit = text.partition("=")
    try:
        return name, float(limit)
    except ValueError:
        raise UsageError(f"expected METRIC=X, such as wer=0.1, not {text}") from None


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a checkpoint, a .gguf or an .onnx")
    for name, (metavar, text) in _OPTIONS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", metavar=metavar, help=text)
    for flag, text in (("--at-most", "above"), ("--at-least", "below")):
        text = f"exit with 1 if the metric is {text} this; may be repeated"
        parser.add_argument(flag, action="append", default=[], metavar="METRIC=X", help=text)
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")


def _run(args: Namespace, console: Console) -> int:
    if args.junit:
        junit.discard(Path(args.junit))
    from voxrecipe.ops.evaluate.work import evaluate

    params = _params(args)
    try:
        verdict = evaluate(params, console, None)
    except WiringError as error:
        raise UsageError(str(error)) from error
    results = [f"{'ok' if bound.ok else 'FAIL'}: {bound}" for bound in verdict.bounds]
    lines = [printable(line) for line in (verdict.scores.summary, *results)]
    print(verdict.to_json().decode().rstrip() if args.json else "\n".join(lines))
    if summary_file := os.environ.get("GITHUB_STEP_SUMMARY"):
        heading = f"### voxrecipe evaluate: {'failed' if verdict.failure else 'passed'}"
        # An indented block, in which no file's name is read as Markdown.
        block = indent("\n".join([printable(params.model), *lines]), "    ")
        with open(summary_file, "a", encoding="utf-8") as file:
            file.write(f"{heading}\n\n{block}\n\n")
    return 1 if verdict.failure else 0


def _params(args: Namespace) -> EvaluateParams:
    names = [name for name in ("model", *_OPTIONS) if getattr(args, name) is not None]
    given = {name: getattr(args, name) for name in names}
    # An unset variable in a CI script must not turn the gate into another, which passes.
    if empty := [name for name in names if not given[name]]:
        raise UsageError(f"{empty[0]} was given an empty value")
    bounds = {
        "at_most": dict(map(_bound, args.at_most)),
        "at_least": dict(map(_bound, args.at_least)),
    }
    try:
        params = msgspec.convert(given | bounds, EvaluateParams, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(str(error).replace("`$.", "`")) from error
    for problem in params.corpus_problems():
        raise UsageError(problem.message)
    models = filter(
        None, [params.model, params.recognizer, params.speaker_encoder, params.baseline]
    )
    files = filter(None, [params.data, params.trials, params.cohort, params.texts])
    require_paths([*(model for model in models if not is_hub_id(model)), *files])
    return params


COMMAND = Command(
    "Score an encoder, a voice or a token model, and hold it to bounds.", _add_arguments, _run
)
