"""What reaches torch's attention. The models stay on the CPU, so that there are values."""

import pytest
import torch
from torch.nn import functional
from transformers import AutoConfig, AutoModelForCausalLM

from voxrecipe.ops.models.attention import keep_attention_fused

CUDA = torch.device("cuda")
IDS = torch.tensor([[0, 2, 3, 2, 1, 3], [0, 3, 3, 1, 2, 2]])


def grouped_model(family="llama", **settings):
    """With two key heads, so that they can be repeated in the wrong order."""
    sizes = {"vocab_size": 4, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.3}
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **sizes, **settings))


def outputs(model):
    """Of a training step, and of one more token after it."""
    first = model(IDS, use_cache=True)
    gradients = torch.autograd.grad(first.logits.square().sum(), list(model.parameters()))
    return first.logits, gradients, model(IDS[:, 1:2], None, None, first[-1]).logits


@pytest.fixture
def calls(monkeypatch):
    """Each as: how many key heads, whether they count as grouped, and whether there is a mask."""
    seen, attend = set(), functional.scaled_dot_product_attention

    def spy(query, key, value, attn_mask=None, **options):
        seen.add((key.shape[1], options.get("enable_gqa", False), attn_mask is not None))
        return attend(query, key, value, attn_mask, **options)

    monkeypatch.setattr(functional, "scaled_dot_product_attention", spy)
    return seen


@pytest.mark.parametrize(
    ("family", "settings"), [("llama", {}), ("qwen3", {}), ("mistral", {"sliding_window": 3})]
)
def test_a_gpu_gets_equal_heads_and_the_same_results(calls, family, settings):
    model = grouped_model(family, **settings)
    expected = outputs(model)
    calls.clear()
    keep_attention_fused(model, CUDA)
    torch.testing.assert_close(outputs(model), expected, atol=1e-3, rtol=1e-4)
    assert calls == {(4, False, "sliding_window" in settings)}


def test_a_cpu_keeps_its_grouped_heads(calls):
    keep_attention_fused(model := grouped_model(), torch.device("cpu"))
    outputs(model)
    assert calls == {(2, True, False)}


def test_a_saved_model_does_not_name_our_attention(tmp_path):
    keep_attention_fused(model := grouped_model(), CUDA)
    model.save_pretrained(tmp_path)
    assert "sdpa" not in (tmp_path / "config.json").read_text()


@pytest.mark.slow
def test_it_compiles_as_one_graph():
    keep_attention_fused(model := grouped_model(), CUDA)
    compiled = torch.compile(model.model, backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(IDS)[0], model.model(IDS)[0])


def test_transformers_fetches_no_kernels_from_the_hub(tmp_path):
    grouped_model().save_pretrained(tmp_path)
    assert not AutoModelForCausalLM.from_pretrained(tmp_path).use_kernels


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_gpu_needs_no_fallback(dtype):
    from torch.nn.attention import SDPBackend, sdpa_kernel

    keep_attention_fused(model := grouped_model().to(CUDA, dtype), CUDA)
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):  # torch raises if it cannot take them.
        assert model(IDS.to(CUDA)).logits.isfinite().all()
