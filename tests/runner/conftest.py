import os
from pathlib import Path

import pytest

from tests.support import ROOT, step
from voxrecipe.runner import plugins

TOYS = ROOT / "tests" / "runner" / "toys"
ENTRY_POINTS = """
[voxrecipe.ops]
upper = toy_ops:UPPER
join = toy_ops:JOIN
fit = toy_ops:FIT
grade = toy_ops:GRADE
index = toy_ops:INDEX
lookup = toy_ops:LOOKUP
spill = toy_ops:SPILL
snapshots = toy_training:OP
broken = no_such_package:OP
"""


@pytest.fixture(scope="package", autouse=True)
def toy_ops(tmp_path_factory):
    """Make the toy ops known as an installer would, here and to child processes."""
    site = tmp_path_factory.mktemp("site")
    info = site / "toy_ops-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: toy-ops\nVersion: 1\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        patch.syspath_prepend(TOYS)
        patch.setenv("PYTHONPATH", os.pathsep.join([str(site), str(TOYS)]))
        plugins._installed.cache_clear()
        yield
    plugins._installed.cache_clear()


@pytest.fixture
def texts(project) -> Path:
    """Three texts, and a recipe that shouts and joins them."""
    folder = project.folder / "texts"
    (folder / "deep").mkdir(parents=True)
    for name, text in {"a.txt": "one", "b.txt": "two", "deep/c.txt": "three"}.items():
        (folder / name).write_text(text)
    project.write(
        step("audio", "upper", input="${vars.corpus}"),
        step("train", "join", data="${steps.audio.texts}"),
        vars={"corpus": "texts"},
    )
    return folder
