"""Plugins, ours included, are found through entry points and loaded when first used."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import cache_from_source, find_spec
from pathlib import Path
from typing import Any, Generic, TypeVar

from voxrecipe.runner.contract.command import Command
from voxrecipe.runner.contract.errors import UsageError
from voxrecipe.runner.contract.op import Op

T = TypeVar("T")


@cache
def _installed() -> Any:
    return entry_points()  # One scan of the environment serves every group.


class Registry(Mapping[str, T], Generic[T]):
    def __init__(self, group: str, declaration: type[T]) -> None:
        self.group = group
        self._declaration = declaration

    def __getitem__(self, name: str) -> T:
        found = [entry for entry in self._entries() if entry.name == name]
        if not found:
            raise KeyError(name)
        if len(targets := sorted({entry.value for entry in found})) > 1:
            raise UsageError(f'"{name}" is provided by {" and ".join(targets)}. Uninstall one.')
        try:
            loaded = found[0].load()
        except Exception as error:  # One broken plugin must not take the others with it.
            raise UsageError(
                f'cannot load "{name}" from {targets[0]}: {error}. Reinstall its package.'
            ) from error
        if not isinstance(loaded, self._declaration):
            raise UsageError(f"{targets[0]} must be declared with {self._declaration.__name__}().")
        return loaded

    def __contains__(self, name: object) -> bool:
        return any(entry.name == name for entry in self._entries())

    def __iter__(self) -> Iterator[str]:
        return iter(sorted({entry.name for entry in self._entries()}))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def modules_of(self, name: str) -> list[str]:
        return [entry.module for entry in self._entries() if entry.name == name]

    def load_all(self, warn: Callable[[str], None]) -> dict[str, T]:
        """Those that load. `warn` hears what is wrong with each of the others."""
        loaded = {}
        for name in self:
            try:
                loaded[name] = self[name]
            except UsageError as error:
                warn(str(error))
        return loaded

    def _entries(self) -> list[EntryPoint]:
        return list(_installed().select(group=self.group))


OPS: Registry[Op[Any]] = Registry("voxrecipe.ops", Op)
COMMANDS: Registry[Command] = Registry("voxrecipe.commands", Command)

_sources: dict[str, str] = {}
"""For the top-level packages of each plugin, a digest of the source that this process runs."""


def code_of(modules: Iterable[str]) -> str:
    """Empty for our own modules, whose changes `Op.version` announces."""
    digests = {_sources.get(module.partition(".")[0]) for module in modules}
    return "+".join(sorted(filter(None, digests)))


def refresh_plugins() -> None:
    """Forget the modules of a plugin that was edited, as happens under a notebook's kernel."""
    installed = _installed()
    groups = (group for group in installed.groups if group.startswith("voxrecipe."))
    entries = [entry for group in groups for entry in installed.select(group=group)]
    plugins = {
        (entry.module.partition(".")[0], *(entry.dist.read_text("top_level.txt") or "").split())
        for entry in entries
        if not entry.module.startswith("voxrecipe.")
    }
    for packages in plugins:
        files = sorted({file for package in packages for file in _source_files(package)})
        digest = hashlib.sha256(b"\0".join(map(Path.read_bytes, files))).hexdigest()[:16]
        if _sources.get(packages[0]) != digest and _drop_stale_bytecode(files, packages[0]):
            # Ops are declared from the families that they find, so they are read again too.
            stale = {*packages, *(entry.module for entry in entries if entry.group == OPS.group)}
            for name in list(sys.modules):
                if name in stale or name.partition(".")[0] in stale:
                    del sys.modules[name]
        _sources.update(dict.fromkeys(packages, digest))


def _source_files(package: str) -> list[Path]:
    if not (spec := find_spec(package)):
        return []
    folders = spec.submodule_search_locations
    found = (file for each in folders or () for file in Path(each).rglob("*.py"))
    return [file for file in (found if folders else [Path(spec.origin or "")]) if file.is_file()]


def _drop_stale_bytecode(files: list[Path], package: str) -> bool:
    """Returns whether this process may have imported `package` before its last edit."""
    import psutil

    edited = {file: file.stat().st_mtime for file in files}
    for file, time in edited.items():
        # Python goes by the size and the second, and so misses a quick edit of one character.
        with suppress(OSError):
            if os.path.getmtime(bytecode := cache_from_source(str(file))) <= time:
                os.unlink(bytecode)
    is_newer = max(edited.values(), default=0) > psutil.Process().create_time()
    return package in sys.modules and (package in _sources or is_newer)
