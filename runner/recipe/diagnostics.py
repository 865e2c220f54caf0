"""Faults in a recipe, gathered so that a person sees all of them at once."""

from collections.abc import Iterable
from dataclasses import dataclass

from voxrecipe.runner.contract.errors import UsageError
from voxrecipe.runner.contract.paths import without_secrets
from voxrecipe.runner.recipe.nodes import Place

_SNIPPET_WIDTH = 100


@dataclass(frozen=True)
class Diagnostic:
    place: Place
    message: str

    def __str__(self) -> str:
        place = self.place
        heading = f"{place.source}:{place.line}:{place.column}: {without_secrets(self.message)}"
        if not place.snippet.strip():
            return heading
        start = max(0, place.column - _SNIPPET_WIDTH * 3 // 4)
        snippet = without_secrets(place.snippet)[start : start + _SNIPPET_WIDTH].replace("\t", " ")
        return f"{heading}\n    {snippet}\n    {'^':>{place.column - start}}"


class RecipeError(UsageError):
    """The recipe cannot run. `diagnostics` holds every fault, in the order of the text."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = sorted(
            dict.fromkeys(diagnostics),
            key=lambda fault: (fault.place.source, fault.place.line, fault.place.column),
        )
        super().__init__("\n".join(map(str, self.diagnostics)))


class Faults:
    def __init__(self, found: list[Diagnostic] | None = None, prefix: str = "") -> None:
        self._found = [] if found is None else found
        self._prefix = prefix

    def __len__(self) -> int:
        return len(self._found)

    def add(self, place: Place, message: str) -> None:
        self._found.append(Diagnostic(place, self._prefix + message))

    def in_step(self, step_id: str) -> "Faults":
        return Faults(self._found, f'step "{step_id}": ')

    def fatal(self, place: Place, message: str) -> RecipeError:
        """The error to raise for a fault past which nothing more can be checked."""
        self.add(place, message)
        return RecipeError(self._found)

    def raise_any(self) -> None:
        if self._found:
            raise RecipeError(self._found)
