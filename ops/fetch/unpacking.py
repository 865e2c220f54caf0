"""A folder that is filled from an untrusted file."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import IO

from voxrecipe.runner.api import UserError

_BLOCK_BYTES = 1 << 20
_BYTES_PER_FILE = 4096
"""What even an empty file costs, so that a million of them count too."""
_USUAL_EXPANSION = 20
_SMALLEST_LIMIT = 250_000_000


def safe_name(name: str, owner: str) -> str:
    """`name` as a tidy relative path. One that could leave its folder is refused."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    if ".." in parts or "\0" in name or re.match(r"[/\\]|[A-Za-z]:[/\\]", name):
        raise UserError(
            f'{owner}: "{name}" would be written outside its folder, so all of it is refused.'
        )
    return "/".join(parts)


class Unpacking:
    def __init__(
        self,
        name: str,
        size: int,
        folder: Path,
        most_gb: float | None,
        on_block: Callable[[], None],
    ) -> None:
        """`name` and `size` are the packed file's."""
        self.name, self.folder = name, folder
        self.warnings: list[str] = []
        self._on_block = on_block
        self._limit = most_gb * 1e9 if most_gb else max(_USUAL_EXPANSION * size, _SMALLEST_LIMIT)
        self._spent = 0

    def warn(self, message: str) -> None:
        self.warnings.append(f"{self.name}: {message}")

    def write(self, member: str, content: IO[bytes]) -> None:
        """Counts what is written, since the sizes that an archive states may be false."""
        name = safe_name(member, self.name)
        self.spend(_BYTES_PER_FILE)
        if not name or re.search(r"(^|/)(\.|__MACOSX/)", name):
            return
        path = self.folder / name
        if path.exists():
            self.warn(f"holds {name} more than once, and the last is kept")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            file = path.open("wb")
        except (FileExistsError, IsADirectoryError, NotADirectoryError) as error:
            raise UserError(f"{self.name}: has {name} as both a file and a folder.") from error
        with file:
            while block := content.read(_BLOCK_BYTES):
                self.spend(len(block))
                file.write(block)

    def spend(self, size: int) -> None:
        self._on_block()
        self._spent += size
        if self._spent > self._limit:
            raise UserError(
                f"{self.name}: expands past the limit of {self._limit / 1e9:.3g} GB. "
                "If you trust it, raise max_unpacked_gb."
            )
