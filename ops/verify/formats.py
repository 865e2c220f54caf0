"""Reports as JSON and as JUnit XML."""

import json
from collections.abc import Sequence
from xml.etree import ElementTree

import msgspec

from voxrecipe.cpp_check import FileReport
from voxrecipe.runner.api import printable

REPORT_VERSION = 1


def to_json(reports: Sequence[FileReport]) -> str:
    files = [
        {
            "path": report.path,
            "ok": report.ok,
            "checks": msgspec.to_builtins(report.checks),
            "evidence": report.evidence,
            # JSON has no infinity. msgspec writes null for it, where `json` would write no JSON.
            "layers": json.loads(msgspec.json.encode(report.layers)),
        }
        for report in reports
    ]
    ok = all(report.ok for report in reports)
    return json.dumps({"version": REPORT_VERSION, "ok": ok, "files": files}, indent=2) + "\n"


def to_junit(reports: Sequence[FileReport], *, strict: bool) -> bytes:
    """A suite for each file and a case for each check. Warnings pass, unless `strict`."""
    failing = ("fail", "warn") if strict else ("fail",)
    root = ElementTree.Element("testsuites", name="voxrecipe verify")
    for report in reports:
        path = printable(report.path)
        failures = sum(check.status in failing for check in report.checks)
        suite = ElementTree.SubElement(
            root, "testsuite", name=path, tests=str(len(report.checks)), failures=str(failures)
        )
        for check in report.checks:
            name = f"{check.id} {check.subject}".rstrip()
            case = ElementTree.SubElement(suite, "testcase", classname=path, name=name)
            if check.status in failing:
                ElementTree.SubElement(case, "failure", type=check.id, message=check.message)
            ElementTree.SubElement(case, "system-out").text = f"{check.status}: {check.message}"
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return document
