import json
import os
from importlib.metadata import version

import pytest

pytestmark = pytest.mark.slow


def test_doctor_finds_an_old_library_and_a_broken_extra(project):
    site = project.folder / "site"
    (site / "soxr-0.1.dist-info").mkdir(parents=True)
    (site / "soxr-0.1.dist-info" / "METADATA").write_text("Name: soxr\nVersion: 0.1\n")
    (site / "TTS.py").write_text("raise OSError('libtorchaudio.so: undefined symbol')")
    process = project.spawn("doctor", "--json", env=os.environ | {"PYTHONPATH": str(site)})
    stdout, _ = process.communicate()
    checks = {check["subject"]: check for check in json.loads(stdout)["checks"]}

    assert process.returncode == 1
    assert {name for name in checks if checks[name]["status"] == "fail"} == {"soxr", "extra vits"}
    assert 'pip install "soxr>=' in checks["soxr"]["advice"]
    assert "undefined symbol" in checks["extra vits"]["detail"]
    assert checks["torch"]["detail"] == version("torch")
    assert checks["ggml"]["status"] == "ok"
