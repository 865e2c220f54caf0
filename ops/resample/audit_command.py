"""`voxrecipe audit`: the audit of `resample`, with no recipe and nothing written."""

from argparse import ArgumentParser, Namespace
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from voxrecipe.ops.corpus import Clip, Layout, read_corpus
from voxrecipe.ops.corpus.findings import listed
from voxrecipe.runner.api import Command, Console, UsageError, available_cores

if TYPE_CHECKING:
    from voxrecipe.ops.resample.records import Result

_MOST_LISTED = 25
_BATCH = 2000
"""A million waiting futures would take gigabytes."""


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", help="a corpus's folder, or the file that lists its clips")
    parser.add_argument("--layout", choices=get_args(Layout), help="needed only to settle a doubt")
    parser.add_argument("--encoding", default="utf-8", help="of the transcripts (default: utf-8)")
    parser.add_argument("--language", help="apply this language's text rules first: uz or en")
    parser.add_argument("--strict", action="store_true", help="exit 1 on warnings too")
    parser.add_argument("--json", action="store_true", help="print the whole audit as JSON")


def _run(arguments: Namespace, console: Console) -> int:
    from voxrecipe.ops.resample.audit import audit
    from voxrecipe.ops.resample.transcripts import normalised
    from voxrecipe.ops.resample.wording import figures

    path = Path(arguments.path).expanduser()
    if not path.exists():
        raise UsageError(f"{path}: no such file or folder.")
    corpus = read_corpus(path, layout=arguments.layout, encoding=arguments.encoding)
    corpus = normalised(corpus, arguments.language, None, console)
    report = audit(corpus, _measure_all(corpus.clips, console)).report
    report.ok = not (report.findings if arguments.strict else report.summary.errors)

    if arguments.json:
        print(report.to_json().decode(), end="")
    else:
        for severity, findings in zip(("error", "warning"), report.split(), strict=True):
            for line in listed(findings, _MOST_LISTED, "--json"):
                print(f"{severity}: {line}")
        if report.findings:
            print()
        for label, value in figures(report):
            print(f"{label:<16}{value}")
    return 0 if report.ok else 1


def _measure_all(clips: list[Clip], console: Console) -> "list[Result]":
    from voxrecipe.ops.resample.meter import measure

    results = []
    with console.progress("audit", len(clips)) as progress:
        pool = ThreadPoolExecutor(available_cores())
        try:
            for start in range(0, len(clips), _BATCH):
                for result in pool.map(measure, (c.audio for c in clips[start : start + _BATCH])):
                    results.append(result)
                    progress.advance()
        finally:
            pool.shutdown(cancel_futures=True)
    return results


COMMAND = Command(
    summary="find the bad clips in a corpus, without a recipe",
    add_arguments=_add_arguments,
    run=_run,
)
