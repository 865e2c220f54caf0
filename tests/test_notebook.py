"""The notebook's commands are still valid. `make notebook` runs them for real."""

import os
import sys
from importlib.metadata import metadata
from unittest.mock import Mock

import pytest
from packaging.requirements import Requirement

from tests.notebook import notebook_for
from tests.ops.training.support import needs_coqui

URL = "https://example.org/voxrecipe.git"


@needs_coqui
@pytest.mark.parametrize(
    ("service", "has_input", "source", "url"),
    [
        ("colab", False, URL, f"git+{URL}"),
        ("kaggle", False, f"git+{URL}", f"git+{URL}"),
        ("kaggle", True, "/my clone", "file:///my%20clone"),
    ],
)
def test_each_cell_runs(project, monkeypatch, service, has_input, source, url):
    def run(module, command, *arguments):
        seen[command] = " ".join(map(str, arguments))
        if command == "install":
            wanted = Requirement(arguments[-1])
            assert wanted.url == url
            assert wanted.extras <= set(metadata("voxrecipe").get_all("Provides-Extra"))
        elif command == "speak":  # It parses its arguments, and then misses the voice.
            assert "no such checkpoint" in project.cli(command, *arguments, expect=2).stderr
            (project.folder / arguments[-1]).touch()
            (names["OUT"] / "audio").mkdir(parents=True)
        else:
            project.cli(command, *arguments, *["--dry-run"] * (command == "run"))

    seen, names = {}, {}
    if has_input:
        (earlier := project.folder / "kaggle/input/day-1").mkdir(parents=True)
        (earlier / "snapshot.json").write_text("{}")
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setitem(sys.modules, "google.colab", Mock())
    for cell in notebook_for(service, project.folder, source).cells:
        if cell.cell_type == "code":
            assert not cell.outputs
            exec(cell.source, names)
            names["run"] = run
    assert list(seen) == ["install", "init", "run", "speak"]
    assert ("train.resume_from" in seen["run"]) == has_input
