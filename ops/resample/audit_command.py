"""`voxrecipe audit`: the audit of `resample`, with no recipe and nothing written."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import get_args

from voxrecipe.ops.corpus import Clip, Layout, Microphone, read_corpus
from voxrecipe.ops.corpus.findings import listed
from voxrecipe.ops.resample.audit import Result, audit
from voxrecipe.ops.resample.sections import figures
from voxrecipe.ops.resample.transcripts import normalised
from voxrecipe.runner.api import (
    Command,
    Console,
    UsageError,
    available_cores,
    file_if_part,
    is_url,
    map_threads,
    require_paths,
)

_MOST_LISTED = 25


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", help="a corpus's folder, or the file that lists its clips")
    parser.add_argument("--layout", choices=get_args(Layout), help="needed only if it is ambiguous")
    parser.add_argument("--encoding", default="utf-8", help="of the transcripts (default: utf-8)")
    parser.add_argument(
        "--speaker-pattern", metavar="PATTERN", help="where a path names its speaker: *_{speaker}_*"
    )
    parser.add_argument(
        "--column",
        action="append",
        default=[],
        metavar="ROLE=COLUMN",
        help="such as text=caption or speaker=3; start= turns a role off",
    )
    parser.add_argument(
        "--microphone", choices=get_args(Microphone), default="mic1", help="of VCTK"
    )
    parser.add_argument("--split", help="such as test, or all (default: what may be trained on)")
    parser.add_argument("--language", help="apply this language's text rules first: uz or en")
    parser.add_argument("--strict", action="store_true", help="exit 1 on warnings too")
    parser.add_argument("--json", action="store_true", help="print the whole audit as JSON")


def _run(arguments: Namespace, console: Console) -> int:
    if is_url(arguments.path):
        require_paths([arguments.path])
    path = Path(arguments.path).expanduser()
    if not path.exists():
        raise UsageError(f"{path}: no such file or folder.")
    corpus = read_corpus(
        path,
        layout=arguments.layout,
        encoding=arguments.encoding,
        speaker_pattern=arguments.speaker_pattern,
        columns=dict(map(_column, arguments.column)),
        microphone=arguments.microphone,
        split=arguments.split,
        guess_speakers=False,
    )
    corpus = normalised(corpus, arguments.language, None, console)
    report = audit(corpus, _measure_all(corpus.clips, console)).report
    report.ok = not (report.findings if arguments.strict else report.summary.errors)

    if arguments.json:
        print(report.to_json().decode(), end="")
    else:
        _print_rows(report.reading.rows())
        print()
        for severity in ("error", "warning"):
            findings = (finding for finding in report.findings if finding.severity == severity)
            for line in listed(findings, _MOST_LISTED, "--json"):
                print(f"{severity}: {line}")
        if report.findings:
            print()
        _print_rows(figures(report))
    return 0 if report.ok else 1


def _column(argument: str) -> tuple[str, str | int | None]:
    role, equals, column = argument.partition("=")
    if not equals:
        raise UsageError(f"--column {argument}: write it as ROLE=COLUMN, such as text=caption.")
    return role, int(column) if column.isdecimal() else column or None


def _print_rows(rows: list[tuple[str, str]]) -> None:
    for label, value in rows:
        print(f"{label:<16}{value}")


def _measure_all(clips: list[Clip], console: Console) -> list[Result]:
    from voxrecipe.ops.resample.meter import measure

    paths = sorted((clip.audio for clip in clips), key=file_if_part)
    with console.progress("audit", len(paths)) as progress:
        found = map_threads(
            measure, paths, available_cores(), report=lambda done: progress.advance(len(done))
        )
    results = dict(zip(paths, found, strict=True))
    return [results[clip.audio] for clip in clips]


COMMAND = Command(
    summary="find the bad clips in a corpus, without a recipe",
    add_arguments=_add_arguments,
    run=_run,
)
