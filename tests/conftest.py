import gc
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.fork_server import ForkServer
from tests.support import ROOT, Project
from voxrecipe.ops.models.devices import choose_gpus
from voxrecipe.ops.training.launch import local

# Tests and their ranks share cores, where threads that spin as they wait slow a step fiftyfold.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# Each tuning notes where its base lies, and each worker has its own copy of the same base.
_WORKER = f"{os.getuid()}-{os.environ.get('PYTEST_XDIST_WORKER', 'main')}"
os.environ["HF_ASSETS_CACHE"] = f"{tempfile.gettempdir()}/voxrecipe-tests-{_WORKER}"
if "PYTEST_XDIST_WORKER" in os.environ:  # The other workers have the other cores.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
gc.set_threshold(100_000)  # As the program does. Each full collection walks all of torch.

_NOT_INSTALLABLE = ("GPU", "cannot be fetched", "no test data", "lacks the commit")
"""Words in the reasons of the only skips that `.ci/run` allows."""


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: needs a GPU that this torch can run on")


def pytest_collection_modifyitems(items):
    """The longest tests lie at the top level. Last, they would keep one worker waiting."""
    items.sort(key=lambda item: item.path.parent != ROOT / "tests")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("VOXRECIPE_TEST_STRICT"):
        reason = str(report.longrepr)
        if not any(words in reason for words in _NOT_INSTALLABLE):
            report.outcome, report.longrepr = "failed", f"VOXRECIPE_TEST_STRICT forbids {reason}"
    return report


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not choose_gpus("auto", warn=print):
        pytest.skip("no GPU that this torch can run on")


@pytest.fixture(scope="session", autouse=True)
def _forked_agents():
    with closing(ForkServer()) as server, pytest.MonkeyPatch.context() as patch:
        # A fork breaks macOS's libraries and CUDA.
        if sys.platform == "linux" and not shutil.which("nvidia-smi"):
            patch.setattr(local, "subprocess", server)
        yield


def _program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


@pytest.fixture(scope="session")
def data():
    """Real speech and golden values, which are not part of the repository."""
    named = os.environ.get("VOXRECIPE_TEST_DATA")
    folder = Path(named or ROOT.parent / "shared" / "data")
    if not folder.is_dir():
        missing = pytest.fail if named else pytest.skip
        missing(f"no test data in {folder}; set VOXRECIPE_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def chromium():
    return _program("chromium")


@pytest.fixture(scope="session")
def weed():
    """SeaweedFS."""
    return _program("weed")


@pytest.fixture(scope="session")
def espeak():
    return _program("espeak-ng")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(params=["qwen-tts", pytest.param("transformers", marks=pytest.mark.slow)])
def golden(request, tmp_path):
    """A speaker encoder with a clip, and every layer's output from another library."""
    from tests.cpp_check import golden

    if request.param == "qwen-tts":
        return golden.from_qwen_tts(request.getfixturevalue("data"))
    return golden.from_librosa_and_transformers(tmp_path)


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small disk takes root on Linux")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)
