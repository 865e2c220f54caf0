"""Absolute paths in a shared result, which differ from one clone of a project to the next."""

import json
import re
from collections.abc import Mapping


def relocated(text: str, moves: Mapping[str, str]) -> str:
    """`text`, where each path below a key of `moves` now lies below its value."""
    folders = sorted((each for each in moves if len(each) > 1), key=len, reverse=True)
    pattern = f'(?:{"|".join(map(re.escape, folders))})(?=[/"])'
    return re.sub(pattern, lambda match: moves[match[0]], text) if folders else text


def relocated_json(content: bytes, moves: Mapping[str, str]) -> bytes:
    """Only a path that is a whole string can be told from other text."""
    quoted = {
        json.dumps(old, ensure_ascii=escaped)[:-1]: json.dumps(new, ensure_ascii=escaped)[:-1]
        for old, new in moves.items()
        for escaped in (True, False)
        if old.startswith("/") and old != "/"
    }
    text = relocated(content.decode(errors="surrogateescape"), quoted)
    return text.encode(errors="surrogateescape")
