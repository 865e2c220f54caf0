"""Results by their identity. A step's earlier results and the shared cache are both such a store.

steps/IDENTITY      a bundle
files/AB/DIGEST     the content of each file
"""

from pathlib import Path

from voxrecipe.runner.contract.errors import writing
from voxrecipe.runner.store import bundle
from voxrecipe.runner.store.backends import Backend
from voxrecipe.runner.store.bundle import Bundle, Damaged, File

TRANSFERS = 16
_BLOCK_BYTES = 8 << 20
_MOST_BUNDLE_BYTES = 1 << 30


def place_of(digest: str) -> str:
    return f"files/{digest[:2]}/{digest}"


class ResultStore:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def has(self, key: str) -> bool:
        return self.backend.exists(f"steps/{key}")

    def read(self, key: str) -> Bundle | None:
        content = bytearray()
        try:
            with self.backend.open(f"steps/{key}") as file:
                while len(content) < _MOST_BUNDLE_BYTES and (block := file.read(_BLOCK_BYTES)):
                    content += block
        except FileNotFoundError:
            return None
        return bundle.decode(content)

    def write(self, result: Bundle) -> None:
        self.backend.put(result.encode(), f"steps/{result.key}")

    def fetch(self, file: File, target: Path) -> None:
        try:
            source = self.backend.open(place_of(file.digest))
        except FileNotFoundError:
            raise Damaged(f"{place_of(file.digest)} is missing") from None
        with source, writing(target), target.open("xb") as copy:
            while block := source.read(min(_BLOCK_BYTES, max(0, file.size - copy.tell()))):
                copy.write(block)
