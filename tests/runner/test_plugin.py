"""The documented plugin, installed by pip."""

import json
import shutil

import pytest
import soundfile

from tests.support import ROOT, SAMPLE_CORPUS, install_example, step


@pytest.mark.slow
def test_installed_plugin_gets_validation_caching_docs_and_a_report(project):
    environment = install_example("voxrecipe-peaks", project)

    def cli(*args):
        process = project.spawn(*args, env=environment)
        stdout, stderr = process.communicate()
        return stderr if process.returncode else stdout

    corpus = shutil.copytree(SAMPLE_CORPUS / "uz-female", project.folder / "corpus")
    project.write(step("outline", "peaks", data="corpus", points=8))
    assert "Values in each outline." in cli("ops", "peaks")
    assert 'Did you mean "points"?' in cli("validate", project.recipe, "--set", "outline.point=1")

    page = (ROOT / "docs" / "how-to" / "write-an-op.md").read_text()
    (project.folder / "documented.yaml").write_text(page.split("```yaml\n")[1].split("```")[0])
    assert ": ok" in cli("validate", "--recipe-only", "documented.yaml")

    cli("run", project.recipe)
    clip = sorted(corpus.glob("*.flac"))[0]
    soundfile.write(clip, [0.5] * 4000 + [0.25] * 4000, 16000)
    (outline,) = json.loads(cli("run", project.recipe, "--json"))["steps"]
    assert outline["metrics"] == {"processed": 1, "reused": 5, "failed": 0}
    folder = project.out / "outline" / "peaks"
    index = json.loads((folder / "index.json").read_text())
    assert json.loads((folder / index[clip.stem]).read_text()) == [0.5] * 4 + [0.25] * 4
    assert "Loudest clips" in (project.out / "report.html").read_text()
