import os
from pathlib import Path

import pytest

from tests.support import Project


@pytest.fixture(scope="session")
def data():
    """Real speech and golden values, which are not part of the repository."""
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("VOXRECIPE_TEST_DATA", default))
    if not folder.is_dir():
        give_up = pytest.fail if os.environ.get("VOXRECIPE_REQUIRE_DATA") else pytest.skip
        give_up(f"no test data in {folder}; set VOXRECIPE_TEST_DATA")
    return folder


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
