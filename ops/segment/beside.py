"""Finding a recording's subtitles: `talk.srt`, `talk.vtt` or `talk.en.vtt` beside `talk.mp3`."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

from voxrecipe.ops.corpus.language import base_code

_SUBTITLES = re.compile(r"((.+?)(?:\.([a-z]{2,3}(?:[-_]\w+)?))?)\.(?:srt|vtt)", re.IGNORECASE)


def subtitles_beside(recordings: Iterable[str]) -> dict[str, list[str]]:
    @cache
    def by_stem(folder: str) -> dict[str, list[str]]:
        found = defaultdict(list)
        for match in filter(None, map(_SUBTITLES.fullmatch, sorted(os.listdir(folder)))):
            for stem in {match[1], match[2]}:
                found[stem].append(os.path.join(folder, match[0]))
        return found

    places = ((path, *os.path.split(path)) for path in recordings)
    return {path: by_stem(at).get(os.path.splitext(name)[0], []) for path, at, name in places}


def in_language(files: Sequence[str], language: str | None) -> Sequence[str]:
    """Those whose name has the language's code, or if none has, all."""

    def code(file: str) -> str:
        match = _SUBTITLES.fullmatch(os.path.basename(file))
        return base_code(match[3] or "") if match else ""

    return [file for file in files if language and code(file) == base_code(language)] or files
