"""Plugins, ours included, are found through entry points and loaded when first used."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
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
