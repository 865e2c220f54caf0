"""A plan as the ranks hold it: in one mapped file, of which a machine keeps one copy in memory."""

import mmap
import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import chain, pairwise
from pathlib import Path
from typing import cast

import numpy as np

from voxrecipe.ops.training.plan import Example, Examples, TrainingPlan

_PAGE = 16
"""Examples in one pickle. They share its class names, and reading one of them decodes all."""
_ALIGNMENT = 64


class _Records:
    """Byte strings, end to end in one array."""

    def __init__(self, records: Sequence[bytes]) -> None:
        self._offsets = np.cumsum([0, *map(len, records)])
        self._content = np.frombuffer(b"".join(records), np.uint8)

    def __getitem__(self, index: int) -> memoryview:
        return self._content.data[self._offsets.item(index) : self._offsets.item(index + 1)]

    def __iter__(self) -> Iterator[memoryview]:
        content = self._content.data
        return (content[start:end] for start, end in pairwise(self._offsets.tolist()))


class Strings:
    """A column of text for `Examples`. It carries any file name, UTF-8 or not."""

    def __init__(self, values: Iterable[str]) -> None:
        self._records = _Records([value.encode("utf-8", "surrogatepass") for value in values])

    def __getitem__(self, index: int) -> str:
        return str(self._records[index], "utf-8", "surrogatepass")

    def __iter__(self) -> Iterator[str]:
        return (str(record, "utf-8", "surrogatepass") for record in self._records)


class PackedExamples(Examples):
    """Any family's examples, whatever their fields hold."""

    def __init__(self, examples: Iterable[Example]) -> None:
        listed = list(examples)
        # Not cast to integers: a family that gives fractions would get other batches.
        lengths = [example.length for example in listed]
        self.lengths = np.array(lengths, None if lengths else np.int64)
        starts = range(0, len(listed), _PAGE)
        self._pages = _Records([pickle.dumps(listed[start : start + _PAGE]) for start in starts])

    def example(self, index: int) -> Example:
        page, place = divmod(index, _PAGE)
        return cast(Example, pickle.loads(self._pages[page])[place])

    def __iter__(self) -> Iterator[Example]:
        return chain.from_iterable(map(pickle.loads, self._pages))


@dataclass(frozen=True, kw_only=True)
class PackedPlan(TrainingPlan):
    train: Examples
    held_out: Examples


def save_plan(plan: TrainingPlan, path: Path) -> None:
    """The file holds a pickle, then the bytes of each of the plan's arrays, `setup`'s too."""
    values = {field.name: getattr(plan, field.name) for field in fields(TrainingPlan)}
    for side in ("train", "held_out"):
        if not isinstance(values[side], Examples):
            values[side] = PackedExamples(values[side])
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(PackedPlan(**values), protocol=5, buffer_callback=buffers.append)
    arrays = [buffer.raw() for buffer in buffers]
    with path.open("wb") as file:
        pickle.dump((pickled, [len(array) for array in arrays]), file)
        for array in arrays:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            file.write(array)


def load_plan(path: Path) -> PackedPlan:
    with path.open("rb") as file:
        pickled, sizes = pickle.load(file)
        end = file.tell()
        # Copy on write, since a task may change an array of its `setup`.
        mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    arrays = []
    for size in sizes:
        start = end + -end % _ALIGNMENT
        end = start + size
        arrays.append(mapped[start:end])
    return cast(PackedPlan, pickle.loads(pickled, buffers=arrays))
