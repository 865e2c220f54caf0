"""Random histories give what fresh runs give. `make soak` plays many more."""

import re
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.slow
@pytest.mark.parametrize(("world", "histories"), [("toy", 10), ("real", 2)])
def test_no_history_changes_a_result_or_loses_an_edit(world, histories):
    command = [sys.executable, "-m", "tests.histories", world, f"--histories={histories}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) runs compared", done.stdout)[1]) > 3 * histories
