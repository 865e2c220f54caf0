"""WebDataset's rule: a sample is the files that share a name up to its first dot.

The rest of each name is a field: `k.audio.wav`, `k.transcript.txt`, `k.speaker`, `k.meta.json`.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from voxrecipe.ops.corpus.layouts import columns
from voxrecipe.ops.corpus.scan import Row

_FIELD = re.compile(
    r"(?P<key>(?:.*/)?[^./]+)(?:\.(?P<field>[a-z][a-z_-]*))??(?P<suffix>\.\w+)", re.I
)
"""Only words are fields: `take.1.wav` is not what `take.txt` describes."""
_ROLES = {
    name: role for role in ("text", "normalised_text", "speaker") for name in columns.ROLES[role]
}


def fields_of(rows: Sequence[Row], files: Iterable[str]) -> dict[str, dict[str, str]]:
    """For each clip that is its sample's only audio, those of `files` that have a role, by role.

    A JSON file has the role `json`.
    """
    samples: dict[str, dict[str, str]] = defaultdict(dict)
    for file in files:
        if (match := _FIELD.fullmatch(file)) and (role := _role(match["field"], match["suffix"])):
            samples[match["key"]].setdefault(role, file)
    clips: dict[str, list[str]] = defaultdict(list)
    for row in rows if samples else ():
        if match := _FIELD.fullmatch(row.path):
            clips[match["key"]].append(row.path)
    return {audio[0]: samples[key] for key, audio in clips.items() if len(audio) == 1}


def _role(field: str | None, suffix: str) -> str | None:
    if (suffix := suffix.lower()) == ".json":
        return "json" if field is None or field.lower().startswith(("meta", "info")) else None
    if suffix in (".txt", ".lab"):
        return _ROLES.get(columns.canonical(field)) if field else "text"
    return None if field else _ROLES.get(suffix[1:])
