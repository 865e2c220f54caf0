"""The oracles are `verify` and transformers' own GGUF reader.

`benchmarks/token_lm_llama_cpp.py` runs the same files in llama.cpp.
"""

import pytest
import torch
from gguf import GGUFReader, TokenType
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.ops.families.token_lm.support import EXPORTABLE, save_language_model, save_token_model
from tests.support import Project, step

pytestmark = pytest.mark.slow
DTYPES = dict(zip(EXPORTABLE, ["f32", "q8_0", "f16", "f32"], strict=True))


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("exported"))
    steps = []
    for name, dtype in DTYPES.items():
        save_token_model(project.folder / name, name)
        proof = {"model": f"${{steps.{name}.model}}", "checkpoint": name, "complete": True}
        steps.append(step(name, "export", checkpoint=name, dtype=dtype))
        steps.append(step(f"check-{name}", "verify", **proof))
    project.write(*steps)
    project.steps = project.run().steps
    return project


@pytest.mark.parametrize("name", EXPORTABLE)
def test_every_tensor_is_proved_and_the_model_stops_at_the_end_of_speech(exported, name):
    assert exported.steps[f"check-{name}"]["metrics"]["ok"]
    reader = GGUFReader(exported.steps[name]["outputs"]["model"])
    assert {t.tensor_type.name.lower() for t in reader.tensors} == {"f32", DTYPES[name]}
    keys = {key.removeprefix("tokenizer.ggml."): f.contents() for key, f in reader.fields.items()}
    tokenizer = AutoTokenizer.from_pretrained(exported.folder / name)
    assert {token: keys["tokens"][id] for token, id in tokenizer.get_vocab().items()} == {
        token: token for token in tokenizer.get_vocab()
    }
    assert keys["tokens"][keys["eos_token_id"]] == "<|speech_end|>"
    assert keys["token_type"][keys["tokens"].index("<|speech_7|>")] == TokenType.USER_DEFINED
    assert keys["add_bos_token"] == name.startswith("llama")
    assert keys.get("pre") == {"llama2": None, "llama3": "llama-bpe"}.get(name, "qwen2")


def test_transformers_computes_the_same_from_the_file(exported):
    file = exported.out / "llama2" / "model.gguf"
    found = AutoModelForCausalLM.from_pretrained(file.parent, gguf_file=file.name)
    expected = AutoModelForCausalLM.from_pretrained(exported.folder / "llama2")
    ids = torch.arange(200, 240)[None]
    torch.testing.assert_close(found(ids).logits, expected(ids).logits)


def test_what_llama_cpp_would_run_wrongly_is_refused(project):
    save_language_model(project.folder / "text")
    save_token_model(project.folder / "gelu", "qwen2", hidden_act="gelu")
    broken = save_token_model(project.folder / "huge", "qwen2", initializer_range=1e5)
    project.write(
        *(step(name, "export", checkpoint=name) for name in ("text", "gelu", broken.name))
    )
    errors = {id: each["error"] for id, each in project.run(expect=1).steps.items()}
    assert "has learnt no speech tokens" in errors["text"]
    assert 'its activation is "gelu"' in errors["gelu"]
    assert "too large for f16" in errors["huge"]
