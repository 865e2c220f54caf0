"""Absolute paths in outputs, which differ from one clone of a project to the next.

Only JSON is rewritten, where a path is a whole string and so can be told from other text.
"""

import hashlib
import json
import mmap
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from voxrecipe.runner.engine.hashing import Snapshot
from voxrecipe.runner.engine.inputs import digest_of

_JSON = (".json", ".jsonl")


def roots_of(**folders: Path) -> dict[str, str]:
    """Each folder as it is named, and with its links resolved."""
    roots = {name: str(folder) for name, folder in folders.items()}
    return roots | {f"real {name}": os.path.realpath(path) for name, path in roots.items()}


class Relocation:
    def __init__(self, old: Mapping[str, str], new: Mapping[str, str]) -> None:
        """Both are by name. Where two names have one folder, the first counts."""
        moves: dict[str, str] = {}
        for name, folder in old.items():
            if name in new and len(folder) > 1 and folder.startswith("/"):
                moves.setdefault(folder, new[name])
        self._moves = dict(sorted(moves.items(), key=lambda move: -len(move[0])))
        self._in_json = {
            _quoted(folder, escaped): _quoted(target, escaped)
            for folder, target in self._moves.items()
            for escaped in (True, False)
        }
        self._pattern = re.compile(b'(?:%b)(?=[/"])' % b"|".join(map(re.escape, self._in_json)))

    def of_json(self, content: bytes) -> bytes:
        if not self._moves:
            return content
        return self._pattern.sub(lambda match: self._in_json[match[0]], content)

    def of_text(self, text: str) -> str:
        if not self._moves:
            return text
        pattern = f"(?:{'|'.join(map(re.escape, self._moves))})(?=/)"
        return re.sub(pattern, lambda match: self._moves[match[0]], text)

    def of_file(self, path: str | Path) -> bytes | None:
        """Its new content, or None if it stays as it is."""
        if not str(path).endswith(_JSON):
            return None
        content = Path(path).read_bytes()
        return moved if (moved := self.of_json(content)) != content else None

    def digest(self, snapshot: Snapshot) -> str:
        """The digest that `snapshot` would have after the move."""
        digests = [
            hashlib.sha256(moved).hexdigest()
            if (moved := self.of_file(snapshot.root + name))
            else digest
            for name, digest in snapshot.digests.items()
        ]
        return digest_of(replace(snapshot, digest_list=digests))


def is_tied_to(folders: Iterable[str], paths: Iterable[str]) -> bool:
    """Whether one of the files names one of the folders where it cannot be rewritten."""
    needles = [os.fsencode(folder) + b"/" for folder in folders]
    for path in paths:
        if not path.endswith(_JSON) and os.path.getsize(path):
            with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
                if any(data.find(needle) >= 0 for needle in needles):
                    return True
    return False


def _quoted(folder: str, escaped: bool) -> bytes:
    return json.dumps(folder, ensure_ascii=escaped)[:-1].encode(errors="surrogateescape")
