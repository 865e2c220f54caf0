"""What the released commit stored still opens, and what it offered still imports."""

import ast
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.ops.families.token_lm.support import save_language_model
from tests.ops.speech_codecs.support import save_codec
from tests.ops.training.support import encoder_step, logged, needs_coqui, saved
from tests.support import ROOT, SAMPLE_CORPUS, step

RELEASE = "0725f88"
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release") / "voxrecipe"
    folder.mkdir()
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone lacks the commit {RELEASE}; run `git fetch --unshallow`")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@pytest.fixture(scope="module")
def released_python(source):
    """An interpreter with the release's Python code, and this environment's libraries."""
    groups = re.findall(
        r'\[project.entry-points."(.*)"\]\n((?:.+\n)+)', (source / "pyproject.toml").read_text()
    )
    (info := source.parent / "voxrecipe-0.1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: voxrecipe\nVersion: 0.1.0\n")
    entries = "".join(f"[{group}]\n{lines}" for group, lines in groups)
    (info / "entry_points.txt").write_text(entries.replace('"', ""))
    (source / "__init__.py").touch()
    venv.create(source.parent / "venv", symlinks=True)
    (site,) = source.parent.glob("venv/lib/*/site-packages")
    libraries = [path for path in sys.path if path.endswith("site-packages")]
    (site / "release.pth").write_text("\n".join([str(source.parent), *libraries]))
    python = source.parent / "venv" / "bin" / "python"
    where = "import voxrecipe.ops.models.ecapa as module; print(module.__file__)"
    assert subprocess.check_output([python, "-c", where], text=True).startswith(str(source))
    return python


@needs_coqui
def test_a_released_run_is_cached_resumes_and_verifies(project, released_python):
    corpus = shutil.copytree(SAMPLE_CORPUS, project.folder / "corpus")
    save_codec("mimi", project.folder / "codec")
    save_language_model(project.folder / "lm")
    audio, short = "${steps.audio.dataset}", {"batch_size": 1, "max_steps": 2}
    tuning = {"checkpoint": "${steps.encoder.checkpoint}", "data": audio, "crop_seconds": 0.25}
    steps = [
        step("audio", "resample", input="corpus/uz-male", sample_rate=22050, language="uz"),
        step("tokens", "tokenize", data="corpus/uz-female", tokenizer="codec"),
        encoder_step("encoder", data="corpus", max_steps=2),
        encoder_step("peaked", data="corpus", max_steps=2, eval_every=1, lr=0.3),
        step("tune", "optimize", **tuning | {"data": "corpus"}, **short),
        step("voice", "train-ddp", task="vits", data=audio, model={"preset": "tiny"}, **short),
        step("lm", "optimize", checkpoint="lm", data="${steps.tokens.tokens}", **short),
        step("gguf", "export", checkpoint="${steps.tune.checkpoint}"),
    ]
    project.write(*steps)
    command = [released_python, "-m", "voxrecipe.runner", "run", project.recipe]
    made = subprocess.run(command, cwd=project.folder, capture_output=True, text=True)
    assert made.returncode == 0, made.stderr
    lock = project.recipe.with_suffix(".lock").read_bytes()
    assert {each["status"] for each in project.run("--locked").steps.values()} == {"cached"}
    assert project.recipe.with_suffix(".lock").read_bytes() == lock

    found = project.run().steps
    assert {id: each["reasons"] for id, each in found.items() if each["status"] != "cached"} == {}
    assert found["gguf"]["params"]["dtype"] == "f16"

    best = Path(found["peaked"]["outputs"]["best"])
    rows = [row for row in logged(project, "eval", "peaked") if row["step"]]
    winner = min(rows, key=lambda row: row["held_out_loss"])["step"]
    assert winner == 1  # Not the last step, whose weights the release published.
    snapshot = saved(project, "peaked")[0]
    assert (best / "model.safetensors").read_bytes() == (
        snapshot / "model.safetensors"
    ).read_bytes()
    for id in ("voice", "lm"):
        assert Path(found[id]["outputs"]["best"], "voxrecipe.json").is_file()

    model, checkpoint = found["gguf"]["outputs"]["model"], found["tune"]["outputs"]["checkpoint"]
    assert "through the stored probe" in project.cli("verify", model).stdout
    assert "OK" in project.cli("verify", model, "--checkpoint", checkpoint).stdout
    project.cli("speak", found["voice"]["outputs"]["checkpoint"], "salom")

    longer = [f"--set={id}.max_steps=3" for id in ("tune", "voice", "lm")]
    resumed = project.run(*longer).steps
    resumed["encoder"] = project.run("--set=encoder.max_steps=3", "--until=encoder").steps[
        "encoder"
    ]
    for id in ("encoder", "tune", "voice", "lm"):
        assert (resumed[id]["metrics"]["resumed_from"], resumed[id]["metrics"]["steps"]) == (2, 3)
    back = project.run("--locked").steps
    assert {each["status"] for each in back.values()} == {"cached"}
    assert {back[id]["restored_from"] for id in ("encoder", "voice", "lm")} == {"retired"}

    shutil.copy(corpus / "uz-male" / "16.flac", corpus / "uz-female")
    metrics = project.run("--until=tokens").steps["tokens"]["metrics"]
    assert (metrics["processed"], metrics["reused"]) == (1, 6)


def public_names(source):
    for folder in ("runner", "ops", "cpp_check"):
        for file in (source / folder).rglob("*.py"):
            module = ".".join(file.relative_to(source.parent).with_suffix("").parts)
            for listed in re.findall(r"^__all__ = (\[.*?\])", file.read_text(), re.M | re.S):
                for name in ast.literal_eval(listed):
                    yield module.removesuffix(".__init__"), name
    pages = [source / "README.md", *source.glob("docs/**/*.md"), *source.glob("examples/*/*.py")]
    for page in pages:
        for module, names in re.findall(r"from (voxrecipe\S*) import (.+)", page.read_text()):
            yield from ((module, name) for name in names.split(", "))
    yield "voxrecipe.ops.training.params", "TrainingParams"
    yield "voxrecipe.ops.training.plan", "Plan"
    yield "voxrecipe.ops.training.task", "Task"


def test_every_released_name_still_imports(source):
    names = set(public_names(source))
    assert len(names) > 80
    for module, name in names:
        exec(f"from {module} import {name}", {})
