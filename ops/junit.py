"""The JUnit XML that `verify` and `evaluate` leave for CI."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from voxrecipe.runner.api import UsageError, printable

_DECLARATION = "<?xml version='1.0' encoding='utf-8'?>\n"
_START = f'{_DECLARATION}<testsuites name="voxrecipe '.encode()
# Legal in a file's name, and not in XML even when escaped.
_NOT_IN_XML = {0xFFFE: "\\ufffe", 0xFFFF: "\\uffff"}


class Case(NamedTuple):
    name: str
    output: str
    failure: tuple[str, str] | None
    """Its type and its message."""


def discard(path: Path) -> None:
    """Call it before all that can fail, or CI takes an earlier run's report for this one's.

    Only our own report is deleted, so a mistyped path costs nothing.
    """
    try:
        if path.is_file():
            with path.open("rb") as file:
                is_ours = file.read(len(_START)) == _START
            if is_ours:
                path.unlink()
    except OSError as error:
        raise UsageError(f"{path}: cannot replace the JUnit report ({error.strerror}).") from error


def write(path: Path, command: str, suites: Iterable[tuple[str, Sequence[Case]]]) -> None:
    root = ElementTree.Element("testsuites", name=f"voxrecipe {command}")
    for title, cases in suites:
        name, failures = printable(title), sum(case.failure is not None for case in cases)
        suite = ElementTree.SubElement(
            root, "testsuite", name=name, tests=str(len(cases)), failures=str(failures)
        )
        for case in cases:
            element = ElementTree.SubElement(suite, "testcase", classname=name, name=case.name)
            if case.failure:
                kind, message = case.failure
                ElementTree.SubElement(element, "failure", type=kind, message=message)
            ElementTree.SubElement(element, "system-out").text = case.output
    ElementTree.indent(root)
    document = ElementTree.tostring(root, encoding="unicode").translate(_NOT_IN_XML)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((_DECLARATION + document).encode())
    except OSError as error:
        raise UsageError(f"{path}: cannot write the JUnit report ({error.strerror}).") from error
