"""The charts of the last report, so that the next one draws only those that changed."""

import hashlib
from pathlib import Path

import msgspec

from voxrecipe.runner.contract.files import replacing
from voxrecipe.runner.contract.sections import Bars, Histogram, Series


class ChartCache:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._old = msgspec.json.decode(path.read_bytes(), type=dict[str, str])
        except (FileNotFoundError, UnicodeError, msgspec.DecodeError):
            self._old = {}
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
        with replacing(self._path) as partial:
            partial.write_bytes(msgspec.json.encode(self._new))
