"""The checks of one file, as they are made."""

from typing import Literal

from voxrecipe.cpp_check import Check
from voxrecipe.runner.api import printable

Status = Literal["pass", "warn", "fail"]


class Findings:
    def __init__(self) -> None:
        self.checks: list[Check] = []

    def add(self, status: Status, id: str, subject: str, message: str) -> None:
        self.checks.append(Check(id, status, _one_line(subject), _one_line(message)))

    def fail(self, id: str, subject: str, message: str) -> None:
        self.add("fail", id, subject, message)

    def passed(self, id: str, message: str) -> None:
        """Record a pass, unless this check has found something."""
        if all(check.id != id for check in self.checks):
            self.add("pass", id, "", message)

    def has_failed(self, *prefixes: str) -> bool:
        return any(
            check.status == "fail" and check.id.startswith(prefixes) for check in self.checks
        )


def _one_line(text: str) -> str:
    return printable(text.replace("\n", "\\n"))
