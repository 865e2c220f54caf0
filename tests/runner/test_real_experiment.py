"""Going back, cleaning and sharing with the real ops, in two launches."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from tests.ops.families.token_lm.support import save_language_model
from tests.ops.speech_codecs.support import save_codec
from tests.ops.training.support import logged, published
from tests.runner.test_shared_cache import clone_of, origins
from tests.support import SAMPLE_CORPUS, step


@pytest.mark.slow
def test_tokens_and_a_training_are_taken_back_and_shared(project, tmp_path_factory):
    shutil.copytree(SAMPLE_CORPUS / "uz-female", project.folder / "corpus")
    save_codec("mimi", project.folder / "codec")
    save_language_model(project.folder / "lm")
    tokens, short = "${steps.tokens.tokens}", {"batch_size": 1, "max_steps": 2}
    project.write(
        step("tokens", "tokenize", data="corpus", tokenizer="codec"),
        step("train", "optimize", checkpoint="lm", data=tokens, **short),
    )
    shared = ("--cache", tmp_path_factory.mktemp("cache"))
    used = project.run(*shared).steps["train"]["params"]
    locked = yaml.safe_load(project.recipe.with_suffix(".lock").read_text())["steps"]["train"]
    expected = {"lr": logged(project, "train")[0]["lr"], "task": "token-lm", "processes": None}
    for params in (used, locked["params"]):
        assert params.items() >= (expected | {"best_by": "held_out_loss"}).items()
        assert params["max_length"] and params["format"]

    first = published(project), logged(project, "train")
    project.run("--set", "train.lr=0.002")
    assert published(project) != first[0]
    assert origins(project.run("--locked")) == ["cached", "retired"]
    assert (published(project), logged(project, "train")) == first
    assert (
        "/checkpoints: work of a finished" in project.cli("clean", project.recipe, "--work").stdout
    )
    assert (origins(project.run()), logged(project, "train")) == (["cached"] * 2, first[1])

    clone = clone_of(project, tmp_path_factory.mktemp("clones") / "clone")
    pulled = clone.run(*shared, "--locked")
    assert origins(pulled) == ["cache", "cache"]
    folder = Path(pulled.steps["tokens"]["outputs"]["tokens"])
    for clip in map(json.loads, (folder / "manifest.jsonl").read_text().splitlines()):
        for path in ((folder / clip[name]).resolve() for name in ("audio", "tokens")):
            assert path.is_file() and path.is_relative_to(clone.folder)
    shutil.copy(SAMPLE_CORPUS / "uz-male" / "16.flac", clone.folder / "corpus")
    metrics = clone.run("--until", "tokens").steps["tokens"]["metrics"]
    assert (metrics["processed"], metrics["unverified"]) == (1, 0)
