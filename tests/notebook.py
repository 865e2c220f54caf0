"""Runs the notebook's cells on two days, with the machine wiped in between.

    python -m tests.notebook [kaggle] [colab]

Each day has a new environment, which borrows this one's libraries as a notebook has its own torch.
Folders stand in for /kaggle and /content. Kaggle installs this folder, and Colab its last commit.
"""

import json
import os
import shutil
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

import nbformat
from jupyter_client import KernelManager
from nbclient import NotebookClient

from tests.support import ROOT, SAMPLE_CORPUS

SERVICES = "kaggle", "colab"
_COLAB = """
import sys, unittest.mock
sys.modules["google.colab"] = unittest.mock.Mock()
"""
_KAGGLE = "import os; os.environ['KAGGLE_KERNEL_RUN_TYPE'] = 'Batch'"
_STEPS = 6
_TINY = {"model": {"preset": "tiny"}, "batch_size": 2, "epochs": None, "max_steps": _STEPS}


def notebook_for(service, machine, source, extra=""):
    """With its settings filled in, and the service's folders inside `machine`."""
    notebook = nbformat.read(ROOT / "notebooks" / "voice.ipynb", as_version=4)
    nbformat.validate(notebook)
    corpus = SAMPLE_CORPUS / "uz-male"
    for cell in notebook.cells:
        for folder in ("/kaggle", "/content"):
            cell.source = cell.source.replace(f'"{folder}', f'"{machine}{folder}')
        if "parameters" in cell.metadata.get("tags", ()):
            given = f"SOURCE, CORPUS = {source!r}, {str(corpus)!r}"
            cell.source += f"\n{given}\n{extra}\n{_KAGGLE if service == 'kaggle' else _COLAB}"
    return notebook


def run_day(service, machine, max_time):
    """Returns the training's record."""
    is_kaggle, environment = service == "kaggle", machine / "venv"
    folder = machine / ("kaggle/working" if is_kaggle else "content")
    folder.mkdir(parents=True, exist_ok=True)
    venv.create(environment)
    libraries = "\n".join(path for path in sys.path if path.endswith("site-packages"))
    site = Path(sysconfig.get_path("purelib", vars={"base": environment}))
    (site / "libraries.pth").write_text(libraries)

    tiny = {f"train.{name}": value for name, value in _TINY.items()}
    source = str(ROOT) if is_kaggle else f"file://localhost{ROOT}"  # pip 23 wants a host.
    notebook = notebook_for(
        service, machine, source, f"MAX_TIME = {max_time!r}; SETTINGS |= {tiny}"
    )
    kernel = KernelManager(transport="ipc", ip=str(machine / "kernel"))
    kernel.kernel_spec.argv[0] = str(environment / "bin" / "python")
    client = NotebookClient(notebook, km=kernel, resources={"metadata": {"path": folder}})
    try:
        client.execute(cleanup_kc=True)
    finally:
        outputs = [each for cell in notebook.cells for each in cell.get("outputs", ())]
        print(*(each.get("text", "") for each in outputs), sep="", flush=True)

    out = folder / ("voice" if is_kaggle else "drive/MyDrive/voice")
    assert (site / "voxrecipe" / "runner").is_dir(), "nothing was installed"
    assert any(out.glob("onnx/voice/*.onnx")), "no voice was exported"
    assert any("<audio" in each.get("data", {}).get("text/html", "") for each in outputs)
    steps = json.loads((out / "run.json").read_text())["steps"]
    return next(step for step in steps if step["id"] == "train")


def carry_over(service, old, new):
    """Neither service is trusted with links, and Kaggle not with hidden files either."""

    def lost(folder, names):
        hidden = [name for name in names if service == "kaggle" and name.startswith(".")]
        return hidden + [name for name in names if Path(folder, name).is_symlink()]

    if service == "kaggle":
        shutil.copytree(old / "kaggle/working", new / "kaggle/input/day-1", ignore=lost)
    else:
        shutil.copytree(old / "content/drive", new / "content/drive", ignore=lost)


def check(service):
    with tempfile.TemporaryDirectory(prefix="voxrecipe-") as scratch:
        machine, wiped = Path(scratch, "machine"), Path(scratch, "wiped")
        stopped = run_day(service, machine, "1s")["metrics"]["steps"]
        carry_over(service, machine.rename(wiped), machine)
        shutil.rmtree(wiped)
        train = run_day(service, machine, "1h")
    assert 0 < stopped == train["metrics"]["resumed_from"] < train["metrics"]["steps"] == _STEPS
    assert not train["lineage"], train["lineage"]
    print(f"{service}: stopped at step {stopped}, and went on from there to step {_STEPS}")


if __name__ == "__main__":
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    for each in sys.argv[1:] or SERVICES:
        check(each)
