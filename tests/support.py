"""Drive voxrecipe as a user does: a folder, a recipe in it, and the command line."""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from voxrecipe.runner.cli import main

ROOT = Path(__file__).resolve().parents[1]
SAMPLE_CORPUS = ROOT / "recipes" / "speakers"


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def steps(self):
        """The steps of `run --json`, by id."""
        return {step["id"]: step for step in self.json["steps"]}


def step(id, op, **params):
    return {"id": id, "op": op, "with": params}


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.recipe = folder / "recipe.yaml"
        self.out = folder / "runs" / "test"

    def write(self, *steps, **top_level):
        """Write the recipe. Paths among the values become strings."""
        recipe = {"version": 1, "name": "test", **top_level, "steps": steps}
        plain = json.loads(json.dumps(recipe, default=str))
        self.recipe.write_text(yaml.safe_dump(plain, sort_keys=False), encoding="utf-8")

    def cli(self, *args, expect=0):
        """Call the command line in this process, which saves importing torch again."""
        stdout, stderr, previous = io.StringIO(), io.StringIO(), Path.cwd()
        os.chdir(self.folder)
        try:
            with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
                status = main([str(arg) for arg in args])
        finally:
            os.chdir(previous)
        result = Result(status, stdout.getvalue(), stderr.getvalue())
        assert expect in (None, status), f"exit {status}\n{result.stderr}\n{result.stdout}"
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def run(self, *args, expect=0):
        return self.cli("run", self.recipe, "--json", *args, expect=expect)

    def call(self, *args, expect=0, **options):
        """Like `cli`, in a process of its own."""
        process = self.spawn(*args, **options)
        stdout, stderr = process.communicate()
        assert process.returncode == expect, f"exit {process.returncode}\n{stderr}\n{stdout}"
        return Result(process.returncode, stdout, stderr)

    def spawn(self, *args, **options):
        """Start the command line in a process of its own, for signals and kills."""
        command = [sys.executable, "-m", "voxrecipe.runner", *map(str, args)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.folder, **pipes | options)


def manifest(found):
    """The clips of a step in `Result.steps`."""
    lines = Path(found["outputs"]["dataset"], "manifest.jsonl").read_text("utf-8").splitlines()
    return [json.loads(line) for line in lines]


def findings(found):
    return json.loads(Path(found["outputs"]["findings"]).read_text("utf-8"))["findings"]


def from_the_hub(name, patterns=("*.json", "*.txt", "*.safetensors")):
    """The folder of a published model. Without a network, the test is skipped."""
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=list(patterns)))
    except Exception as error:
        pytest.skip(f"{name} cannot be fetched: {type(error).__name__}")


def install_example(name, project):
    """Install a plugin of examples/ with pip, and return the environment that finds it."""
    source = shutil.copytree(ROOT / "examples" / name, project.folder / "source")
    site = project.folder / "site"
    install = ["install", "--no-index", "--no-build-isolation", "--target", site, source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    return os.environ | {"PYTHONPATH": str(site)}
