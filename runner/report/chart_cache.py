"""The charts of the last report, so that the next one draws only those that changed."""

import hashlib
from pathlib import Path

import msgspec

from voxrecipe.runner.contract.sections import Bars, Histogram, Series
from voxrecipe.runner.engine import listing


class ChartCache:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._old = listing.load_mapping(path)
        self._new: dict[str, str] = {}

    def draw(self, section: Series | Bars | Histogram) -> bytes:
        key = hashlib.sha256(msgspec.msgpack.encode(section)).hexdigest()
        if key in self._old:
            self._new[key] = self._old[key]
        else:
            from voxrecipe.runner.report import charts

            self._new[key] = charts.draw(section)
        return self._new[key].encode()

    def save(self) -> None:
        listing.save(self._path, self._new, self._new.values())
