"""The oracle is each model's own loss, on a padded and masked batch."""

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM

from tests.ops.families.token_lm.support import save_language_model
from voxrecipe.ops.families.token_lm.fast_layers import speed_up_layers
from voxrecipe.ops.families.token_lm.loss import batch_of, next_token_loss
from voxrecipe.ops.families.token_lm.sequences import IGNORED
from voxrecipe.ops.training.lora import add_lora, merged_weights
from voxrecipe.ops.training.params import LoraParams

pytestmark = pytest.mark.slow


SETTINGS = {
    "gpt2": {},  # Ties its tables.
    "llama": {},
    "phi": {},  # Has a bias in its output layer.
    "qwen2_moe": {"num_key_value_heads": 2, "num_experts": 6, "moe_intermediate_size": 8},
    "granite": {"logits_scaling": 0.1},  # Scales its logits after the output layer.
}


@pytest.fixture(params=["AVX2", "AVX512"])
def each_kind_of_cpu(request, monkeypatch):
    """Training chooses its library by the CPU, and any CPU can run each choice."""
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": "AMD"}, raising=False)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: request.param)


@pytest.mark.usefixtures("each_kind_of_cpu")
@pytest.mark.parametrize("family", SETTINGS)
def test_the_loss_and_its_gradients_are_the_model_s_own(tmp_path, family):
    folder = save_language_model(tmp_path, family, **SETTINGS[family])
    ours, theirs = (AutoModelForCausalLM.from_pretrained(folder) for _ in range(2))
    speed_up_layers(ours, torch.device("cpu"))
    ids = [torch.randint(4, (length,)) for length in (9, 14, 5)]
    labels = [torch.cat([torch.full((3,), IGNORED), each[3:]]) for each in ids]

    found = next_token_loss(ours, batch_of(list(zip(ids, labels, strict=True))))
    expected = theirs(
        input_ids=pad_sequence(ids, True),
        attention_mask=pad_sequence(list(map(torch.ones_like, ids)), True),
        labels=pad_sequence(labels, True, IGNORED),
    ).loss
    torch.testing.assert_close(found, expected)
    for loss in (found, expected):
        (3 * loss).backward()
    torch.testing.assert_close(
        *({name: each.grad for name, each in model.named_parameters()} for model in (ours, theirs))
    )


@pytest.mark.usefixtures("each_kind_of_cpu")
@pytest.mark.parametrize("family", ["gpt2", "phi"])
def test_merged_adapters_compute_what_trained_in_fp16(tmp_path, family):
    model = AutoModelForCausalLM.from_pretrained(save_language_model(tmp_path / "base", family))
    frozen_rows = model.get_output_embeddings().weight[:2].clone()
    tables = model.get_input_embeddings(), model.get_output_embeddings()
    rows = dict.fromkeys(tables, torch.tensor([2, 3]))
    add_lora(model, LoraParams(rank=2), within=[model.base_model], rows=rows)
    speed_up_layers(model, torch.device("cpu"))
    ids = torch.randint(4, (12,))
    batch = batch_of([(ids, ids)])
    before = next_token_loss(model, batch)
    optimizer = torch.optim.Adam(model.train().parameters(), 0.01)
    for is_half in (True, False, True):
        with torch.autocast("cpu", torch.float16, is_half):
            loss = next_token_loss(model, batch)
        loss.backward()
        optimizer.step()
    assert model.base_model.gradient_checkpointing
    assert {each.dtype for each in model.parameters()} == {torch.float32}

    model.eval().save_pretrained(tmp_path / "merged", state_dict=merged_weights(model))
    merged = AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    after = merged(ids[None], labels=ids[None]).loss
    torch.testing.assert_close(after, next_token_loss(model, batch))
    assert after < before
    assert merged.get_output_embeddings().weight[:2].equal(frozen_rows)
