"""Standard output and error that take any text, and say which of them could not be written."""

import io
import sys

from voxrecipe.runner.contract.errors import writing

OUTPUT = "standard output"


class _Output(io.TextIOWrapper):
    def write(self, text: str, /) -> int:
        with writing(OUTPUT):
            return super().write(text)

    def flush(self) -> None:
        with writing(OUTPUT):
            super().flush()


def set_up() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and stream.encoding != "utf-8":
            # An ASCII locale says nothing of the terminal, and JSON and Markdown must be UTF-8.
            is_utf8 = stream.encoding == "ascii" or not stream.isatty()
            stream.reconfigure(encoding="utf-8" if is_utf8 else None, errors="backslashreplace")
    if isinstance(old := sys.stdout, io.TextIOWrapper):
        sys.stdout = _Output(
            old.buffer,
            old.encoding,
            old.errors,
            line_buffering=old.line_buffering,
            write_through=old.write_through,
        )
