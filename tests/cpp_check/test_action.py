"""The last step of the GitHub Action, run as a runner does, on the program that is built."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.cpp_check.encoders import PROGRAM
from tests.cpp_check.models import convert, llama

ACTION = yaml.safe_load((Path(__file__).parents[2] / "action.yml").read_text())


@pytest.mark.parametrize(
    ("inputs", "status", "words"),
    [
        ({"complete": "true", "strict": "true"}, 0, "30 of 30"),
        ({"files": "my models/*.gguf\nbad $(x).gguf\n"}, 1, "swapped with"),
        ({"checkpoint": "none"}, 0, "not proved"),
        ({"checkpoint": ""}, 2, "takes a path"),
        ({"strict": "yes"}, 2, "unknown option"),
        ({"files": "absent/*.gguf"}, 2, "not found"),
    ],
)
def test_the_inputs_reach_the_program(tmp_path, inputs, status, words):
    llama().save(tmp_path / "my models")
    (file := convert(llama())).write(tmp_path / "my models" / "good.gguf")
    file.swap("blk.0.ffn_up", "blk.0.ffn_gate")
    file.write(tmp_path / "bad $(x).gguf")
    (tmp_path / "voxrecipe-check").symlink_to(PROGRAM.parent)

    given = {name: about.get("default") for name, about in ACTION["inputs"].items()}
    given |= {"files": "my models/*.gguf", "checkpoint": "my models"} | inputs
    step = ACTION["runs"]["steps"][-1]
    env = {k: given[re.fullmatch(r"\${{ inputs\.(.*) }}", v)[1]] for k, v in step["env"].items()}
    result = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", step["run"]],
        cwd=tmp_path,
        env={**os.environ, **env, "RUNNER_TEMP": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == status and words in result.stdout + result.stderr
    assert (tmp_path / "verify.xml").exists() == (status < 2)
