"""What can be wrong with a corpus, and how much it matters."""

from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec

from voxrecipe.runner.api import first_few, printable

Severity = Literal["error", "warning"]

CHECKS: dict[str, Severity] = {
    "missing-audio": "error",
    "undecodable": "error",
    "truncated": "error",
    "not-finite": "error",
    "silent": "error",
    "duplicate-id": "error",
    "empty-text": "error",
    "bad-transcript": "error",
    "bad-row": "error",
    "bad-segment": "error",
    "bad-name": "error",
    "guess": "warning",
    "wrong-encoding": "warning",
    "speaking-rate": "warning",
    "clipping": "warning",
    "duplicate-audio": "warning",
    "no-transcript": "warning",
    "unused-transcript": "warning",
    "unused-file": "warning",
    "no-speaker": "warning",
    "skipped-row": "warning",
    "wrong-duration": "warning",
    "very-short": "warning",
    "long-clip": "warning",
    "half-pair": "warning",
    "unsure-text": "warning",
    "too-short": "warning",
    "too-long": "warning",
}
"""Every check, gravest first. An error leaves its clip out, and is what `on_error` acts on."""


class Finding(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    check: str
    severity: Severity
    clip: str | None
    """The clip's id, or None where the finding is about a file or a row that names no clip."""
    origin: str
    """`metadata.csv:212`, or a path, relative to the corpus."""
    message: str
    path: str | None = None
    """For audio that is missing, the absolute path that the row gives it."""

    @classmethod
    def of(
        cls, check: str, clip: str | None, origin: str, message: str, path: str | None = None
    ) -> "Finding":
        return cls(check, CHECKS[check], clip, origin, message, path)

    def __str__(self) -> str:
        # In a folder layout the origin is the clip's own path, which says it all.
        is_path = not self.origin.rpartition(":")[2].isdigit()
        clip = "" if self.clip is None or is_path else f"{self.clip}: "
        return printable(f"{self.origin}: {clip}{self.message}")


def by_check(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    groups: dict[str, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(finding.check, []).append(finding)
    return groups


def listed(findings: Iterable[Finding], most: int, see: str) -> Iterator[str]:
    """Up to `most` lines for each check, so that one common fault hides no other."""
    for check, same in by_check(findings).items():
        yield from (f"{line} [{check}]" for line in first_few(same, most, see))
