import os
import shutil
from pathlib import Path

import pytest

from tests.support import ROOT, Project

# Tests and their ranks share cores, where threads that spin as they wait slow a step fiftyfold.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def _do_without(reason):
    (pytest.fail if os.environ.get("VOXRECIPE_TEST_STRICT") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def data():
    """Real speech and golden values, which are not part of the repository."""
    folder = Path(os.environ.get("VOXRECIPE_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        _do_without(f"no test data in {folder}; set VOXRECIPE_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def chromium():
    return shutil.which("chromium") or _do_without("chromium is not on PATH")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
