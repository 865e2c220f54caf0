"""The services that the runner gives to a running op."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import msgspec

from voxrecipe.runner.contract.console import Console
from voxrecipe.runner.contract.sections import Section

T = TypeVar("T")
R = TypeVar("R")

RELEASED_PARAMS = "released-params.json"
"""In the folder of an attempt that c42c3ad or an earlier release began: its step's parameters."""


class Item(msgspec.Struct, frozen=True, gc=False):
    """One file's worth of work. Paths are strings: a million `Path` objects cost seconds."""

    source: str
    """Absolute path of the file whose content decides the result, or a part of it."""
    name: str
    """The wanted place in the output folder, such as `audio/ann/clip.wav`.

    The runner makes it safe and adds a piece of the key (`audio/ann/clip.3fa94c1e07b2.wav`), so a
    new result never overwrites the file that the last good manifest names.
    """


class Done(msgspec.Struct, Generic[R], frozen=True, gc=False):
    result: R
    file: str | None
    """Relative to the output folder. None if the work wrote nothing, or it is not kept."""
    reused: bool


class Failed(msgspec.Struct, frozen=True, gc=False):
    reason: str


class Attempt(msgspec.Struct, frozen=True):
    """An earlier run of a step, finished or not."""

    folder: Path
    overrides: frozenset[str]
    """The `--set` names that it had. Only a run that has them too may depend on it."""
    is_replaced: bool
    """It was made only for the recipe and the `--set` that this run is for."""


class Memo(Protocol[R]):
    """Results that are costly to compute. They survive a kill, and travel with the step's result.

    When the step succeeds, those that it has neither looked for nor added are forgotten.
    """

    def key(self, *causes: object) -> str:
        """`causes` are the JSON values that decide a result, beside the op's version."""

    def find(self, keys: Sequence[str]) -> dict[str, R]:
        """Those that are known. Under `--force`, none is."""

    def add(self, results: Mapping[str, R]) -> None:
        """Save results, from any thread."""


class Step(Console, Protocol):
    """Warnings are kept, and shown again whenever the step is found cached."""

    @property
    def id(self) -> str: ...

    @property
    def op_version(self) -> int:
        """`Op.version`. Store it with anything in `work` that a later run may reuse."""

    @property
    def code(self) -> str:
        """A digest of the source of the step's plugins, or empty. Store it beside `op_version`."""

    @property
    def work(self) -> Path:
        """A lasting folder of this step's own, for what must survive a failure or a kill."""

    @property
    def overrides(self) -> frozenset[str]:
        """The names that `--set` changed, which make this run an experiment."""

    @property
    def forced(self) -> bool:
        """Whether `--force` asks to redo work that could be reused."""

    @property
    def stop_requested(self) -> bool:
        """True after Ctrl-C or SIGTERM. Save what is worth saving, then raise KeyboardInterrupt.

        `map`, `map_items` and `digests` do so themselves.
        """

    def output(self, name: str, filename: str | None = None) -> Path:
        """Where to create the output `name`, a file or a folder. Success publishes it.

        `filename` replaces the declared one. With `folder/file`, later steps get the file, and all
        else that you put in the folder is published with it.
        """

    def digests(self, paths: Sequence[str]) -> list[str | None]:
        """Each file's SHA-256, or None if it is unreadable. Unchanged files are not read again.

        A part of a file (see `split_part`) gets a digest of its own, made from the file's.
        """

    def map(
        self,
        label: str,
        work: Callable[[T], R],
        jobs: Sequence[T],
        threads: int | None = None,
        cancel: Callable[[], object] = tuple,
    ) -> list[R]:
        """`map_threads`, with a progress bar, until the step is asked to stop."""

    def memo(self, kind: type[R]) -> Memo[R]:
        """For per-item results that no output file holds. `kind` is a type that msgspec encodes."""

    def map_items(
        self,
        items: Sequence[Item],
        work: Callable[[str, Path], R],
        *,
        returns: type[R],
        into: str,
        settings: object,
        digests: Sequence[str | None] | None = None,
        workers: int | None = None,
        keep: Callable[[R], bool] | None = None,
    ) -> list[Done[R] | Failed]:
        """Call `work(source, destination)`, on threads, for each item that has no result yet.

        A result is keyed by the source's content, `settings` and the op's version; both it and
        `settings` must be something that msgspec encodes. `work` may write `destination`, which
        joins the output folder `into` on success. It raises `ItemError` for a bad item; any other
        exception stops the step. Finished items survive both, and a kill. Results come back in
        the order of `items`, and `workers` defaults to the number of cores.

        The file of a result that `keep` refuses stays out of the output, but is stored for a later
        run. `digests` stand for the sources' content, where more than their bytes decides it.
        """

    def relative(self, path: str) -> str:
        """A resolved path, from the step's folder if it is in the run's or the recipe's folder."""

    def track(self, paths: Iterable[str]) -> None:
        """Rerun this step if any of these files, which it keeps outside its outputs, changes.

        Spell each as the outputs do: absolute, or by `relative`.
        """

    def begin_attempt(self) -> tuple[Path, list[Attempt]]:
        """A lasting folder for this identity alone, and the earlier attempts, the latest first.

        The folder is among those if this identity has run before. It stays where it is when other
        settings are tried, so going back finds it. Set `Op.attempt` to use this.
        """

    def retire(self, path: Path) -> Path:
        """Move something out of the way in `work`, to where `voxrecipe clean` may delete it."""

    def locked_revision(self, hub_id: str) -> str | None:
        """Under `--locked`, the commit of `hub_id` that the lock file names."""

    def record_revision(self, hub_id: str, commit: str) -> None:
        """Put the commit of a hub model, or the digest of a download, in the lock file."""

    def show(self, *sections: Section) -> None:
        """Add to the report at once, replacing any section of the same title."""
