"""What makes two results the same. Staleness, the lock file, going back, the shared cache and
resuming all ask here."""

import hashlib
from collections.abc import Iterator
from typing import Any

import msgspec

from voxrecipe.runner.contract.wording import changes

NAMED_FILES = "named files"
"""Stands among a step's inputs for the files that `Op.reads` lists."""


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()


class Fingerprint(msgspec.Struct, kw_only=True):
    """Everything that decides a step's result."""

    op: str
    op_version: int
    code: str = ""
    """A digest of the source of the plugins that the step runs."""
    params: dict[str, Any]
    inputs: dict[str, str]
    """A digest, or a hub id, by parameter."""
    names: dict[str, str] = {}
    """Of the inputs that are single files. A folder's digest covers the names in it."""
    readers: dict[str, int] = {}
    """`Kind.version` for each kind of input, where it is not 1."""
    places: dict[str, str]
    """The paths that matter as paths."""

    @property
    def identity(self) -> str:
        return digest(self)

    def differences(self, new: "Fingerprint") -> Iterator[str]:
        """In words, apart from the inputs' content, of which only the caller can say more."""
        yield from changes(
            {"op": self.op, "op version": self.op_version},
            {"op": new.op, "op version": new.op_version},
        )
        if self.code != new.code:
            yield "the plugin's code changed"
        for kind in sorted({*self.readers, *new.readers}):
            if self.readers.get(kind) != new.readers.get(kind):
                yield f"this release reads a {kind} differently"
        yield from changes(self.params, new.params)
        yield from changes(self.places, new.places)
        for name, was in self.names.items():
            if was != new.names.get(name) and self.inputs.get(name) == new.inputs.get(name):
                renamed = f"{name} was renamed from {was} to {new.names.get(name)}"
                yield "a file that its input names was renamed" if name == NAMED_FILES else renamed
