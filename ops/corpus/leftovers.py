"""Name every file of a corpus that gave no clip and no text."""

import re
from collections.abc import Mapping

from voxrecipe.ops.corpus import paths
from voxrecipe.ops.corpus.scan import Row, Scan
from voxrecipe.runner.api import Obstacle, count, first_few

PACKED = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".parquet")

_DOCUMENTATION = re.compile(
    r"readme|licen[cs]e|copying|notice|books|chapters|speakers|info\.txt$|\.(original|book|trans)\."
    r"|\.(md|pdf|docx?|rtf|html?|png|jpe?g|svg|ya?ml|lock|log|py|ipynb|sh|ini|db|srt|vtt)$",
    re.IGNORECASE,
)
"""What comes with a corpus, and holds no clips or transcripts."""
_LISTS = (".txt", ".lab", ".csv", ".tsv", ".xlsx", ".jsonl", "manifest.json")
_SYSTEM_FOLDERS = ("lost+found", "System Volume Information", "$RECYCLE.BIN")
_MOST_NAMED = 8


def report_obstacles(scan: Scan, obstacles: Mapping[str, Obstacle], *, has_index: bool) -> None:
    """Where an index lists the clips, its rows report those that are out of reach."""
    for path, obstacle in obstacles.items():
        name = paths.name_of(path)
        if obstacle == "repeated folder":
            scan.note("notes", f"the link {path} is not followed, as its folder is read already")
        elif obstacle == "unreadable folder" and name in _SYSTEM_FOLDERS:
            scan.note("notes", f"{path} cannot be opened")
        elif path not in scan.used and not paths.is_audio(path):
            scan.used.add(path)
            may_hold_clips = obstacle == "unreadable folder" or (
                obstacle == "broken link"
                and not (_DOCUMENTATION.search(name) or name.endswith(_LISTS))
            )
            check = "missing-audio" if may_hold_clips and not has_index else "unused-file"
            article = "an" if obstacle == "unreadable folder" else "a"
            scan.report(check, None, path, f"{article} {obstacle}, so nothing in it is read")


def report_unlisted(scan: Scan, rows: list[Row], index: str, *, is_subset: bool) -> None:
    """An index that `is_subset` by design leaves out too many files to name each."""
    unlisted = sorted(set(scan.audio).difference(row.path for row in rows))
    reason = f"left out, as {paths.name_of(index)} does not list"
    if is_subset and unlisted:
        scan.note("notes", f"{count(len(unlisted), 'audio file')} {reason} them")
        return
    reported = {finding.clip for finding in scan.findings}
    for path in unlisted:
        if (clip := paths.short_id(path)) not in reported:
            scan.report("no-transcript", clip, path, f"{reason} it")


def report_unread(scan: Scan, *, has_index: bool) -> None:
    """A file that may hold clips or text is a warning. The rest are named in a note."""
    unread = [path for path in scan.others if path not in scan.used]
    stems = set(map(paths.stem, scan.audio)) if unread else set()
    harmless: list[str] = []
    unknown: list[str] = []
    for path in unread:
        name = paths.name_of(path)
        is_companion = path.rpartition(".")[0] in stems
        is_list = name.lower().endswith(_LISTS) or name == "text"
        if is_companion or _DOCUMENTATION.search(name) or (is_list and has_index):
            harmless.append(path)
        elif is_list:
            message = "not read, as no audio file beside it has its name"
            if "/" not in path:
                message += ". If it lists the clips, give this file in place of the folder"
            scan.report("unused-transcript", None, path, message)
        else:
            unknown.append(path)

    for kind, files in _by_kind(unknown).items():
        more = f", like {count(len(files) - 1, f'more {kind} file')}" if len(files) > 1 else ""
        advice = (
            'Unpack it with the op "fetch"'
            if kind in PACKED
            else "It is neither audio nor a list of clips in a form that voxrecipe knows"
        )
        scan.report("unused-file", None, files[0], f"not read{more}. {advice}")
    if harmless:
        names = [
            name
            for kind, files in _by_kind(harmless).items()
            for name in (files if len(files) <= 3 else [count(len(files), f"{kind} file")])
        ]
        scan.note("notes", f"files not read: {', '.join(first_few(names, _MOST_NAMED))}")


def _by_kind(files: list[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for path in files:
        name = paths.name_of(path)
        groups.setdefault(paths.suffix(name) if "." in name else "such", []).append(path)
    return groups
